"""Events of the bundled streams, as the dicts that any client could send."""

import random
import uuid
from datetime import UTC, datetime, timedelta

START = datetime(2024, 3, 1, tzinfo=UTC)
_ids = random.Random(0)


def event(seconds=0, **fields):
    """An event `seconds` after `START`, with a random UUIDv7, so that its ID breaks ties."""
    event_id = uuid.UUID(int=uuid.UUID(int=_ids.getrandbits(128), version=4).int | 7 << 76)
    time = START + timedelta(seconds=seconds)
    return {"event_id": str(event_id), "event_time": time.isoformat(), **fields}


def booking(seconds, reservation_id, action="register", user_id="u"):
    return event(seconds, reservation_id=str(reservation_id), user_id=user_id, action=action)


def call(seconds, friend, caller_id="c"):
    return event(seconds, friend=friend, caller_id=caller_id)


def activity(seconds, user_id, kind, **name):
    return event(seconds, user_id=user_id, kind=kind, **name)


def traffic(seed, count, span=600):
    """`count` events a stream, roughly in order, some very late and some repeated."""
    rng = random.Random(seed)
    kinds = ["named", "friend_added", "friend_removed", "servant_acquired"]

    def disordered(make):
        times = sorted(round(rng.uniform(0, span), 1) for _ in range(count))
        events = [(time, make(time)) for time in times]
        events += rng.sample(events, count // 20)
        delay = lambda: rng.choice([0, 0, 0, rng.uniform(0, 5), rng.uniform(0, span)])  # noqa: E731
        return [sent for _, sent in sorted(events, key=lambda pair: pair[0] + delay())]

    return {
        "reservations": disordered(
            lambda t: booking(
                t,
                rng.randrange(count // 3 + 1),
                rng.choice(["register", "cancel"]),
                f"u{rng.randrange(50)}",
            )
        ),
        "friend_calls": disordered(
            lambda t: call(t, f"f{int(rng.paretovariate(1))}", f"c{rng.randrange(99)}")
        ),
        "user_activity": disordered(
            lambda t: activity(t, f"u{rng.randrange(50)}", rng.choice(kinds), name=f"n{t}")
        ),
    }


KEYS = {"reservations": "reservation_id", "friend_calls": "caller_id", "user_activity": "user_id"}


def publish_traffic(pipeline, sent, **properties):
    for name, events in sent.items():
        pipeline.publish(name.replace("_", "-"), events, key=KEYS[name], **properties)
