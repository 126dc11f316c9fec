"""`inorder publish`. Most files go through `--dry-run`, which prints the records it would send."""

import gzip
import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import polars as pl
import pytest
from click.testing import CliRunner

from inorder.cli.publish import publish
from inorder.schemas import InorderError
from inorder.schemas.catalog import load_streams
from tests.producers.test_producer import stored

DECLARATION = """
from datetime import date, datetime
from decimal import Decimal
from typing import Literal
from uuid import UUID, uuid4
from pydantic import BaseModel, Field
from inorder.schemas import Event, Identifier, Record, Stream

class Order(Event):
    order_id: Identifier
    kind: Literal["placed", "paid"]
    amount: Decimal
    quantity: int = 1
    weight: float | None = None
    due: date | None = None
    gift: bool = False
    note: str | None = None
    tags: list[str] = []

class Meta(BaseModel):
    uid: UUID = Field(default_factory=uuid4)
    at: datetime

class Foreign(BaseModel):
    meta: Meta
    shop: int = Field(alias="shopNo")

class Contract(Event):
    event_id: str = "one"
    valid_to: datetime

class Ping(BaseModel):
    event_id: str

pings = Stream("pings", Ping, time=Record.TIMESTAMP)
contracts = Stream("contracts", Contract, zone="Europe/Paris")
orders = Stream("orders", Order, key="order_id")
foreign = Stream("foreign", Foreign, key="shop", id="meta.uid", time="meta.at")
"""
CLEAN = """\
event_time,order_id,kind,amount,quantity,weight,due,gift,note,tags
2024-01-02T10:00:00Z,007,placed,1234.50,1200,0.5,2024-02-01,true,"Zürich, ""1""
floor","[""a""]"
2024-01-13T11:30:00Z,8,paid,0.1234567890123456789,,,,,,
"""
BLANK = {"quantity": 1, "weight": None, "due": None, "gift": False, "note": None, "tags": []}
ORDERS = [
    {
        "event_time": datetime(2024, 1, 2, 10, tzinfo=UTC),
        "order_id": "007",
        "kind": "placed",
        "amount": Decimal("1234.50"),
        "quantity": 1200,
        "weight": 0.5,
        "due": date(2024, 2, 1),
        "gift": True,
        "note": 'Zürich, "1"\nfloor',
        "tags": ["a"],
    },
    {
        "event_time": datetime(2024, 1, 13, 11, 30, tzinfo=UTC),
        "order_id": "8",
        "kind": "paid",
        "amount": Decimal("0.1234567890123456789"),
        **BLANK,
    },
]
LINES = [json.dumps(order, default=str) for order in ORDERS]
HEAD = "event_time,order_id,kind,amount"
ROW = "2024-01-02T10:00:00Z,1,paid,5"


@pytest.fixture(scope="module")
def declaration(tmp_path_factory):
    path = tmp_path_factory.mktemp("streams") / "shop.py"
    path.write_text(DECLARATION)
    return str(path)


class Outcome:
    def __init__(self, result, model):
        if result.exception and not isinstance(result.exception, InorderError):
            raise result.exception
        self.failed = bool(result.exception)
        self.said = result.stderr + str(result.exception or "")
        records = [json.loads(line, parse_float=str) for line in result.stdout_bytes.splitlines()]
        self.events = [model.model_validate(record) for record in records]

    @property
    def rows(self):
        assert not self.failed, self.said
        return [event.model_dump(exclude={"event_id"}) for event in self.events]

    @property
    def ids(self):
        return [event.event_id for event in self.events]


@pytest.fixture
def read(tmp_path, declaration):
    def run(content, *flags, name="events", stream="orders"):
        file = tmp_path / name
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        arguments = [stream, str(file), "--dry-run", "--streams", declaration, *flags]
        return Outcome(
            CliRunner().invoke(publish, arguments), load_streams(declaration)[stream].model
        )

    return run


def parquet(frame, tmp_path):
    frame.write_parquet(tmp_path / "made.parquet")
    return (tmp_path / "made.parquet").read_bytes()


