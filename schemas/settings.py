"""Where the services are and what runs on them, from flags, the environment or `.env`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Self

from dotenv import dotenv_values

from inorder.schemas.errors import InorderError
from inorder.schemas.windows import Hopping, Tumbling, Window, check_reorder

LOCAL_STACK_SETTINGS = Path(".inorder/env")
_KAFKA_PROPERTY = "INORDER_KAFKA_"
_UNITS = {"ms": "milliseconds", "s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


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
        layers = (dotenv_values(".env", interpolate=False), os.environ, given)
        values = {name: value for layer in layers for name, value in layer.items() if value}
        if not values.keys() & {"INORDER_KAFKA", "INORDER_DATABASE"}:
            local = dotenv_values(LOCAL_STACK_SETTINGS, interpolate=False)
            values = {name: value for name, value in local.items() if value} | values
        return cls.from_variables(values)

    @classmethod
    def from_variables(cls, values: Mapping[str, str]) -> Self:
        """`INORDER_KAFKA_SASL_USERNAME` sets librdkafka's `sasl.username`, and so on."""

        def duration(name: str) -> timedelta | None:
            return parse_duration(values[name], name) if name in values else None

        window, grace = duration("INORDER_WINDOW"), duration("INORDER_GRACE")
        return cls(
            kafka=values.get("INORDER_KAFKA", ""),
            database=values.get("INORDER_DATABASE", ""),
            schema_registry=values.get("INORDER_SCHEMA_REGISTRY", ""),
            streams=values.get("INORDER_STREAMS", ""),
            namespace=values.get("INORDER_NAMESPACE", cls.namespace),
            window=cls.window if window is None else window,
            hop=duration("INORDER_HOP"),
            grace=cls.grace if grace is None else grace,
            kafka_properties={
                name.removeprefix(_KAFKA_PROPERTY).lower().replace("_", "."): value
                for name, value in values.items()
                if name.startswith(_KAFKA_PROPERTY)
            },
        )

    def variables(self) -> dict[str, str]:
        """The environment variables that give a child process these settings."""
        return {
            "INORDER_KAFKA": self.kafka,
            "INORDER_DATABASE": self.database,
            "INORDER_SCHEMA_REGISTRY": self.schema_registry,
            "INORDER_STREAMS": self.streams,
            "INORDER_NAMESPACE": self.namespace,
            "INORDER_WINDOW": f"{self.window.total_seconds()}s",
            "INORDER_HOP": f"{self.hop.total_seconds()}s" if self.hop else "",
            "INORDER_GRACE": f"{self.grace.total_seconds()}s",
        } | {
            _KAFKA_PROPERTY + name.upper().replace(".", "_"): value
            for name, value in self.kafka_properties.items()
        }
