"""Tells whether a user's code has changed, in a way that could change its results."""

import ast
import dataclasses
import dis
import hashlib
import linecache
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache, partial, partialmethod
from importlib import import_module
from pathlib import PurePath
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    UnionType,
)
from typing import Any, Union, get_args, get_origin, is_typeddict

from pydantic import BaseModel
from pydantic.fields import FieldInfo

_FRAMEWORKS = {"inorder", "pydantic", "pydantic_core", "annotated_types", "typing_extensions"}
_SPELLING = {"annotation", "returns", "type_comment", "type_params", "kind", "ctx"}
_FIELD = ("default", "default_factory", "validation_alias", "serialization_alias", "metadata")
_DOCUMENTATION = {"title", "json_schema_extra", "use_attribute_docstrings"}
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def digest(code: Any) -> str:
    """A digest of a function or class, and of the values and the user's code that it reaches.

    Comments, layout, annotations, the names of variables and the version of Python do not count.
    A library's functions count by name. A class's attribute counts once some code mentions it.
    """
    return hashlib.sha256(repr(_Walk().whole(code)).encode()).hexdigest()[:16]


class _Walk:
    """Describes values as nested lists of plain text."""

    def __init__(self) -> None:
        self._home: str | None = None
        self._seen: dict[int, tuple[int, Any]] = {}
        self._mentioned: set[str] = set()
        self._members: list[tuple[int, str, Any]] = []

    def whole(self, code: Any) -> list[Any]:
        parts = [self.value(code)]
        while used := [m for m in self._members if m[1] in self._mentioned or m[1][:2] == "__"]:
            self._members = [m for m in self._members if not any(m is u for u in used)]
            parts += [(at, name, self.value(member)) for at, name, member in used]
        return parts

    def value(self, value: Any) -> Any:
        match value:
            case Enum():
                return [self.value(type(value)), value.name]
            case None | bool() | int() | float() | str() | bytes():
                return ascii(value)
            case tuple():
                return ["tuple", *map(self.value, value)]
            case set() | frozenset():
                return ["set", *map(self.value, sorted(value, key=digest))]
            case re.Pattern():
                return [ascii(value.pattern), value.flags]
            case partial() | partialmethod():
                return self.value((value.func, value.args, value.keywords))
            case MethodType():
                return self.value((value.__func__, value.__self__))
            case BuiltinMethodType() | MethodWrapperType() if not isinstance(
                value.__self__, ModuleType | None
            ):
                return self.value((value.__name__, value.__self__))
            case staticmethod() | classmethod():
                return self.value(value.__func__)
            case property():
                return self.value((value.fget, value.fset))
            case cached_property():
                return self.value(value.func)
            case FieldInfo():
                return self.value((value.annotation, *(getattr(value, name) for name in _FIELD)))
        if (origin := get_origin(value)) and origin is not value:
            return self.value((None if origin in (Union, UnionType) else origin, *get_args(value)))
        if id(value) in self._seen:
            return ["again", self._seen[id(value)][0]]
        named = isinstance(value, type | FunctionType | ModuleType)
        if named and not self._is_users(value):
            return _name(value)
        self._seen[id(value)] = len(self._seen), value
        described = self._object(value)
        if not named:  # whether two equal values are one object is no more than spelling
            del self._seen[id(value)]
        return described

    def _object(self, value: Any) -> Any:
        match value:
            case FunctionType():
                return self._function(value)
            case type():
                return self._class(value)
            case list():
                return ["list", *map(self.value, value)]
            case dict() | MappingProxyType():
                missing = getattr(value, "default_factory", None)
                return ["dict", *map(self.value, (*value.items(), missing))]
            case ModuleType():
                return self._offer(vars(value))
        for wrapped in "__wrapped__", "__supertype__", "__value__":
            if wrapped in dir(value):  # a cached function, a NewType, an alias
                return self.value(getattr(value, wrapped))
        if isinstance(value, BaseModel):
            return self.value((type(value), dict(value)))
        if dataclasses.is_dataclass(value):
            fields = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
            return self.value((type(value), fields))
        if self._is_users(type(value)):
            slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
            return self.value((type(value), getattr(value, "__dict__", slots)))
        # A logger, a connection or the environment differs from one process to the next.
        shown = "<" if value is os.environ or isinstance(value, PurePath) else repr(value)
        if "<" in shown:
            return _name(value if hasattr(value, "__qualname__") else type(value))
        return shown

    def _class(self, cls: type) -> Any:
        parts: list[Any] = [cls.__bases__]
        if issubclass(cls, Enum):
            parts += [(member.name, member.value) for member in cls]
        elif issubclass(cls, BaseModel):
            config = sorted(i for i in cls.model_config.items() if i[0] not in _DOCUMENTATION)
            parts += [config, cls.model_fields]
            self._mentioned.add("model_post_init")
        elif dataclasses.is_dataclass(cls):
            parts += [
                (f.name, f.type, f.default, f.default_factory) for f in dataclasses.fields(cls)
            ]
        elif is_typeddict(cls) or issubclass(cls, tuple | dict):
            parts.append(getattr(cls, "__annotations__", None))
        if found := getattr(cls, "__pydantic_decorators__", None):
            kinds = found.validators, found.root_validators, found.field_validators
            for decorators in *kinds, found.model_validators, found.computed_fields:
                parts += [
                    (getattr(d.info, "fields", None), getattr(d.info, "mode", None), d.func)
                    for d in decorators.values()
                ]
        members = getattr(cls, "__members__", ())
        own = {name: value for name, value in vars(cls).items() if name not in members}
        return [self._offer(own), self.value(tuple(parts))]

    def _offer(self, members: Any) -> str:
        """Of special names, only methods that a person wrote count."""
        self._members += [
            (len(self._seen), name, member)
            for name, member in sorted(members.items())
            if not name.startswith("__") or self._is_written(getattr(member, "__func__", member))
        ]
        return "members"

    def _function(self, function: FunctionType) -> Any:
        code, scope = function.__code__, dict(function.__globals__)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                scope[name] = cell.cell_contents
        defaults = self.value((function.__defaults__, function.__kwdefaults__))
        if (tree := _tree(code, function.__globals__)) is None:
            return [defaults, list(self._bytecode(code, scope))]
        inside = list(ast.walk(tree))
        bound = list(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        bound += [node.arg for node in inside if isinstance(node, ast.arg)]
        bound += [n.id for n in inside if isinstance(n, ast.Name) and type(n.ctx) is ast.Store]
        outer = set(code.co_freevars) | set(_globals(code))
        for node in inside:
            if isinstance(node, ast.Import | ast.ImportFrom):
                scope |= (imported := _imported(node, function))
                outer |= imported.keys()
        local = {name: n for n, name in enumerate(dict.fromkeys(bound))}
        scope = {name: scope[name] for name in outer & scope.keys()}
        arity = code.co_argcount, code.co_kwonlyargcount
        return [defaults, arity, self._node(tree.body, local, scope)]

    def _node(self, node: Any, local: dict[str, int], scope: dict[str, Any]) -> Any:
        match node:
            case list():
                return [self._node(item, local, scope) for item in node if not _is_remark(item)]
            case ast.Name(id=name) if name in scope:
                return [local.get(name), self.value(scope[name])]
            case ast.Name(id=name) | ast.arg(arg=name):
                return local.get(name, name)
            case ast.Constant(value=value):
                return ascii(value)
            case ast.Attribute(attr=name):
                self._mentioned.add(name)
            case ast.MatchClass(kwd_attrs=names):
                self._mentioned.update(names)
            case _ if not isinstance(node, ast.AST):
                return node
        # Later versions of Python add fields to nodes, which older code leaves empty.
        fields = ((name, value) for name, value in ast.iter_fields(node) if name not in _SPELLING)
        parts = [(name, self._node(v, local, scope)) for name, v in fields if v not in (None, [])]
        return [type(node).__name__, *parts]

    def _bytecode(self, code: CodeType, scope: dict[str, Any]) -> Iterator[Any]:
        """For a function without source, such as one typed at a prompt."""
        self._mentioned.update(code.co_names)
        for step in dis.get_instructions(code):
            if isinstance(step.argval, CodeType):
                yield list(self._bytecode(step.argval, scope))
            elif step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
                yield self.value(scope.get(step.argval, step.argval))
            else:
                yield step.opname, self.value(step.argval)

    def _is_written(self, member: Any) -> bool:
        return (
            isinstance(member, FunctionType)
            and not member.__code__.co_filename.startswith("<")
            and not member.__name__.startswith("__annotate")
            and not hasattr(member, "__wrapped__")
            and self._is_users(member)
        )

    def _is_users(self, named: Any) -> bool:
        """Installed packages are libraries, except the first one met: the user's may be one."""
        module = _module(named)
        package = module.partition(".")[0]
        if package in _FRAMEWORKS or package in sys.stdlib_module_names:
            return module == "inorder.schemas.bundled"
        self._home = self._home or package
        file = PurePath(getattr(sys.modules.get(module), "__file__", None) or "")
        return package == self._home or not {"site-packages", "dist-packages"} & set(file.parts)


def _module(named: Any) -> str:
    if isinstance(named, FunctionType):  # `wraps` gives a wrapper another's `__module__`
        own = str(named.__globals__.get("__name__"))
        return str(named.__module__) if hasattr(named, "__wrapped__") and _is_ours(own) else own
    if isinstance(named, ModuleType):
        return named.__name__
    return str(getattr(named, "__module__", "builtins"))


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] in _FRAMEWORKS | sys.stdlib_module_names