SEMICOLONS = """\
Orders of January;;;;;;;;;
;;;;;;;;;
Event Time;ORDER-ID;Kind;Amount;Quantity;Weight;Due;Gift;Note;Tags;
02.01.2024 11:00; 007 ;placed;1.234,50;1 200;0,5;01.02.2024;TRUE;"Zürich, ""1""
floor";["a"];

Event Time;ORDER-ID;Kind;Amount;Quantity;Weight;Due;Gift;Note;Tags;
13.01.2024 12:30;8;paid ;0,1234567890123456789;;n/a;;;;
"""
GERMAN = ["--decimal", ",", "--zone", "Europe/Berlin", "--null", "n/a"]
GERMAN += ["--time-format", "%d.%m.%Y %H:%M", "--time-format", "%d.%m.%Y"]
SAME = {
    "clean": (CLEAN,),
    "BOM": ("\ufeff" + CLEAN,),
    "sep= line": ("sep=,\r\n" + CLEAN,),
    "gzip": (gzip.compress(CLEAN.encode()),),
    "UTF-16": (CLEAN.encode("utf-16"), "--encoding", "utf-16"),
    "cp1252": (CLEAN.encode("cp1252"), "--encoding", "cp1252"),
    "PostgreSQL's times": (CLEAN.replace("T1", " 1").replace("Z,", "+00,"),),
    "epoch": (CLEAN.replace("2024-01-02T10:00:00Z", "1704189600000"),),
    "another heading": (CLEAN.replace("event_time", "When"), "--column", "event_time=When"),
    "a German spreadsheet": (SEMICOLONS, *GERMAN),
    "JSON Lines": ("\ufeff" + "\r\n\r\n".join(LINES),),
    "JSON array": (json.dumps(ORDERS, default=str, indent=2),),
    "JSON in a row": ("\n".join(json.dumps(o, default=str, indent=1) for o in ORDERS),),
    "long JSON number": (
        f"[{','.join(LINES)}]".replace('"0.1234567890123456789"', "0.1234567890123456789"),
    ),
}


@pytest.mark.parametrize("way", SAME)
def test_every_way_of_saving_gives_the_same_events(read, way):
    assert read(*SAME[way]).rows == ORDERS


def test_parquet_gives_the_same_events(read, tmp_path):
    ids = [uuid4(), uuid4()]
    frame = pl.DataFrame(ORDERS, schema_overrides={"amount": pl.Decimal(38, 19)})
    frame = frame.with_columns(event_id=pl.Series([id_.bytes for id_ in ids]), other=1)
    outcome = read(gzip.compress(parquet(frame, tmp_path)))
    assert (outcome.rows, outcome.ids) == (ORDERS, ids)
    assert "Ignored columns that are not fields: 'other'" in outcome.said
    nan = frame.with_columns(weight=pl.Series([1.0, float("nan")]))
    assert "row 2: weight: " in read(parquet(nan, tmp_path)).said


