"""The bundled job in stock Faust: an agent call for each event, and its own tables."""

import os
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

import faust
import psycopg

Row = dict[str, Any]

PARTITIONS = int(os.environ["PARTITIONS"])
KEYS = {
    "reservations_history": ["event_id"],
    "friend_calls_history": ["event_id"],
    "reservations": ["reservation_id"],
    "friend_call_counts": ["friend"],
    "friend_calls_1m": ["friend", "window_start"],
    "friend_calls_5m": ["friend", "window_start"],
    "reservation_actions_1m": ["action", "window_start"],
}

app = faust.App(
    os.environ["NAME"],
    broker=f"kafka://{os.environ['KAFKA']}",
    datadir=os.environ["STATE"],
    store="memory://",
    topic_partitions=PARTITIONS,
    topic_disable_leader=True,
    broker_commit_interval=1.0,
    broker_max_poll_records=5000,
    producer_linger=0.05,
    producer_max_batch_size=256 * 1024,
    stream_buffer_maxsize=32_768,
    web_enabled=False,
)
by_action = app.topic(f"{os.environ['NAME']}-by-action", key_type=str, internal=True)
by_friend = app.topic(f"{os.environ['NAME']}-by-friend", key_type=str, internal=True)
seen_reservations, seen_calls, latest = map(app.Table, ["seen-1", "seen-2", "latest"])
call_counts, action_counts = (app.Table(name, default=int) for name in ["calls", "actions"])
pending: dict[str, dict[tuple[Any, ...], Row]] = defaultdict(dict)
connection = psycopg.connect(os.environ["DATABASE"], options=f"-csearch_path={os.environ['NAME']}")


def put(table: str, **row: Any) -> None:
    pending[table][tuple(row[column] for column in KEYS[table])] = row


def flush() -> None:
    for table, rows in pending.items():
        columns = list(next(iter(rows.values())))
        connection.cursor().executemany(
            f"INSERT INTO {table} ({', '.join(columns)})"
            f" VALUES ({', '.join(f'%({column})s' for column in columns)})"
            f" ON CONFLICT ({', '.join(KEYS[table])}) DO UPDATE"
            f" SET {', '.join(f'{column} = excluded.{column}' for column in columns)}",
            rows.values(),
        )
    connection.commit()
    pending.clear()


class FlushBeforeCommit(faust.Sensor):  # type: ignore[misc]
    def on_commit_initiated(self, consumer: object) -> None:
        flush()


def is_new(event: Row, seen: Any, history: str, *fields: str) -> bool:
    if event["event_id"] in seen:
        return False
    seen[event["event_id"]] = True
    put(history, **{name: event.get(name) for name in ("event_id", "event_time", *fields)})
    return True


def count_windows(counts: Any, table: str, minutes: int, time: str, key: str, total: str) -> None:
    """Faust's windowed tables expire by the wall clock, so windows are keys of a plain one."""
    minute = int(datetime.fromisoformat(time).timestamp()) // 60
    for start in range(minute - minutes + 1, minute + 1):
        counts[name := f"{key} {start} {minutes}"] += 1
        put(
            table,
            window_start=datetime.fromtimestamp(start * 60, UTC),
            window_end=datetime.fromtimestamp((start + minutes) * 60, UTC),
            **{KEYS[table][0]: key, total: counts[name]},
        )


async def reservations(stream: Any) -> None:
    fields = ("reservation_id", "user_id", "action")
    async for event in stream:
        if not is_new(event, seen_reservations, "reservations_history", *fields):
            continue
        key, position = event["reservation_id"], [event["event_time"], event["event_id"]]
        if position > latest.get(key, []):
            latest[key] = position
            put(
                "reservations",
                reservation_id=key,
                user_id=event["user_id"],
                status="registered" if event["action"] == "register" else "cancelled",
                event_time=event["event_time"],
            )
        await by_action.send(key=event["action"], value=[event["event_time"]])


async def calls(stream: Any) -> None:
    fields = ("friend", "caller_id", "reservation_id")
    async for event in stream:
        if is_new(event, seen_calls, "friend_calls_history", *fields):
            await by_friend.send(key=event["friend"], value=[event["event_time"]])


async def count_actions(stream: Any) -> None:
    async for action, (time,) in stream.items():
        count_windows(action_counts, "reservation_actions_1m", 1, time, action, "events")


async def count_calls(stream: Any) -> None:
    async for friend, (time,) in stream.items():
        call_counts[friend] += 1
        put("friend_call_counts", friend=friend, calls=call_counts[friend])
        count_windows(call_counts, "friend_calls_1m", 1, time, friend, "calls")
        count_windows(call_counts, "friend_calls_5m", 5, time, friend, "calls")


async def flush_often() -> None:
    flush()


app.timer(0.5)(flush_often)
app.sensors.add(FlushBeforeCommit())
app.agent(app.topic(f"{os.environ['NAMESPACE']}.reservations", key_type=bytes))(reservations)
app.agent(app.topic(f"{os.environ['NAMESPACE']}.friend-calls", key_type=bytes))(calls)
app.agent(by_action)(count_actions)
app.agent(by_friend)(count_calls)

if __name__ == "__main__":
    faust.Worker(
        app, loglevel="warning", quiet=True, redirect_stdouts=False
    ).execute_from_commandline()
