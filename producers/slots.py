"""Puts an ID, a time or another value where a model will look for it in a record."""

from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

from inorder.schemas.errors import InvalidEventError
from inorder.schemas.models import Path, is_default, record_paths, reshapes
from inorder.schemas.nested import dump
from inorder.schemas.rows import RowReader

Json = dict[Any, Any]


class Slot:
    """The places in a record of one field, which a dotted path may name."""

    def __init__(self, reader: RowReader[Any], field: str) -> None:
        self._reader, self.field = reader, field
        models = [m for m in reader.stream.models if field.partition(".")[0] in m.model_fields]
        self._reshaped = any(map(reshapes, models))
        self.paths: list[Path] = []
        self._needed: Path = []
        """The nested model that holds the field, if a record must have that."""
        for model in models:
            paths: list[Path] = [[]]
            for name in field.split("."):
                paths = [[*path, *step] for path in paths for step in record_paths(model, name)]
                self.info = model.model_fields[name]
                model = self.info.annotation
                if self.info.is_required() and name != field.rpartition(".")[2]:
                    self._needed = paths[0]
            self.paths += [path for path in paths if path not in self.paths]
        only, *others = self.paths
        self.name = None if others or only[1:] or self._reshaped else str(only[0])
        """Its key, if it has just one and that is at the top of the record."""

    def fill(self, record: Json, make: Callable[..., Any], *arguments: Any) -> bool:
        """Give the record what `make` gives, unless it has a value. Says whether it lacked one."""
        if self.name:
            if lacks := self.name not in record:
                record[self.name] = make(*arguments)
            return lacks
        if self._holder(record) or not _has(record, self._needed) or self._is_derived(record):
            return False
        return self.put(record, make(*arguments))

    def put(self, record: Json, value: Any) -> bool:
        """False if the record has something other than an object where one must be."""
        path = self._holder(record) or self.paths[0]
        with suppress(LookupError, TypeError, AttributeError):
            owner = record
            for step in path[:-1]:
                owner = owner[step] if isinstance(step, int) else owner.setdefault(step, {})
            owner[path[-1]] = value
            return True
        return False

    def _holder(self, record: Any) -> Path | None:
        return next((path for path in self.paths if _has(record, path)), None)

    def _is_derived(self, record: Json) -> bool:
        """Whether a validator makes the value from something else in the record."""
        with suppress(InvalidEventError):
            return self._reshaped and not is_default(self._reader.parse(dump(record)), self.field)
        return False


def essential_slots(reader: RowReader[Any]) -> tuple[Slot | None, Slot | None]:
    """Those of the ID and the time. An ID of several fields is never made up, and has none."""
    ids, times = reader.stream.id_fields, reader.stream.time_fields
    return (
        Slot(reader, ids[0]) if len(ids) == 1 else None,
        Slot(reader, times[0]) if times else None,
    )


def _has(record: Any, path: Path) -> bool:
    try:
        reduce(getitem, path, record)
    except (LookupError, TypeError):
        return False
    return True
