"""Where a `Totals` could go wrong: SQL that fails, tallies, sessions, zones, prune and forget."""

import random
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import count
from typing import Annotated

import pytest

from inorder.operations.forget import forget
from inorder.operations.prune import prune
from inorder.operations.rebuild import rebuild
from inorder.schemas import (
    Calendar,
    Count,
    DeclarationError,
    Distinct,
    Event,
    Hopping,
    InorderError,
    Latest,
    Max,
    Mean,
    Min,
    Percentile,
    Query,
    Sessions,
    Stream,
    Sum,
    Table,
    Totals,
    Tumbling,
    Was,
    windows,
)
from inorder.sinks.engines import user_sql

START = datetime(2026, 1, 5, tzinfo=UTC)
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
N = {"n": Count()}
LONG = random.Random(0).randbytes(1500).hex()  # 3 kB that do not compress
IDS = count()


class Sale(Event):
    event_id: int
    user: str = "u"
    text: str | None = None
    units: int = 1
    due: datetime | None = None
    night: date | None = None
    items: tuple[str, ...] = ()


def sale(minutes=0, **fields):
    return {"event_id": next(IDS), "event_time": START + minutes * MINUTE, **fields}


def sales(**tables):
    return Stream("sales", Sale, key="user", tables=tables)


def rows(direct, query):
    return [tuple(row.values()) for row in direct.query(query)]


def anomalies(direct):
    return rows(direct, "SELECT table_name, key, reason FROM anomalies ORDER BY 1, 2, 3")


def test_a_row_that_fails_gives_nothing_and_is_listed_by_every_operation(make_direct):
    columns = {"n": Count(), "sum": Sum("item::numeric"), "most": Max("item::float8")}
    each = "jsonb_array_elements_text(items) AS item"
    table = Totals(where="units > 0", each=each, by={"text": "text || ''"}, columns=columns)
    bad = {
        "invalid input syntax": sale(1, items=["1", "x"]),
        "not a finite number": sale(2, items=["1", "NaN"]),
        "more than 2,000 bytes": sale(30, items=["1"], text=LONG),
        "sum would be": sale(31, items=["Infinity"], user="subject"),
    }
    good = [sale(n % 60, items=["1.5", "2"]) for n in range(600)]
    direct = make_direct(stream := sales(t=table))

    def check():
        listed = direct.query("SELECT * FROM anomalies WHERE table_name = 't' ORDER BY event_time")
        assert [row["event_id"] for row in listed] == [str(e["event_id"]) for e in bad.values()]
        assert all(why in row["reason"] for why, row in zip(bad, listed, strict=True))
        assert rows(direct, "TABLE t") == [(None, 1200, 2100, 2.0)]
        assert direct.differences() == []

    direct.apply(stream, [*good, *bad.values(), sale(units=0, items=["x"])])
    check()
    direct.declare(sales(), accept_loss=True)
    direct.declare(stream)
    check()
    direct.query("UPDATE anomalies SET event_id = 'other' WHERE reason LIKE 'invalid%%'")
    assert [difference.relation for difference in direct.differences()] == ["anomalies"]
    rebuild(direct.db, direct.streams["sales"], "t")
    check()
    prune(direct.db, direct.streams["sales"], START + 10 * MINUTE)
    del bad["invalid input syntax"], bad["not a finite number"]
    check()
    forget(direct.db, direct.streams["sales"], stream.columns["user"], ["subject"])
    del bad["sum would be"]
    check()


def test_a_value_too_long_to_tally_is_an_anomaly_without_sql_too(make_direct):
    columns = {"n": Count(), "texts": Distinct("text")}
    stream = sales(
        last=Latest(keep="text"),
        t=Totals(columns=columns),
        over=Totals(over="last", columns=columns),
    )
    direct, long = make_direct(stream), sale(text=LONG, user="long")
    events = [long, *(sale(text=str(n % 3), user=str(n)) for n in range(300))]
    direct.apply(stream, events)
    direct.roll_up()
    replayed = stream.replay(events)
    for name in ("t", "over"):
        assert direct.query(f"TABLE {name}") == replayed[name] == [{"n": 300, "texts": 3}]
    assert [row[:2] for row in anomalies(direct)] == [
        ("over", "long"),
        ("t", str(long["event_id"])),
    ]
    assert direct.query("SELECT * FROM anomalies ORDER BY table_name DESC") == replayed["anomalies"]
    assert direct.differences() == []


