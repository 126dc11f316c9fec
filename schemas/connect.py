"""The types of Kafka Connect and Debezium, which travel as integers and Base64."""

from base64 import b64decode
from collections.abc import Mapping
from datetime import time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from inorder.schemas.times import UNITS, from_epoch
from inorder.schemas.values import Convert

_CONNECT, _DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium.time."


def decimal(value: Any, scale: int) -> Any:
    """From Base64 of the unscaled integer. With `decimal.format=NUMERIC` it is a number already."""
    if not isinstance(value, str):
        return value
    unscaled = int.from_bytes(b64decode(value, validate=True), signed=True)
    return f"{Decimal(f'{unscaled}E{-scale}'):f}" if abs(scale) < 1000 else value


def variable_decimal(value: Mapping[str, Any]) -> Any:
    return decimal(value["value"], value["scale"])


def day(days: int) -> str:
    return from_epoch(days, "d").date().isoformat()


def _time_of_day(number: int, unit: str) -> time:
    if not 0 <= number * UNITS[unit] < UNITS["d"]:
        raise ValueError("is no time of day")
    return from_epoch(number, unit).time()


_BY_NAME: dict[str, Convert] = {
    "io.debezium.data.VariableScaleDecimal": variable_decimal,
    f"{_DEBEZIUM}MicroDuration": lambda micros: timedelta(microseconds=micros),
    **{f"{family}Date": day for family in (_CONNECT, _DEBEZIUM)},
    **{
        f"{prefix}{name}": partial(convert, unit=unit)
        for name, convert in (("Time", _time_of_day), ("Timestamp", from_epoch))
        for prefix, unit in (
            (_CONNECT, "ms"),
            (_DEBEZIUM, "ms"),
            (f"{_DEBEZIUM}Micro", "us"),
            (f"{_DEBEZIUM}Nano", "ns"),
        )
    },
}


def named(name: Any) -> Convert | None:
    """What turns a value of the logical type with this name into its usual spelling."""
    return _BY_NAME.get(name)


def converter(schema: Mapping[str, Any]) -> Convert | None:
    """The same for any schema of Connect's JSON converter. None if nothing needs converting."""
    if schema.get("name") == f"{_CONNECT}Decimal":
        return partial(decimal, scale=int(schema["parameters"]["scale"]))
    if convert := named(schema.get("name")):
        return convert
    if schema.get("type") == "array" and (item := converter(schema["items"])):
        return lambda items: [each if each is None else item(each) for each in items]
    fields = {field["field"]: converter(field) for field in schema.get("fields", ())}
    wanted = {name: convert for name, convert in fields.items() if convert}
    return partial(converted, wanted) if wanted else None


def converted(converters: Mapping[str, Convert], row: dict[str, Any]) -> dict[str, Any]:
    """Changes `row`. A `ValueError` names the field."""
    for name, convert in converters.items():
        if (value := row.get(name)) is not None:
            try:
                row[name] = convert(value)
            except (ValueError, TypeError, LookupError, ArithmeticError) as error:
                raise ValueError(f"{name}: {error}") from None
    return row
