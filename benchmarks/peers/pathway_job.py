"""The bundled job in Pathway."""

import os
from datetime import timedelta
from typing import Any

import pathway as pw

MINUTE = timedelta(minutes=1)
GRACE_SECONDS = os.environ["GRACE_SECONDS"]
POSTGRES = dict(pair.split("=", 1) for pair in os.environ["DATABASE"].split())


def distinct_events(stream: str, **fields: Any) -> Any:
    records = pw.io.kafka.read(
        {
            "bootstrap.servers": os.environ["KAFKA"],
            "group.id": f"{os.environ['NAME']}.{stream}",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": "false",
            "fetch.queue.backoff.ms": "10",
            "enable.metrics.push": "false",
        },
        topic=f"{os.environ['NAMESPACE']}.{stream}",
        format="json",
        schema=pw.schema_builder(
            {
                "event_id": pw.column_definition(dtype=str),
                "event_time": pw.column_definition(dtype=str),
                **fields,
            }
        ),
        autocommit_duration_ms=1000,
        max_backlog_size=100_000,
        name=stream,
    )
    events = records.groupby(*records).reduce(*records)
    return events.with_columns(
        event_time=events.event_time.dt.strptime("%+", contains_timezone=True)
    )


def write(table: Any, name: str, *key: str) -> None:
    pw.io.postgres.write(
        table,
        POSTGRES,
        name,
        schema_name=os.environ["NAME"],
        output_table_type="snapshot",
        primary_key=[table[column] for column in key],
    )


def minutes(events: Any, by: str) -> Any:
    """Counts by group and minute. A cutoff needs `windowby`; without one `groupby` is faster."""
    if GRACE_SECONDS:
        return events.windowby(
            events.event_time,
            window=pw.temporal.tumbling(MINUTE),
            instance=events[by],
            behavior=pw.temporal.common_behavior(cutoff=timedelta(seconds=int(GRACE_SECONDS))),
        ).reduce(group=pw.this._pw_instance, start=pw.this._pw_window_start, n=pw.reducers.count())
    keyed = events.select(group=events[by], start=events.event_time.dt.floor(MINUTE))
    return keyed.groupby(*keyed).reduce(*keyed, n=pw.reducers.count())


def write_windows(counts: Any, name: str, by: str, total: str, size: timedelta) -> None:
    rows = counts.select(
        window_start=counts.start,
        window_end=counts.start + size,
        **{by: counts.group, total: counts.n},
    )
    write(rows, name, by, "window_start")


def reservations() -> None:
    text = pw.column_definition(dtype=str)
    events = distinct_events("reservations", reservation_id=text, user_id=text, action=text)
    write(events, "reservations_history", "event_id")
    newest = pw.make_tuple(events.event_time, events.event_id, events.user_id, events.action)
    latest = events.groupby(events.reservation_id).reduce(
        events.reservation_id, last=pw.reducers.max(newest)
    )
    state = latest.select(
        latest.reservation_id,
        event_time=latest.last[0],
        user_id=latest.last[2],
        status=pw.if_else(latest.last[3] == "register", "registered", "cancelled"),
    )
    write(state, "reservations", "reservation_id")
    write_windows(minutes(events, "action"), "reservation_actions_1m", "action", "events", MINUTE)


def calls() -> None:
    text = pw.column_definition(dtype=str)
    optional = pw.column_definition(dtype=str | None, default_value=None)
    events = distinct_events("friend-calls", friend=text, caller_id=text, reservation_id=optional)
    write(events, "friend_calls_history", "event_id")
    counts = events.groupby(events.friend).reduce(events.friend, calls=pw.reducers.count())
    write(counts, "friend_call_counts", "friend")
    by_minute = minutes(events, "friend")
    write_windows(by_minute, "friend_calls_1m", "friend", "calls", MINUTE)
    # Five-minute windows add up the minutes, which are far fewer than the calls.
    spread = by_minute.with_columns(back=pw.make_tuple(*(n * MINUTE for n in range(5))))
    spread = spread.flatten(spread.back)
    spread = spread.with_columns(start=spread.start - spread.back)
    hopping = spread.groupby(spread.group, spread.start).reduce(
        spread.group, spread.start, n=pw.reducers.sum(spread.n)
    )
    write_windows(hopping, "friend_calls_5m", "friend", "calls", 5 * MINUTE)


if __name__ == "__main__":
    reservations()
    calls()
    pw.run(
        monitoring_level=pw.MonitoringLevel.NONE,
        persistence_config=pw.persistence.Config(
            pw.persistence.Backend.filesystem(os.environ["STATE"]), snapshot_interval_ms=30_000
        ),
    )
