"""Every type of pydantic's is stored faithfully and in one form, or refused at import."""

import dataclasses
import enum
import ipaddress
import json
import re
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, RootModel, create_model
from pydantic_core import to_json
from typing_extensions import TypedDict

from inorder.postgres.transfer import read
from inorder.processors.decode import Decoder
from inorder.schemas import DeclarationError, Event, InvalidEventError, Stream
from inorder.schemas.columns import find
from inorder.schemas.instances import Rows, events
from inorder.schemas.values import from_stored
from tests.support.events import event
from tests.support.pipeline import as_record

T = TypeVar("T")
Doubled = Annotated[int, Field(lt=2**40), AfterValidator(lambda n: 2 * n)]


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1


class Item(BaseModel):
    model_config = ConfigDict(frozen=True)
    sku: str = Field(alias="SKU")
    count: Doubled
    colour: Colour = Colour.RED

    @pydantic.computed_field
    def label(self) -> str:
        return self.sku.upper()


class Tree(BaseModel):
    size: Doubled
    children: list["Tree"] = []


class Open(BaseModel, extra="allow"):
    at: datetime


class Box(BaseModel, Generic[T]):
    content: T


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]
    walk: timedelta


@dataclasses.dataclass
class Point:
    x: Doubled
    day: date


class Span(NamedTuple):
    start: Doubled
    length: timedelta


class Options(TypedDict, total=False):
    ref: UUID
    tags: set[str]


def some(*values):
    return st.sampled_from(values)


text = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=4)
small, floats = st.integers(-999, 999), st.floats(allow_nan=False, allow_infinity=False)
decimals = st.decimals(allow_nan=False, allow_infinity=False, places=25)
durations = st.timedeltas(timedelta(days=-99_999), timedelta(days=99_999))
times = st.datetimes(
    datetime(2, 1, 1), datetime(9998, 1, 1), timezones=some(UTC, timezone(timedelta(hours=-7)))
)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e15, 1e15) | text,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(text, inner, max_size=3),
    max_leaves=4,
)
items = st.fixed_dictionaries({"SKU": text, "count": small})
TYPES = [
    (str, text),
    (int, st.integers(-(2**63), 2**63 - 1)),
    (float, floats),
    (bool, st.booleans()),
    (Decimal, decimals),
    (UUID, st.uuids()),
    (date, st.dates()),
    (datetime, times),
    (time, st.times()),
    (timedelta, durations),
    (complex, some("1+2j", "-0.5j")),
    (Fraction, some("1/3", "7")),
    (Path, some("/a/b", "c")),
    (re.Pattern, some("a+", r"\d")),
    (ZoneInfo, some("Europe/Paris")),
    (ipaddress.IPv4Address, st.ip_addresses(v=4)),
    (ipaddress.IPv6Network, some("2001:db8::/32")),
    (pydantic.IPvAnyAddress, st.ip_addresses()),
    (pydantic.HttpUrl, some("https://example.com", "http://example.com/a?b=c")),
    (pydantic.PostgresDsn, some("postgresql://a.example.com,b.example.com/db")),
    (pydantic.AwareDatetime, times),
    (pydantic.PastDatetime, some("2001-01-01T00:00:00Z")),
    (pydantic.FutureDate, some("2999-01-01")),
    (pydantic.UUID4, st.uuids(version=4)),
    (pydantic.ByteSize, some("1KiB", 7)),
    (pydantic.Base64Str, some("aGk=")),
    (pydantic.StrictInt, small),
    (pydantic.Json[list[int]], some("[1, 2]")),
    (pydantic.JsonValue, anything.filter(lambda value: value is not None)),
    (Doubled, small),
    (Colour, some("red", "blue")),
    (Level, some(1)),
    (Literal[Colour.RED, "other"], some("other")),
    (Literal[1, "a"], some(1, "a")),
    (int | str, small | text),
    (int | float, small | floats),
    (Colour | None, some("red", None)),
    (Any, anything),
    (dict, st.dictionaries(text, anything, max_size=3)),
    (dict[int, Decimal], st.dictionaries(small, decimals, max_size=3)),
    (dict[Colour, date], st.dictionaries(some("red", "blue"), st.dates())),
    (Mapping[str, float], st.dictionaries(text, floats, max_size=3)),
    (OrderedDict[str, int], some({"a": 1})),
    (Counter[str], st.dictionaries(text, small, max_size=3)),
    (list[timedelta], st.lists(durations, max_size=2)),
    (Sequence[UUID], st.lists(st.uuids(), max_size=2)),
    (deque[int], st.lists(small, max_size=2)),
    (tuple[int, datetime], st.tuples(small, times)),
    (tuple[Doubled, ...], st.lists(small, max_size=2)),
    (set[str], st.lists(text, max_size=4)),
    (frozenset[Item], st.lists(items, max_size=2)),
    (Item, items),
    (Tree, some({"size": 1, "children": [{"size": 2, "children": [{"size": 3}]}]})),
    (Open, st.fixed_dictionaries({"at": times, "more": anything})),
    (Box[Decimal], st.fixed_dictionaries({"content": decimals})),
    (RootModel[list[Doubled]], st.lists(small, max_size=2)),
    (Cat | Dog, some({"kind": "cat"}, {"kind": "dog", "walk": 90})),
    (Point, st.fixed_dictionaries({"x": small, "day": st.dates()})),
    (Span, st.tuples(small, durations)),
    (Options, some({}, {"ref": UUID(int=5), "tags": ["b", "a"]})),
]
FIELDS = {f"f{n}": kind for n, (kind, _) in enumerate(TYPES)}
Everything = create_model("Everything", __base__=Event, **FIELDS)
everything = Stream("everything", Everything)
inputs = st.fixed_dictionaries({f"f{n}": values for n, (_, values) in enumerate(TYPES)})


