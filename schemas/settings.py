"""Where the services are and what runs on them, from flags, the environment or `.env`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Self

from dotenv import dotenv_values

from inorder.schemas.errors import InorderError
from inorder.schemas.windows import Hopping, Tumbling, Window, check_reorder

LOCAL_STACK_SETTINGS = Path(".inorder/env")
_SERVICES = "INORDER_KAFKA", "INORDER_DATABASE"
_UNITS = {"ms": "milliseconds", "s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_read = partial(dotenv_values, interpolate=False)


def parse_duration(text: str, name: str) -> timedelta:
    """Read `100ms`, `5s`, `2m`, `1h` or `30d`. A bare number is seconds."""
    match = re.fullmatch(r"(\d{1,8}(?:\.\d+)?) ?(ms|s|m|h|d)?", text.strip().lower())
    if not match:
        raise InorderError(f"{name} is {text!r}; write a duration such as 100ms, 5s, 2m, 1h or 1d.")
    return timedelta(**{_UNITS[match[2] or "s"]: float(match[1])})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """One pipeline's settings. Those that may hold secrets stay out of `repr`."""

    kafka: str = ""
    database: str = field(default="", repr=False)
    schema_registry: str = field(default="", repr=False)
    oauth_callback: str = ""
    """`module:function`, which gives Kafka's clients their OAuth tokens."""
    streams: str = ""
    namespace: str = "inorder"
    window: timedelta = timedelta(seconds=5)
    hop: timedelta | None = None
    grace: timedelta = timedelta(seconds=1)
    kafka_properties: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_-]{0,39}", self.namespace):
            raise InorderError(
                f"INORDER_NAMESPACE is {self.namespace!r}; use up to 40 lower-case letters, "
                "digits, - and _, starting with a letter and not with pg_."
            )
        check_reorder(self.reorder, self.grace)

    @property
    def reorder(self) -> Window:
        """The reorder window of streams that declare none."""
        return Hopping(self.window, self.hop) if self.hop else Tumbling(self.window)

    @classmethod
    def load(cls, **flags: str | None) -> Self:
        """Flags win over the environment, and that over `.env`.

        Where none of them names a service, a stack started here by `inorder up` is used.
        """
        given = {f"INORDER_{name.upper()}": value for name, value in flags.items()}
        layers: list[Mapping[str, str | None]] = [given, os.environ, _read(Path(".env"))]
        if not any(layer.get(name) for layer in layers for name in _SERVICES):
            layers.append(_read(LOCAL_STACK_SETTINGS))
        return cls.from_variables(*layers)

    @classmethod
    def from_variables(cls, *layers: Mapping[str, str | None]) -> Self:
        """From mappings such as `os.environ`. An earlier one wins."""
        from inorder.schemas.environment import Environment

        values = Environment(*layers).model_dump(exclude_defaults=True)
        for name in values.keys() & {"window", "hop", "grace"}:
            values[name] = parse_duration(values[name], f"INORDER_{name.upper()}")
        return cls(kafka_properties=values.pop("properties", {}), **values)

    def variables(self) -> dict[str, str]:
        """The environment variables that give a child process these settings."""
        return {
            "INORDER_KAFKA": self.kafka,
            "INORDER_DATABASE": self.database,
            "INORDER_SCHEMA_REGISTRY": self.schema_registry,
            "INORDER_OAUTH_CALLBACK": self.oauth_callback,
            "INORDER_STREAMS": self.streams,
            "INORDER_NAMESPACE": self.namespace,
            "INORDER_WINDOW": f"{self.window.total_seconds()}s",
            "INORDER_HOP": f"{self.hop.total_seconds()}s" if self.hop else "",
            "INORDER_GRACE": f"{self.grace.total_seconds()}s",
        } | {
            "INORDER_KAFKA_" + name.upper().replace(".", "_"): value
            for name, value in self.kafka_properties.items()
        }