def test_a_row_that_is_taken_back_is_evaluated_as_it_was_stored(make_direct):
    columns = {"sum": Sum("text::float8"), "least": Min("text::float8")}
    direct = make_direct(
        stream := sales(last=Latest(keep="text"), t=Totals(over="last", columns=columns))
    )
    direct.apply(stream, [sale(user="other", text="7")])
    for minute, (text, expected) in enumerate(
        [("2", (9, 2)), ("NaN", (7, 7)), ("x", (7, 7)), ("8", (15, 7))]
    ):
        direct.apply(stream, [sale(minute, text=text)])
        assert rows(direct, "TABLE t") == [expected]
        assert [key for _, key, _ in anomalies(direct)] == ["u"] * (not text.isdigit())
        assert direct.differences() == []


def test_totals_over_a_query_take_its_types(make_direct):
    waits = Query(
        per={"sales_history": "user"},
        sql="""SELECT max(event_time) - min(event_time) AS wait, count(*)::int AS sales,
            min(text)::varchar AS text, min(event_time)::date AS day FROM sales_history""",
    )
    columns = {"median": Percentile("wait", 0.5), "mean": Mean("wait"), "sales": Sum("sales")}
    totals = Totals(
        over="waits",
        where={"sales": [2, 3]},
        by="text",
        window=Calendar("month", zone="America/Lima"),
        time="day",
        columns=columns,
    )
    direct = make_direct(stream := sales(), Table("waits", waits), Table("t", totals))
    minutes = [("a", 0), ("b", 0), ("c", 0), ("d", 0), ("a", 1), ("b", 5), ("c", 6), ("b", -3)]
    direct.apply(stream, *([sale(minute, user=user)] for user, minute in minutes))
    month = [datetime(2026, number, 1, 5, tzinfo=UTC) for number in (1, 2)]
    assert rows(direct, "TABLE t") == [(None, *month, 6 * MINUTE, 5 * MINUTE, 7)]
    direct.roll_up()
    assert direct.differences() == []
    wrong = Totals(over="waits", columns={"n": Sum("wiat")})
    with pytest.raises(DeclarationError, match=r'"wiat" does not exist\. Perhaps .*wait'):
        direct.declare(stream, Table("waits", waits), Table("t", wrong))


def test_migrate_refuses_bad_sql_in_one_line(make_direct, monkeypatch):
    direct = make_direct(sales())
    monkeypatch.setitem(windows._CITIES, "ASIA/TOKYO", "Asia/Atlantis")
    for options, cure in [
        ({"where": "unit > 1"}, r'in \(unit > 1\), .*"unit" does not exist\. Perhaps'),
        ({"where": "units + 1"}, "which is bigint; cast it to one of: boolean"),
        ({"where": "due < now()"}, r"uses now\(\)"),
        ({"where": "due < 'today'"}, "uses 'today'"),
        ({"where": "units IN (SELECT units FROM sales_history)"}, "reads sales_history"),
        ({"by": {"x": "random()::int"}}, r"uses random\(\)"),
        ({"by": {"x": "items -> 0"}}, "which is jsonb; cast it"),
        ({"by": {"x": "jsonb_array_elements_text(items)"}}, "use each="),
        ({"columns": {"n": Sum("sum(units)")}}, "one value from one row"),
        ({"each": "items"}, "in items, .*syntax error"),
        ({"each": "generate_series(event_time, now(), '1 day')"}, r"uses now\(\)"),
        ({"window": Calendar("day", zone="Asia/Tokyo")}, "does not know the zone 'Asia/Tokyo'"),
    ]:
        with pytest.raises(DeclarationError, match=f"^table 't': .*{cure}") as raised:
            direct.declare(sales(t=Totals(**{"columns": N} | options)))
        assert "\n" not in str(raised.value)


def test_sql_of_any_spelling_is_taken(make_direct):
    stream = sales(
        t=Totals(
            each="lateral (SELECT '{a%s}' || sales_history.units AS label) AS one -- a comment",
            where={"label": "{a%s}2"},
            by="label",
            columns={"n": Sum("4 / coalesce(UNITS, 0) -- $1"), "last": Max("received_at")},
        ),
        twice=Totals(each="generate_series(1, 2)", columns=N),
    )
    direct = make_direct(stream)
    direct.apply(stream, [sale(units=2), sale(units=0)])
    assert rows(direct, "SELECT label, n, last IS NULL FROM t") == [("{a%s}2", 2, False)]
    assert rows(direct, "TABLE twice") == [(4,)]
    assert anomalies(direct) == direct.differences() == []


