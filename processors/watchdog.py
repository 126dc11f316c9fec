"""A thread beside a worker's loops, which goes on reporting while they stand still."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from polars.exceptions import PanicException

from inorder.broker.topics import MissingTopicError, Topic, Topics, same_topic
from inorder.monitoring.health import EVERY_STREAM, Health, Task
from inorder.schemas import InorderError
from inorder.schemas.errors import UnreachableError

TICK_S = 1
LOOK_S = 3
FAILURES = Exception, PanicException
"""What holds up one stream, and leaves the worker running. A panic in Polars is no `Exception`."""

_ASKING = Task(EVERY_STREAM, "waiting for Kafka")

T = TypeVar("T")
ProblemsOf = Callable[[str], list[str]]


def require_any(streams: Sequence[T], check: Callable[[T], object]) -> None:
    """A worker starts if any of its streams can. Otherwise this raises what the first one did."""
    failures = []
    for stream in streams:
        try:
            check(stream)
        except UnreachableError:
            raise
        except InorderError as error:
            failures.append(error)
        else:
            return
    raise failures[0]


class Watchdog:
    """Logs problems, has them published, and notices topics that are deleted or created anew."""

    def __init__(self, topics: Topics, health: Health, names: Iterable[str]) -> None:
        self.topics, self.health, self._names = topics, health, list(names)
        self._found: dict[str, Topic | None] = {}

    def find(self, name: str) -> Topic:
        self._found[name] = topic = self.topics.find(name)
        return topic

    def check(self, name: str) -> None:
        """Raise if the topic was missing at the last look."""
        if self._found.get(name, True) is None:
            raise MissingTopicError(name)

    def is_replaced(self, topic: Topic) -> bool:
        found = self._found.get(topic.name, topic)
        return found is None or not same_topic(found.id, topic.id)

    @contextmanager
    def running(self, publish: Callable[[ProblemsOf], None]) -> Iterator[None]:
        """`publish` is called at once, and whenever the problems change."""
        done = threading.Event()
        publish(lambda _: [])
        threading.Thread(target=self._run, args=(publish, done), daemon=True).start()
        self.health.started = True
        try:
            yield
        finally:
            done.set()

    def _run(self, publish: Callable[[ProblemsOf], None], done: threading.Event) -> None:
        published: dict[str, list[str]] = {}
        look_at = time.monotonic() + LOOK_S

        def problems_of(stream: str) -> list[str]:
            return [text for text, of in published.items() if stream in of or EVERY_STREAM in of]

        while not done.wait(TICK_S):
            self.health.log_problems()
            if (problems := self.health.problems()) != published:
                published = problems
                publish(problems_of)
            if time.monotonic() >= look_at and not self.topics.in_memory:
                self._look()
                look_at = time.monotonic() + LOOK_S

    def _look(self) -> None:
        try:
            with self.health.attempt(_ASKING):
                self.topics.cluster.forgive()
                self._found |= self.topics.find_all(self._names)
        except InorderError as error:
            self.health.fail(_ASKING, error)
