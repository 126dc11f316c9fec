"""Nexmark's queries give the answers that RisingWave publishes, if that data is at hand."""

import csv
import json
import random
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from tests.queries.feeding import declared_in, send_shuffled

DATA = Path(__file__).parents[3] / "shared" / "data" / "nexmark"

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason=f"{DATA} is absent")

BANDS = {
    "total": "true",
    "rank1": "price < 10000",
    "rank2": "price >= 10000 AND price < 1000000",
    "rank3": "price >= 1000000",
}
COUNTED = {"bids": "*", "bidders": "DISTINCT bidder", "auctions": "DISTINCT auction"}
COUNTS = ", ".join(
    f"count({counted}) FILTER (WHERE {test}) AS {band}_{name}"
    for band, test in BANDS.items()
    for name, counted in COUNTED.items()
)
OPEN = "a JOIN b ON b.auction = a.id AND b.event_time BETWEEN a.event_time AND a.expires"
BIDS = "(SELECT count(*) FROM b WHERE auction = a.id)"
WITHOUT_ANSWERS = {
    "q6": f"""
        SELECT seller, avg(price) OVER (PARTITION BY seller ORDER BY at, id ROWS 10 PRECEDING)
        FROM (SELECT DISTINCT ON (id) id, seller, price, b.event_time AS at FROM {OPEN}
            ORDER BY id, price, b.event_time) AS lowest""",
    "q8": """
        SELECT DISTINCT id, name, date_bin('10 s', event_time, 'epoch') AS starttime FROM p
        WHERE (id, date_bin('10 s', event_time, 'epoch'))
            IN (SELECT seller, date_bin('10 s', event_time, 'epoch') FROM a)""",
    "q9": f"""
        SELECT DISTINCT ON (id) id, seller, bidder, price, b.date_time AS bid_date_time FROM {OPEN}
        ORDER BY id, price DESC, b.event_time, b.event_id""",
    "q16": f"""
        SELECT channel, to_char(event_time, 'YYYY-MM-DD') AS day,
            max(to_char(event_time, 'HH12:MM')) AS minute, {COUNTS}
        FROM b GROUP BY 1, 2""",
    "q20": """
        SELECT auction, bidder, price, item_name, seller, a.extra AS auction_extra
        FROM b JOIN a ON auction = id WHERE category = 10""",
    "q21": """
        SELECT * FROM (SELECT auction, bidder, price, CASE lower(channel)
            WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2'
            WHEN 'baidu' THEN '3' ELSE (regexp_match(url, '(&|^)channel_id=([^&]*)'))[2]
        END AS channel_id FROM b) AS found WHERE channel_id IS NOT NULL""",
    "q102": f"""
        SELECT id AS auction_id, {BIDS} AS bid_count FROM a
        WHERE {BIDS} >= (SELECT count(*) / count(DISTINCT auction) FROM b)""",
    "q104": f"SELECT id AS auction_id FROM a WHERE {BIDS} = 0 OR {BIDS} >= 20",
}
SHAPES = {
    "p": ("person", "id bigint, name text"),
    "a": (
        "auction",
        "id bigint, item_name text, expires timestamptz, seller bigint, category bigint",
    ),
    "b": ("bid", "auction bigint, bidder bigint, price bigint, channel text, url text"),
}
COMMON = "event_id bigint, event_time timestamptz, date_time timestamptz, extra text"


def comparable(value):
    return round(Decimal(value), 6) if isinstance(value, int | float | Decimal) else value


def parsed(cell, like):
    """A published cell, as a value of the same sort as the column's."""
    if not cell:
        return None
    if isinstance(like, datetime):
        time = datetime.fromisoformat(cell)
        return time if time.tzinfo else time.replace(tzinfo=UTC)
    return cell if isinstance(like, str) else comparable(Decimal(cell))


def test_published_answers_from_shuffled_and_repeated_events(make_direct, monkeypatch):
    direct = make_direct(*declared_in(DATA / "streams.py", monkeypatch))
    events = {
        name: list(map(json.loads, (DATA / f"{name}.jsonl").read_text().splitlines()))
        for name in direct.streams
    }
    send_shuffled(direct, random.Random(1), events, batches=4)
    answers = {file.stem: file for file in (DATA / "expected").glob("*.csv")}
    queries = {name for name in direct.streams.tables if name[0] == "q" and name[1:].isdigit()}
    assert queries == answers.keys() | WITHOUT_ANSWERS.keys()

    with direct.connect() as connection:

        def rows(query):
            return [tuple(map(comparable, row)) for row in connection.execute(query)]

        def stored(name, columns):
            return rows(f"""SELECT "{'", "'.join(columns)}" FROM {name}""")

        for name, file in answers.items():
            header, *lines = csv.reader(file.read_text().splitlines())
            have = stored(name, header)
            assert len(have) == len(lines), name
            likes = [next((v for v in c if v is not None), "") for c in zip(*have, strict=True)]
            want = Counter(tuple(map(parsed, line, likes)) for line in lines)
            assert Counter(have) == want, name
        for short, (name, shape) in SHAPES.items():
            connection.execute(f"CREATE TEMP TABLE {short} ({COMMON}, {shape})")
            connection.execute(
                f"INSERT INTO {short} SELECT * FROM json_populate_recordset(NULL::{short}, %s)",
                [json.dumps(events[name])],
            )
        for name, oracle in WITHOUT_ANSWERS.items():
            columns = [column.name for column in connection.execute(oracle).description]
            assert rows(oracle), name
            assert Counter(stored(name, columns)) == Counter(rows(oracle)), name
    assert direct.query("SELECT * FROM anomalies") == []
    assert direct.differences() == []