def test_endless_sql_halts_the_stream_and_names_the_table(make_direct, monkeypatch):
    monkeypatch.setattr(user_sql, "TIMEOUT_S", 0.1)
    endless = (
        "(WITH RECURSIVE r AS (SELECT units AS n UNION ALL SELECT n FROM r) SELECT max(n) FROM r)"
    )
    direct = make_direct(stream := sales(t=Totals(columns={"n": Sum(endless)})))
    with pytest.raises(InorderError, match="table 't' was cancelled"):
        direct.apply(stream, [sale()])
    assert direct.query("TABLE sales_history") == anomalies(direct) == []


def test_percentiles_round_as_postgresql_does(make_direct):
    fractions = [0, 0.07, 0.14, 0.28, 0.5, 0.55, 1]  # in floats, 0.07 * 100 is above 7
    columns = {f"p{n}": Percentile("units", p) for n, p in enumerate(fractions)}
    direct = make_direct(stream := sales(t=Totals(columns=columns)))
    direct.apply(stream, events := [sale(units=n) for n in range(1, 101)])
    expected = (
        "SELECT percentile_disc(%s::float8[]) WITHIN GROUP (ORDER BY units) FROM sales_history"
    )
    expected = direct.value(expected, [float(p) for p in fractions])
    assert expected[:2] == [1, 8]
    assert rows(direct, "TABLE t") == [tuple(expected)]
    assert list(stream.replay(events)["t"][0].values()) == expected


def test_sessions_that_touch_stay_apart_and_a_late_event_joins_two(make_direct):
    direct = make_direct(stream := sales(t=Totals(window=Sessions(30 * MINUTE), columns=N)))
    events = []

    def after(*minutes):
        events.extend(new := [sale(minute) for minute in minutes])
        direct.apply(stream, new)
        found = direct.query("SELECT * FROM t ORDER BY 1")
        direct.roll_up()
        stored = "SELECT window_start, window_end, n FROM t_summary ORDER BY 1"
        assert direct.query(stored) == found
        assert found == stream.replay(events)["t"][-len(found) :]
        assert direct.differences() == []
        return [
            ((a - START) / MINUTE, (b - START) / MINUTE, n) for a, b, n in map(dict.values, found)
        ]

    assert after(0, 60) == [(0, 30, 1), (60, 90, 1)]
    assert after(30, 90, 200) == [(0, 30, 1), (30, 60, 1), (60, 90, 1), (90, 120, 1), (200, 230, 1)]
    assert after(45) == [(0, 30, 1), (30, 90, 3), (90, 120, 1), (200, 230, 1)]
    prune(direct.db, direct.streams["sales"], START + 50 * MINUTE)
    assert after(89) == [(30, 120, 5), (200, 230, 1)]


def test_prune_keeps_windows_that_later_events_can_fill(make_direct):
    hourly = {"window": Tumbling(HOUR), "columns": {"n": Count(), "users": Distinct("user")}}
    stream = sales(
        last=Latest(keep="due"),
        by_due=Totals(time="due", **hourly),
        over=Totals(over="last", time="due", **hourly),
        usual=Totals(**hourly),
    )
    direct = make_direct(stream)
    direct.apply(stream, [sale(due=START), sale(user="never due")])
    prune(direct.db, direct.streams["sales"], START + 2 * HOUR)
    direct.apply(stream, [sale(180, due=START), sale(180, due=START, user="other")])
    assert rows(direct, "TABLE by_due") == [(START, START + HOUR, 3, 2)]
    assert rows(direct, "TABLE over") == [(START, START + HOUR, 2, 2)]
    assert rows(direct, "TABLE usual") == [(START + 3 * HOUR, START + 4 * HOUR, 2, 2)]
    assert anomalies(direct) == direct.differences() == []


def test_forget_takes_a_pruned_value_out_of_the_tallies(make_direct):
    columns = {"users": Distinct("user"), "texts": Distinct("text")}
    direct = make_direct(
        stream := sales(t=Totals(columns=columns), by=Totals(by={"who": "user"}, columns=columns))
    )
    direct.apply(stream, [sale(user="subject", text="a"), sale(user="other", text="a")])
    prune(direct.db, direct.streams["sales"], START + HOUR)
    forget(direct.db, direct.streams["sales"], stream.columns["user"], ["subject"])
    assert (rows(direct, "TABLE t"), rows(direct, "TABLE by")) == ([(1, 1)], [("other", 1, 1)])
    for (name,) in rows(
        direct, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    ):
        assert "subject" not in str(direct.query(f'SELECT found::text FROM "{name}" AS found')), (
            name
        )
    assert direct.differences() == []


