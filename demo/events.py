"""The demo's events, in the order in which they arrive. Every run makes the same ones."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid5

Fields = dict[str, Any]
Sent = tuple[str, Fields]
"""A stream's name and an event."""

MIDNIGHT = datetime(2025, 1, 1, tzinfo=UTC)
EVENTS_PER_SECOND = 200
FRIENDS = [f"friend-{number}" for number in range(1, 201)]

# Reservation, user, action, and the minute at which it happened.
BOOKINGS = [
    ("1", "Shiro", "cancel", 2),
    ("1", "Shiro", "register", 1),
    ("2", "Emiya", "register", 2),
    ("3", "Emiya", "cancel", 3),
    ("4", "Bob", "register", 5),
]
CALLS = {"ステンノ": 3, "エウリュアレ": 5, "メデューサ": 1}
USER, FRIEND_COUNT, SERVANT_COUNT = "koduki", 30, 90

_POPULARITY = list(accumulate(1 / rank for rank in range(1, len(FRIENDS) + 1)))


def worked_examples() -> list[Sent]:
    story: list[tuple[str, int, Fields]] = [
        ("reservations", minute, {"reservation_id": booking, "user_id": user, "action": action})
        for booking, user, action, minute in BOOKINGS
    ]
    for friend, calls in CALLS.items():
        story += [("friend-calls", 1, {"friend": friend, "caller_id": "Shiro"})] * calls
    kinds = ["named"] + ["friend_added"] * FRIEND_COUNT + ["servant_acquired"] * SERVANT_COUNT
    story += [("user-activity", 1, {"user_id": "1", "kind": kind, "name": USER}) for kind in kinds]
    return [
        (
            stream,
            _event(uuid5(NAMESPACE_URL, f"demo/{n}"), MIDNIGHT + timedelta(minutes=at), fields),
        )
        for n, (stream, at, fields) in enumerate(story)
    ]


def storm(
    count: int, start: datetime = MIDNIGHT + timedelta(hours=1), seed: int = 0
) -> list[tuple[float, Sent]]:
    """`count` records, each with the seconds after `start` at which it arrives.

    A tenth come 1 to 5 seconds late, one in a hundred up to 5 minutes late, and one in a hundred
    is a retry.
    """
    rng, arrivals = random.Random(seed), []
    for second, stream, fields in _happenings(rng, seed):
        event_id = UUID(int=rng.getrandbits(128), version=4)
        sent = stream, _event(event_id, start + timedelta(seconds=second), fields)
        luck = rng.random()
        delay = rng.uniform(0, 300) if luck < 0.01 else rng.uniform(1, 5) if luck < 0.11 else 0
        arrivals.append((second + delay, sent))
        if rng.random() < 0.01:
            arrivals.append((second + delay + rng.uniform(0, 5), sent))
        if len(arrivals) >= count:
            break
    return sorted(arrivals[:count], key=lambda arrival: arrival[0])


def _happenings(rng: random.Random, seed: int) -> Iterator[tuple[float, str, Fields]]:
    second, number = 0.0, 0
    while True:
        second, number = second + rng.expovariate(EVENTS_PER_SECOND / 3.3), number + 1
        user, booking = f"user-{rng.randrange(5000)}", f"r{seed}-{number}"
        at = second
        for action in ["register", "cancel", "register"][: rng.choice([1, 1, 2, 2, 3])]:
            yield at, "reservations", {"reservation_id": booking, "user_id": user, "action": action}
            at += rng.uniform(0.2, 4)  # people change their minds quickly here
        for friend in rng.choices(FRIENDS, cum_weights=_POPULARITY, k=rng.choice([1, 2])):
            yield second, "friend-calls", {"friend": friend, "caller_id": user}


def _event(event_id: UUID, time: datetime, fields: Fields) -> Fields:
    return {"event_id": str(event_id), "event_time": time, **fields}
