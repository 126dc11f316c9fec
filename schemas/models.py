"""What a model's fields say about where their values are in a record."""

from collections.abc import Sequence
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, TypeAdapter

from inorder.schemas.columns import Kind, columns_of
from inorder.schemas.errors import DeclarationError
from inorder.schemas.markers import Attribute, Header, Record, Was, annotations, marker

Path = list[str | int]
Origin = Header | Attribute | Record


def record_paths(model: type[BaseModel], name: str) -> list[Path]:
    """The places in a record where the model looks for a field, in that order."""
    field, config = model.model_fields[name], model.model_config
    alias = (config.get("validate_by_alias", True) and field.validation_alias) or name
    choices = [*alias.choices] if isinstance(alias, AliasChoices) else [alias]
    if alias != name and (config.get("validate_by_name") or config.get("populate_by_name")):
        choices.append(name)
    if was := marker(field, Was):
        choices.append(was.name)
    return [choice.path if isinstance(choice, AliasPath) else [choice] for choice in choices]


def reshapes(model: type[BaseModel]) -> bool:
    """Whether a validator sees the record before the fields do."""
    validators = model.__pydantic_decorators__.model_validators.values()
    return any(validator.info.mode != "after" for validator in validators)


def is_default(event: Any, path: str) -> bool:
    """Whether the model supplied the field at this dotted path."""
    name, _, rest = path.partition(".")
    if name not in event.__pydantic_fields_set__:
        return True
    return bool(rest) and is_default(getattr(event, name), rest)


def default_of(model: type[BaseModel], name: str) -> Any:
    """A field's default as its type. Raises `LookupError` unless that is a constant."""
    field = model.model_fields[name]
    if field.default_factory in (list, dict, set, frozenset, tuple):
        return field.get_default(call_default_factory=True)
    if field.is_required() or field.default_factory:
        raise LookupError(name)
    if field.validate_default or model.model_config.get("validate_default"):
        return TypeAdapter(field.rebuild_annotation()).validate_python(field.default)
    return field.default


def origins_of(models: Sequence[type[BaseModel]]) -> dict[str, Origin]:
    """The fields whose values come from outside the record's value."""
    origins: dict[str, Origin | None] = {}
    for model in models:
        for name, field in model.model_fields.items():
            notes = annotations(field)
            for kind in (note for note in notes if isinstance(note, type)):
                if kind in (Header, Attribute, Was):
                    raise DeclarationError(f'{name!r} needs a name: {kind.__name__}("name").')
            origin = next((note for note in notes if isinstance(note, Origin)), None)
            if origin in (Record.POSITION, Record.TIMESTAMP):
                raise DeclarationError("use id=Record.POSITION and time=Record.TIMESTAMP.")
            if origins.setdefault(name, origin) != origin:
                raise DeclarationError(f"{name!r} must come from the same place in every model.")
            if origin and record_paths(model, name)[0][1:]:
                raise DeclarationError(f"{name!r} is not in the value; remove its AliasPath.")
    return {name: origin for name, origin in origins.items() if origin}


def tag_of(models: Sequence[type[BaseModel]], preferred: list[str]) -> str:
    """The `Literal` field by which records of these models differ from each other and the rest."""
    each = [columns_of(model) for model in models]
    tags = []
    for name in each[0]:
        columns = [columns.get(name) for columns in each]
        values = [value for c in columns if c and not c.optional for value in c.choices or ()]
        if (
            all(c and c.choices and not c.optional and c.kind is not Kind.JSON for c in columns)
            and len(set(values)) == len(values)
            and all(record_paths(m, name) == record_paths(models[0], name) for m in models)
        ):
            tags.append((name not in preferred, len(values), name))
    if not tags:
        raise DeclarationError(
            "nothing tells a record's type; give each model one field, with a value of its own, "
            'such as kind: Literal["paid"].'
        )
    best, *rest = sorted(tags, key=lambda tag: tag[:2])
    if len(models) == 1 and rest and rest[0][:2] == best[:2]:
        raise DeclarationError(
            f"both {best[2]!r} and {rest[0][2]!r} could tell a record's type; make one of them str."
        )
    return best[2]