def test_pruned_events_still_count_after_renames_and_new_measures(make_direct):
    class Before(Event):
        event_id: int
        units: int

    class After(Event):
        event_id: int
        pieces: Annotated[Decimal, Was("units")]

    def declared(model, field, name, was=None, **more):
        columns = more | {
            "sum": Sum(f"{field} * 2", where=f"{field} > 1"),
            "kinds": Distinct(field),
        }
        totals = Totals(by={"is_few": f"{field} < 9"}, columns=columns, was=was)
        return Stream("sales", model, tables={name: totals})

    direct = make_direct(stream := declared(Before, "units", "t"))
    direct.apply(stream, [sale(units=n) for n in (1, 2, 2, 3)])
    prune(direct.db, direct.streams["sales"], START + HOUR)
    direct.declare(stream := declared(After, "pieces", "u", "t"))
    direct.declare(stream := declared(After, "pieces", "u", median=Percentile("pieces", 0.5)))
    direct.apply(stream, [sale(90, pieces="3.0")])
    assert direct.query("TABLE u") == [{"is_few": True, "median": 2, "sum": 20, "kinds": 3}]
    assert direct.differences() == []


ZONES = [
    "America/Vancouver",
    "Africa/Casablanca",
    "CET",
    "America/Havana",
    "America/Santiago",
    "Australia/Lord_Howe",
]


def test_each_window_holds_the_events_between_its_bounds_in_every_zone(make_direct):
    """Databases of zones differ about the first two. PostgreSQL takes CET for an abbreviation.
    The clocks of the next two change at midnight, and those of the last by half an hour."""
    declared = {f"days{n}": Calendar("day", zone=zone) for n, zone in enumerate(ZONES)}
    declared |= {unit: Calendar(unit) for unit in ("day", "week", "month", "quarter", "year")}
    declared["paris"] = Calendar("month", zone="Europe/Paris")
    declared["in_the_change"] = Tumbling(DAY, offset=150 * MINUTE, zone="Europe/Paris")
    declared["pairs"] = Hopping(2 * DAY, DAY, offset=-1290 * MINUTE, zone="Europe/Paris")
    direct = make_direct(
        stream := sales(**{n: Totals(window=w, columns=N) for n, w in declared.items()})
    )
    days = [(3, 8), (3, 29), (4, 4), (7, 1), (9, 6), (10, 3), (10, 25), (11, 1), (12, 31)]
    times = [
        datetime(2026, *day, tzinfo=UTC) + n * 25 * MINUTE for day in days for n in range(-30, 60)
    ]
    direct.apply(stream, events := [sale() | {"event_time": time} for time in times])
    direct.roll_up()
    replayed = stream.replay(events)
    for name, window in declared.items():
        found = rows(direct, f"SELECT * FROM {name} ORDER BY 1")
        assert [sum(a <= time < b for time in times) for a, b, _ in found] == [n for *_, n in found]
        assert sum(n for *_, n in found) == len(times) * window.overlap, name
        if window.zone not in ZONES[:2]:  # replay has Python's database
            assert [tuple(row.values()) for row in replayed[name]] == found, name
    for number, zone in enumerate(ZONES):
        dates = """SELECT count(*) FROM sales_history
            GROUP BY (event_time AT TIME ZONE '{0}')::date ORDER BY min(event_time)"""
        expected = rows(direct, dates.format(zone.replace("CET", "Europe/Berlin")))
        assert rows(direct, f"SELECT n FROM days{number} ORDER BY window_start") == expected
    assert direct.differences() == []
    with direct.connect() as reader:
        reader.execute("SET TimeZone = 'Pacific/Auckland'")
        direct.apply(stream, [sale() | {"event_time": datetime(2026, 2, 28, 23, tzinfo=UTC)}])
        for name in ("month", "paris"):
            query = f"SELECT * FROM {name} ORDER BY 1"
            assert reader.execute(query).fetchall() == rows(direct, query)


def test_reading_one_group_reads_only_its_rows(make_direct):
    tallied = {"texts": Distinct("text"), "median": Percentile("units", 0.5)}
    stream = sales(
        tallied=Totals(by="user", window=Calendar("day"), columns=tallied),
        visits=Totals(by="user", window=Sessions(MINUTE), columns=N),
    )
    direct = make_direct(stream)
    direct.apply(stream, [sale(n, user=str(n % 1000), text=str(n)) for n in range(3000)])
    direct.roll_up()
    for name in stream.tables:
        plan = rows(direct, f"EXPLAIN ANALYZE SELECT * FROM {name} WHERE \"user\" = '7'")
        counts = re.findall(r"(?:actual time\S+ rows=|Removed by Filter: )(\d+)", str(plan))
        assert 3 <= max(map(int, counts)) < 20, name
