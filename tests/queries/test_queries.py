"""What is particular to `Query` and `View`. The contract suite has what all tables share."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from inorder.operations.forget import forget
from inorder.operations.prune import prune
from inorder.operations.rebuild import rebuild
from inorder.postgres.database import Database
from inorder.postgres.errors import StatementTimeoutError
from inorder.schemas import DeclarationError, Event, Latest, Query, Stream, Table, View, replay
from inorder.schemas.pipeline import Pipeline
from inorder.sinks import activity
from inorder.sinks.engines import engines, recompute, user_sql
from tests.support.direct import waiting, write, write_all
from tests.support.pipeline import eventually

START = datetime(2026, 1, 1, tzinfo=UTC)


class Line(Event):
    event_id: int
    key: int
    n: Decimal = Decimal(1)
    note: str = ""


lines = Stream("lines", Line, key="key", tables={"newest": Latest(keep=["note"])})
others = Stream("others", Line, key="key")
BOTH = {"lines_history": "key", "others_history": "key"}


def line(number, key=1, **fields):
    return {
        "event_id": number,
        "event_time": START + timedelta(seconds=number),
        "key": key,
    } | fields


def query(sql, name="q", per=None, **options):
    return Table(name, Query(per=per or {"lines_history": "key"}, sql=sql, **options))


def rows(direct, query):
    return [tuple(row.values()) for row in direct.query(query)]


REFUSED = {
    "SELECT now()": "uses now().* move that part to a View",
    "SELECT random()": "uses random()",
    "SELECT clock_timestamp()": "uses clock_timestamp()",
    "SELECT current_date": "current_date",
    "SELECT age(event_time) FROM lines_history": "uses age()",
    "SELECT current_setting('work_mem')": "uses current_setting()",
    "SELECT n FROM lines_history WHERE event_time > 'now'": "uses 'now'",
    "SELECT 'Today 10:00'::text::timestamptz AS at": "uses 'Today 10:00'",
    "SELECT n FROM {schema}.lines_history": "reads lines_history.* without a schema's name",
    "SELECT n FROM others_history": "reads others_history.* join the rest in a View",
    "SELECT relname FROM pg_class": "reads pg_class",
    "SELECT peek()": "uses function peek().* write it out",
    "SELECT n FROM nowhere": '"nowhere" does not exist; it can read lines_history',
    "SELECT notes FROM lines_history": 'Perhaps you meant .* "lines_history.note"',
    "SELECT kafka_offset FROM lines_history": '"kafka_offset" does not exist',
    "SELECT 1 AS a; SELECT 2 AS a": "syntax error",
    "DELETE FROM lines_history": "syntax error",
    "SELECT n + 1 FROM lines_history": "rename it with AS",
    "SELECT n, n FROM lines_history": "two columns 'n'",
    "SELECT note AS key FROM lines_history": "not its key of that name",
    "SELECT (n, note) AS pair FROM lines_history": "to_jsonb",
}


def test_migrate_refuses_in_one_line_sql_that_could_give_other_rows(make_direct):
    direct = make_direct(lines, others)
    direct.query("CREATE FUNCTION peek() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 1'")
    cases = [
        *((query(s.format(schema=direct.settings.namespace)), why) for s, why in REFUSED.items()),
        (query("SELECT n FROM lines_history", indexes=["m"]), "indexes names 'm'"),
        (Table("q", View("SELECT * FROM nowhere")), "it can read lines_history, others_history"),
    ]
    for table, why in cases:
        with pytest.raises(DeclarationError, match=f"^table 'q': .*{why}[^\n]*$"):
            direct.declare(lines, others, table)
    assert direct.value("SELECT to_regclass('q')") is None

    harmless = """
        SELECT date_trunc('day', event_time), to_char(event_time, 'HH24'), 'today' AS word
        FROM lines_history WHERE note <> 'now' -- a comment at the end"""
    direct.declare(lines, others, query(harmless))
    direct.apply(lines, [line(1)])
    assert rows(direct, "TABLE q") == [(1, START, "00", "today")]


def test_sql_runs_under_fixed_settings(make_direct, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c TimeZone=Asia/Tokyo -c IntervalStyle=iso_8601")
    monkeypatch.setenv("PGDATESTYLE", "German, DMY")
    sql = """
        SELECT event_time::text AS at, (event_time - '2026-01-01')::text AS after, note::date AS day
        FROM lines_history"""
    direct = make_direct(lines, query(sql))
    direct.apply(lines, [line(1, note="02/03/2026")])
    monkeypatch.undo()
    assert rows(direct, "SELECT at, after, day::text FROM q") == [
        ("2026-01-01 00:00:01+00", "00:00:01", "2026-02-03")
    ]


def test_only_rows_that_differ_are_written_whatever_their_types(make_direct):
    repeating = "SELECT key, n, to_json(note) AS spelled, point(1, 2) AS at FROM lines_history"
    last = "SELECT n FROM lines_history ORDER BY event_time DESC LIMIT 1"
    again = query(
        "SELECT count(*), max(spelled::text), max(at[0]) AS x FROM q", "again", {"q": "key"}
    )
    direct = make_direct(lines, query(repeating), query(last, "last"), again)
    direct.apply(lines, [line(1, n="1.0"), line(2, n="1.0")])
    places = set(rows(direct, "SELECT ctid FROM q"))
    direct.apply(lines, [line(3, n="1.0"), line(4, n="1.00")])
    assert places < set(rows(direct, "SELECT ctid FROM q"))
    assert sorted(rows(direct, "SELECT n::text FROM q")) == [("1.0",)] * 3 + [("1.00",)]
    assert direct.value("SELECT n::text FROM last") == "1.00"

    stream = direct.streams["lines"]
    forget(direct.db, stream, stream.columns["event_id"], ["1", "2"])
    assert rows(direct, "TABLE again") == [(1, 2, '""', 1.0)]
    direct.query("UPDATE last SET n = 1.0")
    assert [difference.relation for difference in direct.differences()] == ["last"]


def test_a_key_on_which_sql_fails_is_an_anomaly_until_it_succeeds(make_direct):
    sql = r"""
        SELECT 6 / sum(n) AS ratio, (SELECT note FROM others_history) AS found, '{$1%\''' AS odd
        FROM lines_history"""
    count = query("SELECT count(*) FROM q", "counted", {"q": "found"})
    direct = make_direct(lines, others, query(sql, per=BOTH), count)
    anomalies = "SELECT key, reason FROM anomalies WHERE table_name = 'q' ORDER BY key"
    direct.apply(lines, [line(key, key) for key in range(1, 5)])
    direct.apply(lines, [line(5, 1, n=-1), line(6, 4)])
    direct.apply(others, [line(1, 2), line(2, 2), line(3, 3, note="x" * 3000), line(4, 4)])
    assert rows(direct, "SELECT key, ratio, odd FROM q") == [(4, 3, "{$1%\\'")]
    assert rows(direct, anomalies) == [
        ("1", "division by zero"),
        ("2", "more than one row returned by a subquery used as an expression"),
        ("3", "found: too long to index; the limit is 2000 bytes"),
    ]
    assert direct.differences() == []

    direct.apply(lines, [line(7, 1, n=2)])
    assert rows(direct, "SELECT key, ratio FROM q ORDER BY key") == [(1, 3), (4, 3)]
    assert [key for key, _ in rows(direct, anomalies)] == ["2", "3"]
    direct.query("DELETE FROM anomalies")
    assert [difference.relation for difference in direct.differences()] == ["anomalies"]
    rebuild(direct.db, direct.streams["lines"], "q")
    assert [key for key, _ in rows(direct, anomalies)] == ["2", "3"]


def test_a_column_named_like_the_key_must_be_the_key(make_direct):
    direct = make_direct(lines, query("SELECT event_id AS key FROM lines_history"))
    direct.apply(lines, [line(1, 1), line(2, 7)])
    assert rows(direct, "TABLE q") == [(1,)]
    assert "rename it with AS" in direct.value("SELECT reason FROM anomalies WHERE key = '7'")


def test_a_time_that_no_key_can_be_is_an_anomaly(make_direct):
    days = query("SELECT note::date AS day, 1 / coalesce(n, 0) AS inverse FROM lines_history")
    direct = make_direct(lines, days, query("SELECT count(*) FROM q", "by_day", {"q": "day"}))
    notes = "infinity", "999999-01-01", "9999-12-31"
    direct.apply(lines, [line(key, key, note=note) for key, note in enumerate(notes)])
    assert rows(direct, "SELECT day::text, count FROM by_day") == [("9999-12-31", 1)]
    assert direct.value("SELECT count(*) FROM anomalies WHERE reason LIKE '%1 to 9999'") == 2
    assert direct.differences() == []


def test_endless_sql_halts_its_stream_names_the_table_and_loses_nothing(make_direct, monkeypatch):
    endless = """
        WITH RECURSIVE down AS (
            SELECT n FROM lines_history UNION ALL SELECT n - 1 FROM down WHERE n <> 0
        ) SELECT count(*) FROM down"""
    direct = make_direct(lines, query(endless))
    with monkeypatch.context() as patch:
        patch.setattr(user_sql, "TIMEOUT_S", 0.1)
        with pytest.raises(StatementTimeoutError, match="table 'q'"):
            write_all(direct.settings, direct.streams["lines"], [[line(1, n="0.5")]])
    assert direct.value("SELECT count(*) FROM lines_history") == 0
    direct.declare(lines, query(endless.replace("<> 0", "> 0")))
    direct.apply(lines, [line(1, n="0.5")])
    assert rows(direct, "TABLE q") == [(1, 2)]


@pytest.mark.parametrize(
    ("first", "second"), [(1, 1), (30_000, 1), (1, 1_500)], ids=["few", "many first", "many second"]
)
def test_two_sinks_that_both_start_a_key_see_each_others_rows(make_direct, first, second):
    """30,000 keys are more than PostgreSQL has advisory locks for."""
    sql = "SELECT (SELECT count(*) FROM lines_history) + (SELECT count(*) FROM others_history) AS n"
    direct = make_direct(Stream("lines", Line), others, query(sql, per=BOTH))
    with ThreadPoolExecutor() as threads, Database(direct.settings) as db, db.transaction():
        write(db, direct.streams["lines"], [line(n, n) for n in range(first)])
        batch = [line(n, -n) for n in range(second)]
        other = threads.submit(write_all, direct.settings, direct.streams["others"], [batch])
        eventually(lambda: other.done() or waiting(direct))
    other.result()
    assert direct.value("SELECT n FROM q WHERE key = 0") == 2
    assert direct.value("SELECT count(*) FROM _q_locks") == 0


def test_inputs_are_read_by_index_and_joined_by_any_plan(make_direct):
    sql = "SELECT count(*) FROM lines_history AS a JOIN others_history AS b USING (n)"
    direct = make_direct(lines, others, query(sql, per=BOTH))
    direct.apply(lines, [line(n, n=n) for n in range(300)])
    direct.apply(others, [line(n, n=n) for n in range(300)])
    direct.query("ANALYZE lines_history, others_history")  # one key, so a scan looks as good
    execute, plans = direct.db.execute, []

    def explaining(statement, *parameters):
        if statement.startswith("WITH _differing"):
            plans.extend(step for (step,) in execute(f"EXPLAIN {statement}", *parameters))
        return execute(statement, *parameters)

    direct.db.execute = explaining
    direct.apply(lines, [line(300, 2)])
    plan = "\n".join(plans)
    assert "Hash Join" in plan or "Merge Join" in plan
    assert "Seq Scan" not in plan


def test_status_names_a_slow_key_until_it_is_forgotten(make_direct, monkeypatch):
    direct = make_direct(lines, query("SELECT count(*) FROM lines_history"))
    stream = direct.streams["lines"]

    def notices():
        return direct.db.transact(lambda: activity.notices(direct.db, stream))

    monkeypatch.setattr(recompute, "SLOW_S", -1)
    direct.apply(lines, [line(n, 77) for n in range(999)])
    assert notices() == []
    direct.apply(lines, [line(1000, 5), line(1001, 77), line(1002, 99)])
    (notice,) = notices()
    assert "q is slow: each event of the key '77' makes it read 1,000 rows" in notice
    forget(direct.db, stream, stream.columns["key"], ["77"])
    assert notices() == []
    assert rows(direct, "SELECT * FROM q ORDER BY key") == [(5, 1), (99, 1)]


def test_prune_leaves_only_the_histories_that_sql_reads(make_direct):
    by_note = query("SELECT count(*) FROM newest", "by_note", {"newest": "note"})
    of_others = query("SELECT count(*) FROM others_history", per={"others_history": "key"})
    view = Table("recent", View("SELECT * FROM lines_history"))
    direct = make_direct(lines, others, by_note, of_others, view)
    for stream in (lines, others):
        direct.apply(stream, [line(1, 1), line(2, 2)])
    horizon, streams = START + timedelta(days=1), direct.streams
    assert (
        "q would be wrong"
        in prune(direct.db, streams["others"], horizon, accept_loss=True).kept_for
    )
    assert "the view recent" in prune(direct.db, streams["lines"], horizon).kept_for
    assert prune(direct.db, streams["lines"], horizon, accept_loss=True).events == 2
    assert rows(direct, "TABLE by_note") == [("", 2)]
    assert direct.differences() == []


def test_views_follow_their_tables_through_migrations(make_direct):
    views = (
        Table("wide", View("SELECT * FROM q JOIN newest USING (key)")),
        Table("top", View("SELECT key, n, now() > event_time AS past FROM wide ORDER BY n DESC;")),
    )
    direct = make_direct(lines, query("SELECT count(*) AS n FROM lines_history"), *views)
    direct.apply(lines, [line(1, 1, n=9), line(2, 2), line(3, 2)])
    assert rows(direct, "TABLE top") == [(2, 2, True), (1, 1, True)]
    direct.declare(lines, query("SELECT sum(n) AS n, 1 AS more FROM lines_history"), *views)
    assert rows(direct, "TABLE top") == [(1, 9, True), (2, 2, True)]
    assert "more" in direct.query("TABLE wide")[0]


def test_columns_are_found_with_no_relation_and_no_right_to_write(make_direct):
    direct = make_direct(others)
    declared = [query("SELECT 1 AS one, ARRAY[note] AS notes FROM lines_history")]
    pipeline = Pipeline([lines], [*declared, Table("v", View("SELECT notes FROM q"))])
    with direct.db.transaction():
        direct.db.execute("SET TRANSACTION READ ONLY")
        made = engines(direct.db, pipeline, pipeline.in_order)
    assert [user_sql.types(engine.columns.values()) for engine in made[1:]] == [
        {"key": "bigint", "one": "bigint", "notes": "text[]"},
        {"notes": "text[]"},
    ]


def test_replay_leaves_no_schema_even_when_it_fails(make_direct, monkeypatch):
    direct = make_direct(others)
    monkeypatch.setenv("INORDER_DATABASE", direct.settings.database)
    schema = Table("schema", View("SELECT current_schema()::text AS name"))
    tables = [query("SELECT 6 / n AS ratio FROM lines_history"), schema]
    events = [line(3, n=2), line(1, n=6), line(1, n=6), line(2, 2, n=0), b"{"]
    found = replay({lines: events}, tables=tables)
    assert found["q"] == [{"key": 1, "ratio": 1}, {"key": 1, "ratio": 3}]
    assert [(row["key"], row["reason"]) for row in found["anomalies"]] == [
        ("2", "division by zero")
    ]
    assert len(found["dead_letters"]) == 1
    assert direct.value("SELECT to_regnamespace(%s)", found["schema"][0]["name"]) is None
    with pytest.raises(DeclarationError, match="uses now"):
        replay({lines: events}, tables=[query("SELECT now()")])
    assert direct.query("SELECT FROM pg_namespace WHERE nspname LIKE 'replay%'") == []