def same(ours, theirs):
    for name, kind in FIELDS.items():
        got, wanted = getattr(ours, name), getattr(theirs, name)
        assert got == wanted, kind
        assert type(got) is type(wanted) or kind == int | float, kind


def test_every_type_comes_back_from_postgresql_as_the_model_read_it(make_direct):
    direct, records, rows = make_direct(everything), [], Rows(Everything)

    @settings(max_examples=25)
    @given(inputs)
    def collect(fields):
        records.append(to_json(event(len(records)) | fields))

    collect()
    direct.apply(everything, records, records)
    assert direct.query("TABLE dead_letters") == []
    columns, query = list(everything.columns.values()), "TABLE everything_history"
    stored = direct.db.transact(lambda: read(direct.db, columns, query)).sort("event_time")
    live, _ = Decoder(everything).validate(records)
    both = events(everything, stored), events(everything, live)
    for record, from_table, from_kafka in zip(records, *both, strict=True):
        wanted = Everything.model_validate_json(record)
        for restored in from_table, from_kafka, rows.restored(rows.stored(wanted)):
            same(restored, wanted)
        assert to_json(from_table.f37) == to_json(from_kafka.f37)
        assert list(from_table.f38) == list(from_kafka.f38)
    at = list(rows.columns).index("event_time")
    assert [rows.stored(row)[at] for row in both[0]] == live["event_time"].to_physical().to_list()


class Masked(BaseModel):
    card: str = Field(exclude=True)


class Login(BaseModel):
    password: pydantic.SecretStr


class Opaque:
    pass


@pytest.mark.parametrize(
    ("kind", "cure"),
    [
        (pydantic.SecretStr, "is a secret"),
        (pydantic.Secret[int] | None, "is a secret"),
        (list[Login], "is a secret"),
        (bytes, "is bytes"),
        (dict[str, pydantic.Base64Bytes], "is bytes"),
        (Iterable[int], "declare it as a list"),
        (Callable[[], int], "is code"),
        (type[int], "is code"),
        (pydantic.ImportString, "is code"),
        (Masked, "excluded fields"),
        (pydantic.InstanceOf[Opaque], "no JSON form"),
    ],
)
def test_a_type_that_would_not_come_back_is_refused_at_import(kind, cure):
    with pytest.raises(DeclarationError, match=f"The field 'value' .*{cure}"):
        Stream("s", create_model("Model", __base__=Event, value=kind))


@pytest.mark.parametrize("kind", [timedelta, time, Fraction, ipaddress.IPv4Address])
def test_text_that_sorts_otherwise_than_its_value_cannot_be_compared(kind):
    columns = Stream("s", create_model("Model", __base__=Event, value=kind, name=str)).columns
    assert find(columns, "name", "Max", ordered=True)
    with pytest.raises(DeclarationError, match="would sort by its spelling"):
        find(columns, "value", "Max", ordered=True)


class Bag(Event):
    tags: set[int] = Field(default_factory=set)
    data: dict[str, Any] = Field(default_factory=dict)
    cost: dict[str, Decimal] = Field(default_factory=dict)


bags = Stream("bags", Bag)


def test_a_retry_that_lists_a_set_in_another_order_is_a_duplicate(make_direct):
    direct, first = make_direct(bags), event(tags=[0, 8, 16, 24])
    direct.apply(bags, [first], [first | {"tags": [24, 16, 8, 0]}])
    assert direct.query("TABLE dead_letters") == []


def test_long_numbers_in_a_dict_stay_numbers_with_every_digit(make_direct):
    numbers = ["0.123456789012345678", "123456789012345678901234567890", "1e400", "1.5", "1e22"]
    data = json.dumps({str(n): 0 for n in range(5)}).replace(": 0", ": %s") % tuple(numbers)
    record = as_record(event())[:-1] + f', "data": {data}, "cost": {data}}}'.encode()
    direct = make_direct(bags)
    direct.apply(bags, [record])
    assert direct.value("SELECT data = %s::jsonb FROM bags_history", data)
    assert direct.value("SELECT cost->>'0' FROM bags_history") == numbers[0]
    column = bags.columns["data"]
    live = Decoder(bags).validate([record])[0]["data"].item()
    both = from_stored(column.kind, [live, direct.value("SELECT data::text FROM bags_history")])
    assert repr(both[0]) == repr(both[1])


def test_a_row_that_cannot_be_stored_names_its_field():
    rows, bag = Rows(Bag), Bag()
    for change in {"data": {"a": float("nan")}}, {"data": {"a": object()}}, {"event_time": None}:
        with pytest.raises(InvalidEventError, match=f"^{next(iter(change))}: "):
            rows.stored(bag.model_copy(update=change))
