"""The bundled job in Quix Streams."""

import os
from datetime import UTC, datetime, timedelta
from typing import Any

from quixstreams import Application
from quixstreams.dataframe.windows import Count
from quixstreams.sinks.community.postgresql import PostgreSQLSink

Row = dict[str, Any]

MINUTE = timedelta(minutes=1)
GRACE = timedelta(seconds=int(os.environ["GRACE_SECONDS"]))
POSTGRES = {"password": ""} | dict(pair.split("=", 1) for pair in os.environ["DATABASE"].split())


def table(name: str, *key: str) -> Any:
    return PostgreSQLSink(
        **POSTGRES,
        table_name=name,
        schema_name=os.environ["NAME"],
        schema_auto_update=False,
        include_metadata=False,
        primary_key_columns=list(key),
        upsert_on_primary_key=True,
    )


def event_ms(event: Row, *_: object) -> int:
    return round(datetime.fromisoformat(event["event_time"]).timestamp() * 1000)


def is_new(event: Row, state: Any) -> bool:
    if state.exists(event["event_id"]):
        return False
    state.set(event["event_id"], True)
    return True


def is_latest(event: Row, state: Any) -> bool:
    position = [event["event_time"], event["event_id"]]
    if position < state.get("latest", []):
        return False
    state.set("latest", position)
    return True


def reservation(event: Row) -> Row:
    status = "registered" if event["action"] == "register" else "cancelled"
    return {"status": status} | {
        name: event[name] for name in ("reservation_id", "user_id", "event_time")
    }


def count_call(call: Row, state: Any) -> Row:
    calls = state.get("calls", 0) + 1
    state.set("calls", calls)
    return {"friend": call["friend"], "calls": calls}


def distinct_events(app: Any, stream: str, history: str, *fields: str) -> Any:
    topic = app.topic(
        f"{os.environ['NAMESPACE']}.{stream}", key_deserializer="str", timestamp_extractor=event_ms
    )
    events = app.dataframe(topic).filter(is_new, stateful=True)
    columns = ("event_id", "event_time", *fields)
    rows = events.apply(lambda event: {name: event.get(name) for name in columns})
    # The sink takes a batch's columns from those that are not null in its first row.
    rows.filter(lambda row: row["reservation_id"] is None).sink(table(history, "event_id"))
    rows.filter(lambda row: row["reservation_id"] is not None).sink(table(history, "event_id"))
    return events


def write_windows(windows: Any, name: str, by: str, total: str) -> None:
    def row(window: Row, key: str, *_: object) -> Row:
        return {
            by: key,
            "window_start": datetime.fromtimestamp(window["start"] / 1000, UTC),
            "window_end": datetime.fromtimestamp(window["end"] / 1000, UTC),
            total: window["count"],
        }

    counts = windows.agg(count=Count()).current()
    counts.apply(row, metadata=True).sink(table(name, by, "window_start"))


def main() -> None:
    app = Application(
        os.environ["KAFKA"],
        consumer_group=os.environ["NAME"],
        auto_offset_reset="earliest",
        commit_interval=1.0,
        state_dir=os.environ["STATE"],
        loglevel="WARNING",
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        producer_extra_config={"linger.ms": 100, "compression.type": "lz4"},
    )
    fields = ("reservation_id", "user_id", "action")
    events = distinct_events(app, "reservations", "reservations_history", *fields)
    latest = events.filter(is_latest, stateful=True)
    latest.apply(reservation).sink(table("reservations", "reservation_id"))
    by_action = events[["action", "event_time"]].group_by("action")
    windows = by_action.tumbling_window(MINUTE, GRACE)
    write_windows(windows, "reservation_actions_1m", "action", "events")

    fields = ("friend", "caller_id", "reservation_id")
    calls = distinct_events(app, "friend-calls", "friend_calls_history", *fields)
    by_friend = calls[["friend", "event_time"]].group_by("friend")
    by_friend.apply(count_call, stateful=True).sink(table("friend_call_counts", "friend"))
    write_windows(by_friend.tumbling_window(MINUTE, GRACE), "friend_calls_1m", "friend", "calls")
    windows = by_friend.hopping_window(5 * MINUTE, MINUTE, GRACE)
    write_windows(windows, "friend_calls_5m", "friend", "calls")
    app.run()


if __name__ == "__main__":
    main()