def _name(named: Any) -> str:
    """Without the submodule, since libraries move things about."""
    package = _module(named).partition(".")[0].lstrip("_")
    return f"{package}.{getattr(named, '__qualname__', None) or named.__name__}"


def _is_remark(node: Any) -> bool:
    """A docstring."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _globals(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _globals(step.argval)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield step.argval


def _imported(node: ast.Import | ast.ImportFrom, function: FunctionType) -> dict[str, Any]:
    with suppress(ImportError, AttributeError):
        if isinstance(node, ast.Import):
            return {a.asname or a.name.partition(".")[0]: import_module(a.name) for a in node.names}
        name = "." * node.level + (node.module or "")
        module = import_module(name, function.__globals__.get("__package__"))
        return {a.asname or a.name: getattr(module, a.name) for a in node.names}
    return {}


def _tree(code: CodeType, scope: dict[str, Any]) -> _Function | None:
    """Of several functions that start on one line, the innermost that holds all the code."""
    linecache.checkcache(code.co_filename)
    spans = [
        ((line, column or 0), (last or line, end or 0))
        for line, last, column, end in code.co_positions()
        if line and (column or end)
    ]
    found: _Function | None = None
    for node in _functions("".join(linecache.getlines(code.co_filename, scope))):
        if isinstance(node, ast.Lambda):
            body = node.body
            start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
            inside = [start <= first and last <= end for first, last in spans]
            if (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno) and any(inside):
                found = node if all(inside) or found is None else found
        elif node.name == code.co_name:
            first = min(part.lineno for part in (node, *node.decorator_list))
            found = node if first == code.co_firstlineno else found
    return found


@lru_cache(16)
def _functions(source: str) -> list[_Function]:
    """Outer ones first."""
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, _Function)]
    except SyntaxError:
        return []