REFUSED = {
    "line 5: kind: Input should be": CLEAN + "2024-01-02T10:00:00Z,1,lost,5,,,,,,",
    "line 2: amount: Field required": f"{HEAD}\n{ROW[:-1]}",
    "line 2: has 5 cells under 4 headings": f"{HEAD}\n{ROW},50",
    "line 3: has 2 cells": f"{HEAD}\n{ROW}\n2024-01-02T10:00:00Z,1",
    "line 3: unexpected end of data; close every quote": f'{HEAD}\n{ROW}\n"{ROW}\n{ROW}',
    "line 2: amount: '1,234' needs its decimal mark": f'{HEAD}\n{ROW[:-1]}"1,234"',
    "line 2: amount: '1.234' needs its decimal mark": f"{HEAD}\n{ROW[:-1]}1.234".replace(",", ";"),
    "has both decimal points and decimal commas": f'{HEAD}\n{ROW}.25\n{ROW[:-1]}"0,5"',
    "line 2: amount: '1,2,3' is not a number": f'{HEAD}\n{ROW[:-1]}"1,2,3"',
    "line 2: event_time: '2024/13/01' is not a date": f"{HEAD}\n2024/13/01,1,paid,5",
    "line 2: quantity: '1.000' needs its decimal mark": f"{HEAD},quantity\n{ROW},1.000",
    "line 2: order_id: '1.23E+11' looks like": f"{HEAD}\n{ROW}".replace(",1,", ",1.23E+11,"),
    "line 2: order_id: '1.0' looks like": f"{HEAD}\n{ROW}".replace(",1,", ",1.0,"),
    "line 2: event_time: '01/02/2024' is not a date": f"{HEAD}\n01/02/2024,1,paid,5",
    "line 2: event_time: '45322.5' is not a date": f"{HEAD}\n45322.5,1,paid,5",
    "line 2: event_time: '202401021000' is not a date": f"{HEAD}\n202401021000,1,paid,5",
    "line 2: event_time: has no time zone": f"{HEAD}\n2024-01-02 10:00,1,paid,5",
    "line 2: event_time: is more than an hour ahead": f"{HEAD}\n2999{ROW[4:]}",
    "line 2: event_time: Field required; name its column": f"when{HEAD[10:]}\n{ROW}",
    "line 3: event_time: Field required": f"{HEAD}\n{ROW}\n,1,paid,5",
    "line 1: event_time: Field required": LINES[0].replace("event_time", "when"),
    "line 2: tags: Input should be": f'{HEAD},tags\n{ROW},"[],""amount"":6"',
    "no column holds amount; the headings are 'event_time'": f"{HEAD}_due\n{ROW}",
    "two columns hold": f"{HEAD},Amount\n{ROW},6",
    "line 3: Invalid JSON": f"{LINES[0]}\n\n{LINES[1][:-1]}",
    "line 3: Expecting ','": f"[\n{LINES[0]}\n{LINES[1]}]",
    "it ends early": f"[{LINES[0]}",
    "line 3: kind: ": f"[\n{LINES[0]},\n{LINES[1].replace('paid', 'lost')}]",
    "is not utf-8 text; name its encoding": CLEAN.encode("cp1252"),
    "damaged or cut short": gzip.compress(CLEAN.encode())[:-9],
    "cannot be read": b"PAR1 and no more",
    "save the sheet as CSV": b"PK\x03\x04",
    "900,000 is the limit": LINES[0].replace("{", '{"other": "%s",' % ("x" * 950_000)),
    "a line has more than": f"{HEAD}\n" + "x" * (7 << 20),
    "more than 20 bad rows": HEAD + "\nx" * 100,
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_file_publishes_nothing_and_names_the_cause(read, message):
    outcome = read(REFUSED[message])
    assert (outcome.failed, outcome.events) == (True, [])
    assert message in outcome.said


def test_flags_settle_what_is_ambiguous(read):
    (row,) = read(f"{HEAD}\n5,1.0,paid,5", "--time-format", "epoch", "--verbatim").rows
    assert (row["event_time"].timestamp(), row["order_id"]) == (5, "1.0")
    assert "does not fit --decimal ," in read(f"{HEAD}\n{ROW}.5", "--decimal", ",").said
    twice = read(f"{HEAD}\n2024-10-27 02:30,1,paid,5", "--zone", "Europe/Paris")
    assert "repeated by a clock change" in twice.said


def test_skip_bad_lists_each_bad_row_and_keeps_the_rest(read):
    outcome = read(f"{HEAD}\n" + f"{ROW}\nx\n" * 30, "--skip-bad")
    assert len(outcome.rows) == outcome.said.count("has 1 cells") == 30
    assert "line 61: " in outcome.said


def test_made_up_ids_belong_to_the_file_and_keep_equal_rows_apart(read):
    text = f"{HEAD}\n{ROW}\n{ROW}\n"
    ids = read(text).ids
    assert ids[0] < ids[1]
    assert ids[0].version == 8
    assert read(gzip.compress(text.replace(",", "\t").replace("\n", "\r\n").encode())).ids == ids
    assert not set(read(text + ROW).ids) & set(ids)


def test_rows_keep_their_own_ids_beside_made_up_ones(read):
    own = uuid4()
    first, second = read(f"{HEAD},event_id\n{ROW},{own}\n{ROW},").ids
    assert (first, second.version) == (own, 8)
    mentions = LINES[0].replace('["a"]', '["event_id"]')
    assert read(mentions).ids == read(mentions).ids != []


def test_nested_ids_and_aliases(read):
    line = '{"meta": {"at": "2024-01-02T10:00:00Z"}, "shopNo": 4}'
    table = 'shop,meta\n4,"{""at"": ""2024-01-02T10:00:00Z""}"'
    for text in (line, table):
        (event,) = read(text, stream="foreign").events
        assert (event.shop, event.meta.uid.version) == (4, 8)
        assert read(text, stream="foreign").events == [event]


def test_a_file_with_no_times_keeps_its_order(read):
    outcome = read("order_id,kind,amount\n1,placed,5\n1,paid,5")
    first, second = outcome.events
    assert first.event_time < second.event_time <= datetime.now(UTC)
    assert "2 rows got the present time" in outcome.said
    assert len(read("order_id,kind,amount,other\n1,paid,5,x", "--stamp").rows) == 1


@pytest.mark.parametrize("kind", ["csv", "jsonl", "json"])
def test_line_numbers_and_ids_carry_on_across_batches(read, monkeypatch, kind):
    for module in ("reading", "jsons"):
        monkeypatch.setattr(f"inorder.producers.files.{module}.BATCH_CHARS", 500)
    monkeypatch.setattr("inorder.producers.files.jsons.MAX_ROW_CHARS", 400)
    rows = [ROW if kind == "csv" else LINES[1]] * 60
    rows[50] = rows[50].replace("paid", "lost")
    text = {
        "csv": "\r\n".join([HEAD, *rows]),
        "jsonl": "\r\n".join(["", *rows]),
        "json": "[\r\n" + ",\r\n".join(rows) + "]",
    }
    outcome = read(text[kind], "--skip-bad")
    assert len(set(outcome.ids)) == 59
    assert "line 52: kind" in outcome.said


def notes(outcome):
    return [row["note"] for row in outcome.rows]


@pytest.mark.parametrize("seed", range(12))
def test_any_text_survives_each_dialect(read, monkeypatch, seed):
    """The writers here follow each program's rules, and share nothing with the reader."""
    rng, dialect = random.Random(seed), ["csv", "spark-csv", "copy-text"][seed % 3]
    separator = "\t" if dialect == "copy-text" else ",;\t|"[seed % 4]
    parts = ['"', '""', separator, "\n", "\r\n", "\\", "N", "n", "é", "\x0c", "\x85", " "]
    texts = [None, "", *("x" + "".join(rng.choices(parts, k=n % 7)) for n in range(80))]

    def written(text):
        if dialect == "copy-text":
            escapes = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r", "\x0c": "\\f"}
            return "\\N" if text is None else "".join(escapes.get(c, c) for c in text)
        if text is None or (text and not set(text) & {'"', separator, "\n"}):
            return text or ""
        escapes = {'"': '""'} if dialect == "csv" else {'"': '\\"', "\\": "\\\\"}
        return '"' + "".join(escapes.get(c, c) for c in text) + '"'

    lines = [f"{HEAD},note".split(","), *([*ROW.split(","), written(text)] for text in texts)]
    file = "".join(separator.join(line) + "\n" for line in lines)
    monkeypatch.setattr("inorder.producers.files.reading.BATCH_CHARS", 300)
    assert notes(read(file, "--format", dialect)) == texts
    if separator != "\t" or dialect == "copy-text":
        assert notes(read(file)) == texts


def test_backslashes_in_tab_separated_text_are_never_guessed(read):
    def file(note):
        return f"{HEAD},note\n{ROW},{note}".replace(",", "\t")

    assert "pass --format copy-text" in read(file(r"C:\new")).said
    assert notes(read(file(r"C:\new"), "--format", "csv")) == [r"C:\new"]
    assert notes(read(file(r"C:\new"), "--format", "copy-text")) == ["C:\new"]
    assert notes(read(file(r"C:\Users\new"))) == [r"C:\Users\new"]


def test_quotes_around_nothing_are_empty_text_only_in_a_text_field(read):
    head = f"{HEAD},note,quantity,event_id"
    quoted, bare = read(f'{head}\n{ROW},"","",""\n"","","",""'), read(f"{head}\n{ROW},,,")
    assert [(row["note"], row["quantity"]) for row in quoted.rows] == [("", 1)]
    assert (notes(bare), bare.ids) == ([None], quoted.ids)
    assert notes(read(f'{HEAD},note\n{ROW},""', "--null", "")) == [None]


def test_postgresql_arrays_fill_lists(read):
    outcome = read(f'{HEAD},tags\n{ROW},"{{a,""b c""}}"\n{ROW},{{}}')
    assert [row["tags"] for row in outcome.rows] == [["a", "b c"], []]


@pytest.mark.parametrize(
    ("cells", "amounts"),
    [
        (["1,219.90", "1,234", "1.234"], ["1219.90", "1234", "1.234"]),
        (["1.234", "1.219,90", "1,234"], ["1234", "1219.90", "1.234"]),
        (["0,5", "-1 200", "7"], ["0.5", "-1200", "7"]),
        (["12,34,567", "1'000.5"], ["1234567", "1000.5"]),
    ],
)
@pytest.mark.parametrize("separator", ",;")
def test_a_column_shows_its_own_decimal_mark(read, cells, amounts, separator):
    rows = [f'{ROW[:-1].replace(",", separator)}"{cell}"' for cell in cells]
    outcome = read("\n".join([HEAD.replace(",", separator), *rows]))
    assert [str(row["amount"]) for row in outcome.rows] == amounts


def test_a_number_with_both_marks_settles_the_other_columns(read):
    (row,) = read(f'quantity,weight,{HEAD}\n1.200,1.500,{ROW[:-1]}"1.219,90"').rows
    assert (row["quantity"], row["weight"], row["amount"]) == (1200, 1500, Decimal("1219.90"))


@pytest.mark.parametrize(
    ("written", "utc"),
    [
        ("2026/03/14 10:15", "09:15"),
        ("2026.3.14 10:15:30 UTC", "10:15:30"),
        ("14 Mar 2026 10:15 PM", "21:15"),
        ("March 14, 2026 9:15 +0200", "07:15"),
        ("14-Mar-2026", "00:00+01:00"),
    ],
)
def test_dates_that_read_in_one_way_need_no_format(read, written, utc):
    time = datetime.fromisoformat(f"2026-03-14T{utc}" + "Z" * ("+" not in utc))
    table = f'{HEAD},due\n"{written}",1,paid,5,14 Mar 2026'
    record = json.dumps(json.loads(LINES[1]) | {"event_time": written, "due": "2026/03/14"})
    for file in (table, record):
        (row,) = read(file, "--zone", "Europe/Paris").rows
        assert (row["event_time"], row["due"]) == (time, date(2026, 3, 14))


def test_times_in_json_are_read_as_in_tables(read):
    (row,) = read(LINES[1].replace('"due": null', '"due": "14 Mar 2026"')).rows
    assert row == ORDERS[1] | {"due": date(2026, 3, 14)}
    line = '{"meta": {"at": "02.01.2024"}, "shopNo": 4}'
    (event,) = read(line, "--time-format", "%d.%m.%Y", "--zone", "UTC", stream="foreign").events
    assert event.meta.at == datetime(2024, 1, 2, tzinfo=UTC)


def test_spark_timestamps_are_instants_of_any_year(read, tmp_path):
    file = Path(__file__).with_name("int96.parquet").read_bytes()
    rows = read(file, stream="contracts").rows
    assert {row["event_time"] for row in rows} == {datetime(2026, 6, 1, 10, tzinfo=UTC)}
    assert [row["valid_to"].isoformat() for row in rows] == [
        "9999-12-31T00:00:00+00:00",
        "0001-01-01T00:00:00+00:00",
    ]
    local = pl.DataFrame(rows).with_columns(
        valid_to=pl.lit(datetime(2026, 6, 1), pl.Datetime("ns"))
    )
    assert read(parquet(local, tmp_path), stream="contracts").rows[0]["valid_to"].tzinfo is None


DUMPS = {
    "kcat -J": lambda line: json.dumps(
        {"topic": "t", "partition": 0, "offset": 1, "key": "a", "payload": line}
    ),
    "kcat -K": lambda line: f'{{"id":1}}:{line or "null"}',
    "console consumer": lambda line: line or "null",
    "with keys and times": lambda line: f"CreateTime:1780308000000\ta\t{line or 'null'}",
    "Avro's JSON": lambda line: (line or "null").replace(": 1200", ': {"long": 1200}'),
}


@pytest.mark.parametrize("tool", DUMPS)
def test_a_dump_of_a_topic_gives_its_values(read, tool):
    lines = [DUMPS[tool](line) for line in (LINES[0], None, LINES[1])]
    outcome = read("\n".join(lines))
    assert outcome.rows == ORDERS
    assert "Skipped 1 record with no value" in outcome.said
    cut_off = lines[2][: lines[2].index("null") + 4]
    assert "line 4: " in read("\n".join([*lines, cut_off])).said


def test_a_dump_is_refused_where_its_timestamps_would_be_lost(read):
    outcome = read('CreateTime:1780308000000\t{"event_id": "k1"}', stream="pings")
    assert outcome.failed
    assert "only the values of a dump are read" in outcome.said


def test_events_side_by_side_are_not_a_key_and_a_value(read):
    assert read(" ".join(LINES), "--format", "json").rows == ORDERS
    assert read(" ".join(LINES)).failed


@pytest.mark.parametrize(
    "flag",
    [
        "--decimal=,",
        "--null=-",
        "--verbatim",
        "--zone=UTC",
        "--time-format=%Y",
        "--stamp",
        "--overlap=skip",
    ],
)
def test_no_flag_is_ignored_in_silence(read, tmp_path, flag):
    table = f"{HEAD},event_id\n{ROW},{uuid4()}"
    frame = pl.read_csv(table.encode())
    for file in (table, frame.write_ndjson(), parquet(frame, tmp_path)):
        assert flag.partition("=")[0] in read(file, flag).said
    assert "--column cannot apply" in read(LINES[0], "--column", "kind=type").said
    assert "--encoding cannot apply" in read(parquet(frame, tmp_path), "--encoding=cp1252").said


def test_a_file_keeps_the_ids_that_the_released_version_gave_it(read):
    text = CLEAN.replace("T11:30:00Z", " 11:30:00 UTC").replace(",,,,,,", ',,,,,"",')
    assert [str(id_) for id_ in read(text).ids] == [
        "3e455d6e-4e15-88e2-afc5-bb0000000000",
        "3e455d6e-4e15-88e2-afc5-bb0000000001",
    ]


@pytest.mark.real_kafka
def test_a_file_published_twice_counts_once(pipeline):
    calls = "friend,caller_id\n" + "ステンノ,1\n" * 3 + "メデューサ,2\n"
    (pipeline.folder / "calls.csv").write_text(calls, encoding="utf-8")
    first = pipeline.cli("publish", "friend-calls", "calls.csv")
    again = pipeline.cli("publish", "friend-calls", "-", input=calls)
    assert first.stdout == again.stdout == "Published 4 events to friend-calls.\n"
    assert (
        sorted(r.key() for r in stored(pipeline.settings, "friend-calls"))
        == [b"1"] * 6 + [b"2"] * 2
    )
    pipeline.drain()
    counts = pipeline.query("SELECT friend, calls FROM friend_call_counts")
    assert {row["friend"]: row["calls"] for row in counts} == {"ステンノ": 3, "メデューサ": 1}
    assert pipeline.value("SELECT count(*) FROM dead_letters") == 0


@pytest.mark.real_kafka
@pytest.mark.parametrize("applied", [False, True])
def test_overlapping_exports_are_neither_doubled_nor_merged_in_silence(
    make_pipeline, declaration, applied
):
    pipeline = make_pipeline(streams=declaration).migrate()

    def send(rows, *flags, head=f"{HEAD},tags", **variables):
        (file := pipeline.folder / "export.csv").write_text("\n".join([head, *rows]))
        variables = pipeline.settings.variables() | variables
        result = CliRunner().invoke(publish, ["orders", str(file), *flags], env=variables)
        return result.output + str(result.exception or "")

    def row(order, amount, day=2):
        return f'2024-01-0{day}T10:00:00Z,{order},paid,{amount},"[""a"",""b""]"'

    untimed = "order_id,kind,amount"
    first = [row(1, "5.50"), row(1, "5.50"), row(2, 7)]
    assert "Published 3 events" in send(first)
    assert "Published 1 event " in send(["3,paid,1"], head=untimed)
    if applied:
        pipeline.drain()
    assert "Published 3 events" in send(first)
    assert "Published 1 event " in send([row(1, "5.50", day=3)])

    longer = [*[row(1, "5.5")] * 3, row(2, 8), row(4, 9)]
    refusal = "an earlier file has 2 of them, and 1 with the same key and time but other values"
    assert refusal in send(longer)
    assert refusal in send(longer, INORDER_DATABASE="")
    said = send(longer, "--overlap", "skip")
    assert "Published 3 events" in said
    assert "Published 3 events" in send(longer, "--overlap", "skip")
    assert "has 1 of them" in send([row(4, 9)])
    assert "Published 1 event " in send([row(4, 9)], "--overlap", "new")
    assert "has 1 of them" in send(["3,paid,1", "5,paid,2"], head=untimed)
    assert "Published 1 event " in send(["3,paid,1", "5,paid,2"], "--overlap=skip", head=untimed)

    pipeline.drain()
    stored = pipeline.query("SELECT event_id::text, order_id, amount FROM orders_history")
    assert [(e["order_id"], e["amount"]) for e in stored if e["event_id"] in said] == [("2", 7)]
    amounts = [1, 2, 5.5, 5.5, 5.5, 5.5, 7, 8, 9, 9]
    assert sorted(event["amount"] for event in stored) == amounts
