"""The cookbook's own code, on shuffled and repeated events, against plain SQL."""

import json
import random
import re
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

from inorder.sinks.changes import follow
from tests.queries.feeding import declared_in, send_shuffled
from tests.support.direct import NOW

PAGE = Path(__file__).parents[2] / "docs" / "cookbook.md"
ORACLES = Path(__file__).with_name("cookbook.sql")
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
THROUGH = NOW - 20 * DAY
"""Timeouts happen up to here. Only usage is later."""


def make_events(rng):
    events = {}

    def add(stream, at, **fields):
        """No two events share an instant, so the oracles can sort by time alone."""
        own = events.setdefault(stream, [])
        at += timedelta(microseconds=sum(map(len, events.values())))
        own.append({"event_id": UUID(int=rng.getrandbits(128)), "event_time": at, **fields})

    def money(low, high):
        return Decimal(rng.randrange(low * 100, high * 100)) / 100

    for number in range(80):
        made = THROUGH - (5 * MINUTE if number < 3 else rng.randrange(3, 60) * DAY)
        booking = {
            "booking_id": number,
            "hotel": rng.choice(["Ritz", "Ibis"]),
            "country": rng.choice(["FR", "DE", "JP", "BR"]),
            "check_in": (made + rng.randrange(20) * DAY).date(),
            "nights": rng.randrange(1, 5),
        }
        add("bookings", made, kind="held", **booking)
        for kind, chance, minutes in ("paid", 0.7, 22), ("cancelled", 0.4, 60):
            if number >= 3 and rng.random() < chance:
                add("bookings", made + rng.randrange(-1, minutes) * MINUTE, kind=kind, **booking)
    for number in range(60):
        placed = THROUGH - rng.randrange(2, 30 if number % 6 == 0 else 2400) * HOUR
        items = [
            {"category": rng.choice("abc"), "qty": rng.randrange(1, 4), "price": money(1, 50)}
            for _ in range(rng.randrange(4))
        ]
        if rng.random() < 0.9:
            add("orders", placed, order_id=number, region=rng.choice("NS"), items=items)
        for kind in rng.sample(["charge", "charge", "refund"], rng.randrange(4)):
            paid = placed + rng.randrange(60) * MINUTE
            add("payments", paid, order_ref=number, kind=kind, amount=money(1, 99))
        if rng.random() < 0.5:
            shipped = min(placed + rng.randrange(90) * HOUR, THROUGH - HOUR)
            add("shipments", shipped, order_id=number)
    for number in range(70):
        used = NOW - rng.randrange(48, 1200) * HOUR
        reading = {"tenant": rng.choice("tu"), "reading_id": number, "used_at": used}
        for version in range(rng.randrange(1, 4)):
            values = {"user": rng.choice("abcdefghijklmnop"), "units": rng.randrange(999)}
            add("usage", used + version * HOUR, **reading, **values)
    for _ in range(80):
        at = THROUGH - rng.randrange(1, 999) * HOUR
        add("movements", at, tenant=rng.choice("tuv"), amount=money(-60, 50))
        edit = {"user_id": rng.randrange(9), "email": f"{rng.random()}@example.com"}
        add("profile_edits", at, version=len(events["movements"]), **edit)
    pages = [*["/product", "/cart", "/thanks"] * 4, *(f"/{letter}" for letter in "abcdefghijk")]
    for _ in range(300):  # by the real clock, and none near the edge of the last hour
        ago = rng.choice([rng.randrange(30), rng.randrange(90, 3000)]) * MINUTE
        click = {"user_id": rng.randrange(20), "page": rng.choice(pages)}
        now = datetime.now(UTC).replace(microsecond=0)
        add("clicks", now - ago, load_ms=rng.randrange(2000), **click)
    return events


def rounded(rows):
    """PostgreSQL chooses how many digits a quotient has."""
    return Counter(tuple(round(v, 9) if isinstance(v, Decimal) else v for v in row) for row in rows)


def test_every_recipe_equals_plain_sql(make_direct, tmp_path, monkeypatch):
    code = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)
    (tmp_path / "cookbook.py").write_text("\n".join(code))
    direct, rng = make_direct(*declared_in(tmp_path / "cookbook.py", monkeypatch)), random.Random(1)
    events = make_events(rng)
    in_time, after_closing = events["usage"][::2], events["usage"][1::2]
    delayed = [events["shipments"][::3], events["bookings"][::3]]
    first = {
        name: [event for event in own if not any(event in some for some in delayed)]
        for name, own in events.items()
    }
    send_shuffled(direct, rng, first | {"usage": in_time, "clicks": []})
    direct.tick(THROUGH)
    direct.now += 10 * DAY // timedelta(microseconds=1)
    rest = {"shipments": delayed[0], "bookings": delayed[1], "usage": after_closing + in_time[:9]}
    send_shuffled(direct, rng, rest, batches=2)
    direct.now = max(direct.now, time.time_ns() // 1000)
    send_shuffled(direct, rng, {"clicks": events["clicks"]})
    direct.tick(THROUGH)

    events["usage"] = [
        e | {"received_at": NOW + 10 * DAY * (e in after_closing)} for e in events["usage"]
    ]
    setup, *oracles = re.split(r"^-- table: (\w+)\n", ORACLES.read_text(), flags=re.MULTILINE)
    assert set(oracles[::2]) == set(direct.streams.tables)
    with direct.connect() as connection:
        given = [json.dumps(events, default=str), THROUGH]
        connection.execute("CREATE TEMP TABLE given (events jsonb, through timestamptz)")
        connection.execute("INSERT INTO given VALUES (%s, %s)", given)
        connection.execute(setup)
        for name, oracle in zip(oracles[::2], oracles[1::2], strict=True):
            found = connection.execute(oracle)
            columns = ", ".join(f'"{column.name}"' for column in found.description)
            expected = rounded(found)
            assert len(expected) > 1, name
            assert rounded(connection.execute(f"SELECT {columns} FROM {name}")) == expected, name
    assert direct.differences() == []
    assert direct.query("SELECT * FROM dead_letters") == []
    statuses = direct.query("SELECT status FROM bookings UNION SELECT stage FROM deliveries")
    assert len(statuses) == 7

    changes = list(follow("deliveries", idle_timeout=0.05, settings=direct.settings))
    told = {int(change.key): change.new and change.new["stage"] for change in changes}
    assert told == {r["order_id"]: r["stage"] for r in direct.query("SELECT * FROM deliveries")}
    assert any(c.repair and c.old and c.old["stage"] == "overdue" for c in changes)
