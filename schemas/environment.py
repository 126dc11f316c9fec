"""Reads `INORDER_*` variables. It is slow to import, so `Settings` does that only to load."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

Variables = Mapping[str, str | None]

_KUBERNETES = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_(TCP|UDP|SCTP)\w*)?)")
"""What every pod gets for a Service whose name starts with `inorder-kafka`."""


class _Layer(EnvSettingsSource):
    """Variables as they stand. The library's own reader of `.env` would expand a `${` in them."""

    def __init__(self, settings_cls: type[BaseSettings], variables: Variables) -> None:
        super().__init__(settings_cls)
        self.env_vars = {
            name.lower(): value
            for name, value in variables.items()
            if value and name.isupper() and not _KUBERNETES.fullmatch(name)
        }

    def __call__(self) -> dict[str, Any]:
        """`INORDER_KAFKA_SASL_USERNAME` sets librdkafka's `sasl.username`, and so on."""
        properties = {
            name.removeprefix("inorder_kafka_").replace("_", "."): value
            for name, value in self.env_vars.items()
            if name.startswith("inorder_kafka_")
        }
        return super().__call__() | {"properties": properties}


class Environment(BaseSettings):
    """Takes each value from the first of the layers that has it."""

    model_config = SettingsConfigDict(env_prefix="INORDER_", extra="ignore")

    kafka: str = ""
    database: str = ""
    schema_registry: str = ""
    oauth_callback: str = ""
    streams: str = ""
    namespace: str = ""
    window: str = ""
    hop: str = ""
    grace: str = ""
    properties: Mapping[str, str] = {}

    def __init__(self, *layers: Variables) -> None:
        super().__init__(layers=layers)

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: Any, *_: Any, **__: Any
    ) -> tuple[_Layer, ...]:
        return tuple(_Layer(settings_cls, layer) for layer in init_settings.init_kwargs["layers"])
