"""`migrate` renames, widens and rolls back, and keeps all that the database has."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import create_model

from inorder.operations import reshaping
from inorder.operations.forget import forget
from inorder.operations.prune import prune
from inorder.postgres.database import Database
from inorder.processors.decode import Decoder
from inorder.processors.records import Records
from inorder.schemas import (
    Count,
    Distinct,
    Event,
    InorderError,
    Latest,
    Max,
    Percentile,
    Query,
    Sessions,
    State,
    Stream,
    Sum,
    Table,
    Totals,
    View,
    Was,
)
from inorder.sinks.changes import follow
from inorder.sinks.registry import OutdatedError, migrations
from inorder.sinks.rereading import _conformed
from tests.operations.kit import mentions, rows, stream_of
from tests.support.direct import write_all
from tests.support.events import START, event
from tests.support.pipeline import as_record, eventually

FIELDS = {"order_no": int, "kind": str, "cents": int}
MOVES = {"new": {"placed": "open"}, "open": {"paid": "paid"}}
STATE = State(on="kind", initial="new", transitions=MOVES, keep="cents", feed=True)
SALES = Totals(by="order_no", columns={"total": Sum("cents"), "top": Max("cents")})
OPEN = Totals(over="orders", by="status", columns={"total": Sum("cents")})
COUPON = {"coupon": (str | None, None)}
CUT = START + timedelta(seconds=5)


def orders(fields=(), tables=(), key="order_no"):
    tables = {"orders": STATE, "sales": SALES, "open": OPEN} | dict(tables)
    return stream_of(FIELDS | dict(fields), tables, key=key)


def order(second, number, kind="placed", cents=5, **more):
    return event(second, order_no=number, kind=kind, cents=cents, **more)


@pytest.fixture
def direct(make_direct):
    made = make_direct(stream := orders())
    made.apply(stream, [order(0, 1), order(1, 2), order(10, 2, "paid", 7)])
    return made


def unread(direct, table):
    found = follow(table, reader="mail", settings=direct.settings, idle_timeout=0.01)
    return [(change.key, change.new_status) for change in found]


def renamed(kind=int, amount=int):
    fields = {"number": Annotated[kind, Was("order_no")], "amount": Annotated[amount, Was("cents")]}
    columns = {"total": Sum("amount"), "top": Max("amount")}
    tables = {
        "tickets": replace(STATE, keep="amount", was="orders"),
        "takings": Totals(by="number", columns=columns, was="sales", strategy="trigger"),
        "open": Totals(over="tickets", by="status", columns={"total": Sum("amount")}),
    }
    gone = dict.fromkeys(["order_no", "cents", "orders", "sales"])
    return stream_of(FIELDS | gone | fields, tables, key="number")


def test_renaming_and_its_rollback_keep_everything(direct):
    stream = direct.streams["orders"]
    direct.apply(stream, [order(11, 9)])
    forget(direct.db, stream, stream.columns["order_no"], ["9"])
    prune(direct.db, stream, CUT)
    assert len(unread(direct, "orders")) == 3
    direct.apply(stream, [order(12, 3)])
    direct.query(
        "CREATE VIEW mine AS SELECT order_no, status, total FROM orders NATURAL JOIN sales;"
        "CREATE TABLE notes (n bigint REFERENCES orders ON DELETE CASCADE);"
        "INSERT INTO notes VALUES (1); CREATE INDEX my_index ON orders (cents);"
        "GRANT SELECT ON orders, sales, sales_summary TO pg_monitor"
    )
    stamps = rows(direct, "SELECT updated_at FROM orders ORDER BY order_no")

    direct.declare(new := renamed())
    assert rows(direct, "SELECT updated_at FROM tickets ORDER BY number") == stamps
    assert direct.value("SELECT new -> 'amount' FROM changes WHERE key = '3'") == 5
    write_all(direct.settings, new, [[order(13, 9)]])  # from before the `forget`, by its offset
    direct.apply(new, [order(20, 1, "paid"), event(21, number=4, kind="placed", amount=1)])
    assert unread(direct, "orders") == [("3", "open"), ("1", "paid"), ("4", "open")]
    right = [(1, "paid", 10), (2, "paid", 12), (3, "open", 5), (4, "open", 1)]
    assert rows(direct, "TABLE mine ORDER BY 1") == right
    for name in "tickets", "takings", "takings_summary":
        assert direct.value("SELECT has_table_privilege('pg_monitor', %s, 'SELECT')", name)
    assert direct.differences() == []

    direct.declare(orders())
    assert rows(direct, "TABLE mine ORDER BY 1") == right
    assert rows(direct, "SELECT n, to_regclass('my_index')::text FROM notes") == [(1, "my_index")]
    assert unread(direct, "orders") == direct.differences() == []


def test_a_key_and_an_amount_are_widened_with_what_pruning_left(direct):
    stream = direct.streams["orders"]
    forget(direct.db, stream, stream.columns["order_no"], ["9"])
    prune(direct.db, stream, CUT)
    direct.query("CREATE VIEW mine AS SELECT cents FROM orders")
    with pytest.raises(InorderError, match="as view mine depends on column"):
        direct.declare(renamed(str, Decimal), dry_run=True)
    direct.query("DROP VIEW mine")
    direct.declare(new := renamed(str, Decimal))
    write_all(direct.settings, new, [[order(13, 9)]])
    direct.apply(new, [order(20, 1, "paid", "0.5"), order(21, "x")])
    joined = "SELECT number, status, total, top FROM tickets JOIN takings USING (number) ORDER BY 1"
    assert rows(direct, joined) == [
        ("1", "paid", 5.5, 5),
        ("2", "paid", 12, 7),
        ("x", "open", 5, 5),
    ]
    assert direct.differences() == []


def with_sql(field, kind, suffix=""):
    def named(name, declaration):
        return {name + suffix: replace(declaration, was=name if suffix else None)}

    spread = {"n": Distinct(field), "median": Percentile(field, 0.5), "sum": Sum(f"{field} * 2")}
    tables = named("last", Latest(keep=field))
    tables |= named("spread", Totals(by="kind", where=f"{field} > 0", columns=spread))
    tables |= named(
        "visits",
        Totals(by="kind", window=Sessions(timedelta(seconds=30)), columns={"top": Max(field)}),
    )
    tables |= named("all", Totals(columns={"sum": Sum(field)}, strategy="materialized"))
    tables |= named(
        "copy", Query(per={f"last{suffix}": "order_no"}, sql=f"SELECT {field} FROM last{suffix}")
    )
    ((name, view),) = named(
        "best", View(f"SELECT max({field}) AS {field} FROM copy{suffix}")
    ).items()
    fields = FIELDS | {"cents": None} | {field: kind}
    return stream_of(fields, tables, key="order_no"), Table(name, view)


def test_tables_of_sql_are_renamed_and_widened_after_a_prune(make_direct):
    direct = make_direct(*(old := with_sql("cents", int)))
    direct.apply(old[0], [order(0, 1, cents=1), order(1, 2, cents=2), order(10, 3, cents=2)])
    assert prune(direct.db, direct.streams["orders"], CUT).events == 2
    direct.query(
        "CREATE VIEW mine AS TABLE best; CREATE UNIQUE INDEX ON copy (order_no);"
        "CREATE TABLE notes (n bigint REFERENCES copy (order_no) ON DELETE CASCADE);"
        "INSERT INTO notes VALUES (1)"
    )
    direct.declare(*with_sql("amount", Annotated[int, Was("cents")], "2"))
    assert rows(direct, "TABLE mine") == [(2,)]
    direct.query("DROP VIEW mine")
    direct.declare(*(new := with_sql("amount", Annotated[Decimal, Was("cents")], "2")))
    direct.apply(new[0], [order(11, 4, cents="2.5"), order(12, 5, cents="1.0")])
    found = (
        "SELECT n, median, spread2.sum, top, all2.sum, amount FROM spread2, visits2, all2, best2"
    )
    with direct.connect() as connection:
        assert connection.execute(found).fetchall() == [(3, 2, 17, 2.5, 8.5, 2.5)]
    assert rows(direct, "TABLE notes") == [(1,)]
    assert direct.differences() == []


def test_a_maximum_of_numbers_is_not_taken_for_one_of_text(make_direct):
    tables = {"top": Totals(columns={"top": Max("cents")})}
    direct = make_direct(stream := stream_of(FIELDS, tables))
    direct.apply(stream, [order(0, 1, cents=9), order(1, 1, cents=10)])
    prune(direct.db, stream, CUT)
    with pytest.raises(InorderError, match="pruned"):
        direct.declare(stream_of(FIELDS | {"cents": str}, tables))


def test_an_old_batch_whose_records_are_gone_takes_the_new_shape():
    records = Records.of(
        "t", [as_record(order(0, 1))], partitions=[0], offsets=[0], timestamps_ms=[0]
    )
    new = renamed(str, Decimal)
    new = replace(new, model=create_model("Order", __base__=new.model, currency=(str, "EUR")))
    right = Decoder(new).decode(records).events
    assert _conformed(new, Decoder(orders()).decode(records).events)[right.columns].equals(right)


def test_a_rollback_keeps_a_removed_field_until_its_loss_is_accepted(direct):
    tables = {"coupons": Totals(by="coupon", columns={"n": Count()})}
    tables["orders"] = replace(STATE, keep=["cents", "coupon"])
    new, counts = orders({"coupon": (str | None, "none")}, tables), "TABLE coupons ORDER BY 1"
    direct.declare(new)
    direct.apply(new, [order(20, 3, coupon="secret"), order(21, 4, coupon=None)])
    direct.declare(old := orders())
    direct.apply(old, [order(22, 5)])
    with pytest.raises(InorderError, match="has kept of coupon would be erased"):
        direct.declare(orders({"coupon": (int | None, None)}))
    direct.declare(new)
    assert rows(direct, counts) == [("none", 4), ("secret", 1), (None, 1)]
    assert direct.differences() == []
    direct.declare(old)
    with pytest.raises(InorderError, match=r"--accept-loss, which also erases orders.coupon"):
        direct.declare(orders(tables={"orders": None, "open": None}))
    direct.declare(old, accept_loss=True)
    assert mentions(direct, "secret") == []


def test_a_table_is_dropped_unasked_only_if_the_history_can_refill_it(direct):
    with pytest.raises(InorderError, match=r"orders would be dropped, and with it its feed\."):
        direct.declare(orders(tables={"orders": None, "open": None}))
    prune(direct.db, orders(), CUT)
    with pytest.raises(InorderError, match="sales would be dropped, and with it what its pruned"):
        direct.declare(orders(tables={"sales": None}))
    narrower = replace(SALES, columns={"total": Sum("cents")})
    with pytest.raises(InorderError, match="sales would lose what its pruned events led to in top"):
        direct.declare(orders(tables={"sales": narrower}))
    direct.declare(orders(tables={"open": None}))
    assert direct.value("SELECT to_regclass('open')") is None


def test_a_prune_that_overtakes_a_plan_is_noticed(direct):
    def prune_meanwhile(_):
        with Database(direct.settings) as db:
            prune(db, orders(), CUT)

    with pytest.raises(InorderError, match="would lack the events that were pruned"):
        direct.declare(orders(tables={"n": Totals(columns={"n": Count()})}), review=prune_meanwhile)


def test_past_events_get_the_default_of_their_own_type(make_direct):
    def declared(**more):
        placed = create_model("Placed", __base__=Event, kind=Literal["placed"], **more)
        paid = create_model("Paid", __base__=Event, kind=Literal["paid"])
        tables = {"n": Totals(by="via", columns={"n": Count()})} if more else {}
        return Stream("orders", placed | paid, tables=tables)

    direct, events = make_direct(declared()), [event(kind="placed"), event(kind="paid")]
    direct.apply(declared(), events)
    direct.declare(new := declared(via=(str, "web")))
    direct.apply(new, events)
    assert rows(direct, "TABLE n ORDER BY 1") == [("web", 1), (None, 1)]
    assert direct.query("TABLE dead_letters") == direct.differences() == []


@pytest.mark.parametrize("dry_run", [True, False])
@pytest.mark.parametrize(
    ("obstacle", "reason"),
    [
        ("CREATE UNIQUE INDEX mine ON orders (status)", "break a key or constraint .*mine"),
        (
            "CREATE TABLE mine (n bigint REFERENCES orders INITIALLY DEFERRED);"
            "INSERT INTO mine VALUES (3)",
            "break a key or constraint .*mine",
        ),
        ("CREATE VIEW mine AS SELECT cents FROM orders", "view mine depends on"),
    ],
)
def test_a_refusal_is_foreseen_and_changes_no_stream(make_direct, obstacle, reason, dry_run):
    moves = {"new": {"a": "a", "b": "b", "c": "c"}}
    first = Stream("first", create_model("First", __base__=Event))
    only = {"orders": replace(STATE, transitions=moves), "open": None}
    direct = make_direct(first, old := orders(tables=only))
    direct.apply(old, [order(n, n, kind) for n, kind in enumerate("abc", 1)])
    direct.query(obstacle)
    first = Stream("first", create_model("First", __base__=Event, **COUPON))
    only["orders"] = replace(STATE, transitions={"new": {"a": "a", "b": "a"}}, keep=())
    with pytest.raises(InorderError, match=reason):
        direct.declare(first, orders(COUPON, only), dry_run=dry_run)
    assert not direct.query(
        "SELECT FROM information_schema.columns "
        "WHERE table_schema = current_schema() AND column_name = 'coupon'"
    )
    direct.apply(old, [order(4, 1, "b")])


def test_sinks_go_on_while_a_dry_run_fills_its_tables(direct, monkeypatch):
    direct.apply(orders(), [order(15, 7, "paid")])
    staged, written, backfill = threading.Event(), threading.Event(), reshaping._backfill

    def slow_backfill(*arguments):
        backfill(*arguments)
        staged.set()
        assert written.wait(30)

    monkeypatch.setattr(reshaping, "_backfill", slow_backfill)
    tables = {"orders": replace(STATE, keep=["cents", "kind"]), "by": Latest(key="kind", keep=())}
    with ThreadPoolExecutor() as threads:
        trying = threads.submit(direct.declare, orders(tables=tables), dry_run=True)
        assert staged.wait(30)
        write_all(direct.settings, orders(), [[order(14, 7)]])
        written.set()
        trying.result()
    assert direct.value("SELECT to_regclass('by')") is None
    assert direct.query("TABLE anomalies") == []


def test_migrate_names_the_reader_that_it_waits_for(direct, caplog):
    with ThreadPoolExecutor() as threads, direct.connect(application_name="report") as reader:
        reader.execute("TABLE orders_history")
        migrating = threads.submit(direct.declare, orders(COUPON))
        eventually(lambda: "(report) to end its transaction" in caplog.text)
        reader.commit()
        migrating.result()


def test_a_column_of_another_type_is_named_and_migrate_mends_it(direct):
    direct.query(
        "ALTER TABLE orders_history ALTER cents TYPE float8; ALTER TABLE orders DROP cents;"
    )
    with pytest.raises(OutdatedError, match=r"is .* as declared; run `inorder migrate`"):
        write_all(direct.settings, orders(), [[order(20, 3)]])
    with pytest.raises(InorderError, match=r"orders_history.cents is double .* --accept-loss"):
        direct.declare(orders())
    direct.declare(orders(), accept_loss=True)
    write_all(direct.settings, orders(), [[order(20, 3)]])
    assert rows(direct, "SELECT cents FROM orders ORDER BY order_no") == [(5,), (7,), (5,)]
    assert direct.differences() == []


def test_floats_that_a_leftover_column_took_for_integers_are_read_back(make_direct):
    direct = make_direct(stream := stream_of({"weight": float}, {}))
    weights = [-0.1, 0, 1.5, 19.9, 1e300]
    direct.apply(stream, [event(weight=weight) for weight in weights])
    bits = "('x' || encode(float8send(weight), 'hex'))::bit(64)::bigint"
    direct.query(f"ALTER TABLE orders_history ALTER weight TYPE bigint USING {bits}")
    direct.query("DO" + migrations()[5].partition("\nDO")[2])
    assert direct.value("SELECT array_agg(weight ORDER BY weight) FROM orders_history") == weights


def test_keys_indexes_and_replica_identities(direct):
    tables = {
        "orders": replace(STATE, keep=["cents", "coupon"], indexes=["status"]),
        "sales": replace(SALES, indexes=[("total", "top")]),
    }
    stamps = rows(direct, "SELECT updated_at FROM orders ORDER BY order_no")
    direct.declare(orders(COUPON, tables))
    assert rows(direct, "SELECT updated_at FROM orders ORDER BY order_no") == stamps
    indexes = "SELECT string_agg(indexdef, '') FROM pg_indexes WHERE schemaname = current_schema()"
    assert "orders USING btree (status)" in direct.value(indexes)
    assert "sales_summary USING btree (total, top)" in direct.value(indexes)
    assert rows(
        direct,
        "SELECT attname FROM pg_attribute WHERE attrelid = 'orders'::regclass AND attnum > 0 "
        "AND NOT attnotnull AND attname !~ '^_'",
    ) == [("coupon",)]
    assert not direct.query(
        "SELECT relname FROM pg_class WHERE relnamespace = current_schema()::regnamespace "
        "AND relkind = 'r' AND relreplident <> 'f' "
        "AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)"
    )
    direct.declare(orders(COUPON, tables | {"orders": replace(tables["orders"], indexes=[])}))
    assert "orders USING btree (status)" not in direct.value(indexes)
