"""Mistakes in a `Totals` that show without a server, and which tables the processors aggregate."""

from datetime import date, datetime, timedelta

import pytest

from inorder.schemas import (
    Calendar,
    Count,
    DeclarationError,
    Distinct,
    Event,
    Hopping,
    Latest,
    Max,
    Mean,
    Percentile,
    Sessions,
    Stream,
    Sum,
    Totals,
    Tumbling,
)

HOUR = timedelta(hours=1)
N = {"n": Count()}


class Sale(Event):
    shop: str
    units: int
    is_paid: bool
    due: datetime | None
    night: date
    items: list[str]


def declare(columns=N, **options):
    tables = {"last": Latest(keep="units"), "t": Totals(columns=columns, **options)}
    return Stream("sales", Sale, key="shop", tables=tables).pipeline.tables["t"]


@pytest.mark.parametrize(
    ("mistake", "cure"),
    [
        (lambda: declare(where=lambda sale: sale.is_paid), "give a mapping, .* or SQL as text"),
        (lambda: declare({"n": Count(where=["a"])}), "give a mapping, .* or SQL as text"),
        (lambda: declare({"n": Count(where={"shp": "a"})}), "did you mean 'shop'"),
        (lambda: declare({"n": Sum(lambda sale: sale.units)}), "give a field's name, or SQL"),
        (lambda: declare({"n": Sum("shop", values=[1])}), "whole numbers"),
        (lambda: declare({"n": Distinct("items")}), "cannot use 'items', which is jsonb"),
        (lambda: declare({"n": Percentile("units", 95)}), "from 0 to 1, such as 0.95"),
        (lambda: declare(where="units"), "where cannot use 'units', which is bigint"),
        (lambda: declare(by="lower(shop)"), "by needs a name"),
        (lambda: declare(by={"shop": None}), "give a field's name, or SQL"),
        (lambda: declare(by={"_size": "shop"}), "is taken"),
        (lambda: declare(by={"n": "lower(shop)"}), "two columns are called 'n'"),
        (lambda: declare(each=["items"]), "each takes SQL as text"),
        (lambda: declare(time="due"), "add window="),
        (lambda: declare(time="units", window=Tumbling(HOUR)), "time cannot use 'units'"),
        (lambda: declare(window="month"), r"Calendar\(unit\)"),
        (lambda: Calendar("months"), "did you mean 'month'"),
        (lambda: Calendar("day", zone="Paris"), "use an IANA name"),
        (lambda: Sessions(30), "takes timedeltas"),
        (lambda: Stream("s", Sale, reorder=Sessions(HOUR)), "Tumbling"),
        (lambda: declare(over="last", window=Sessions(HOUR)), "use a Query"),
        (lambda: declare({"n": Distinct("shop")}, window=Sessions(HOUR)), "use another window"),
        (lambda: declare({"n": Distinct("shop")}, window=Hopping(17 * HOUR, HOUR)), "than 16"),
        (lambda: declare({"n": Max("units")}, over="last", strategy="group-by"), "remove strategy"),
        (lambda: declare(where="units > 1", strategy="trigger"), "remove strategy"),
        (lambda: declare({"n": Mean("units")}, indexes=["n"]), "remove it from indexes"),
    ],
)
def test_mistakes(mistake, cure):
    with pytest.raises(DeclarationError, match=cure) as raised:
        mistake()
    assert "\n" not in str(raised.value)


def test_processors_aggregate_whatever_needs_no_sql():
    plain = [
        declare({"n": Count(where={"shop": "a"})}, by={"store": "shop"}, where="is_paid"),
        declare({"n": Distinct("shop"), "p": Percentile("units", 0.5)}, window=Calendar("month")),
        declare(window=Sessions(HOUR), time="due"),
    ]
    assert [(table.is_aggregated, table.needs_sql) for table in plain] == [(True, False)] * 3
    zoned = declare(window=Calendar("day", zone="Europe/Paris"))
    assert (zoned.is_aggregated, zoned.needs_sql) == (False, False)
    assert not declare({"n": Sum("units * 2")}).is_aggregated


def test_an_extreme_of_text_cannot_be_indexed():
    assert declare({"most": Max("units")}, indexes=["most"]).indexes == (("most",),)
    with pytest.raises(DeclarationError, match="'last' is text of any length"):
        declare({"last": Max("shop")}, indexes=["last"])
