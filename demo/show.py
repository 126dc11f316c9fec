"""Publishes the demo's events to a running pipeline and shows what becomes of them."""

import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from itertools import count

import click

from inorder.demo import events
from inorder.demo.check import score
from inorder.demo.events import Sent
from inorder.demo.holds import Hold
from inorder.monitoring.terminal import print_table, progress
from inorder.operations.waiting import backlogs
from inorder.postgres.database import Database
from inorder.producers import Producer
from inorder.schemas import InorderError, Settings
from inorder.schemas.catalog import load_streams

PATIENCE_S = 300


class Demo:
    """`check_workers` raises if one has died, so that the demo does not wait for it."""

    def __init__(self, settings: Settings, check_workers: Callable[[], None]) -> None:
        self._settings, self._check_workers = settings, check_workers
        self._streams = load_streams(settings.streams)

    def run(self, size: int) -> None:
        examples = events.worked_examples()
        hold = Hold() if "seats" in self._streams else None
        self._publish([*examples, *([hold.placed] if hold else [])])
        print_table(
            "Reservation events, as they arrive. Shiro's cancel overtakes the booking.",
            ["arrives", "reservation", "user", "action", "happened"],
            (
                [f"00:{n:02}", *booking, f"00:{at:02}"]
                for n, (*booking, at) in enumerate(events.BOOKINGS, 1)
            ),
        )
        storm = [sent for _, sent in events.storm(size)]
        self._wait("Holding events until their window closes")
        with Database(self._settings) as db:
            self._show_examples(db)
            if hold:
                hold.wait_for_expiry(db, self._check_workers)
                self._publish([hold.payment])
            click.echo(f"Now {size:,} events: 11% late, some by minutes, and 1% sent twice.\n")
            with progress("Publishing", size) as advance:
                for at in range(0, size, 10_000):
                    self._publish(some := storm[at : at + 10_000])
                    advance(len(some))
            self._wait("Applying")
            if hold:
                hold.show(db)
            scores = score(db, examples + storm)
        print_table(
            "Against a batch job over all events, sorted and without repeats",
            ["table", "rows", "wrong in arrival order", "wrong with inorder"],
            ([name, *(f"{number:,}" for number in numbers)] for name, *numbers in scores),
        )
        if wrong := sum(each.wrong_here for each in scores):
            raise InorderError(
                f"{wrong:,} rows are wrong. That is a bug in inorder; please report it."
            )
        naive = sum(each.wrong_as_they_came for each in scores)
        click.echo(f"Every row is right. In arrival order, {naive:,} would have been wrong.")

    def keep_publishing(self) -> None:
        """Send the same kind of disorder in real time, for ever."""
        with Producer(self._settings) as producer:
            for seed in count(1):
                began, size = time.monotonic(), 60 * events.EVENTS_PER_SECOND
                for second, (stream, event) in events.storm(size, datetime.now(UTC), seed):
                    # The stragglers of one minute come in a rush at its end, not minutes later.
                    time.sleep(max(0, began + min(second, 65) - time.monotonic()))
                    producer.send(self._streams[stream], event)
                self._check_workers()

    def _publish(self, sent: Iterable[Sent]) -> None:
        with Producer(self._settings) as producer:
            for stream, event in sent:
                producer.send(self._streams[stream], event)

    def _wait(self, description: str) -> None:
        remaining = backlogs(self._settings, PATIENCE_S)
        left = next(remaining)
        with progress(description, left) as advance:
            for now_left in remaining:
                self._check_workers()
                advance(left - now_left)
                left = now_left

    def _show_examples(self, db: Database) -> None:
        queries = {
            "reservations": (
                "SELECT reservation_id, user_id, status, "
                "to_char(event_time, 'HH24:MI') AS event_time "
                "FROM reservations WHERE reservation_id = ANY($1) ORDER BY 1",
                [booking for booking, *_ in events.BOOKINGS],
            ),
            "friend_call_counts": (
                "SELECT * FROM friend_call_counts WHERE friend = ANY($1) ORDER BY calls DESC",
                list(events.CALLS),
            ),
            "users, friend_counts and servant_counts": (
                "SELECT user_id, name, friends, servants "
                "FROM users JOIN friend_counts USING (user_id) "
                "JOIN servant_counts USING (user_id) WHERE name = ANY($1)",
                [events.USER],
            ),
        }
        with db.transaction():
            for title, (query, keys) in queries.items():
                rows = db.execute(query, keys)
                print_table(title, [column.name for column in rows.description or ()], rows)
