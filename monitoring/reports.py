"""What a worker says of a stream, in the metadata of the offsets that it commits.

That reaches `status` from a processor, which has no database, and from a sink whose database takes
no writes.
"""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from datetime import timedelta
from typing import Any, Self

from inorder.schemas import Settings, Stream
from inorder.schemas.windows import micros

MAX_BYTES = 4_000  # brokers refuse a commit with over 4,096 by default
MAX_PROBLEM = 600  # characters, of up to six bytes each


@dataclass(frozen=True, order=True)
class Reorder:
    window: timedelta
    hop: timedelta
    grace: timedelta

    @classmethod
    def configured(cls, stream: Stream[Any], settings: Settings) -> Self:
        """What a processor with these settings would use."""
        window, grace = stream.reorder_under(settings)
        return cls(window.size, window.hop, grace)

    @property
    def tolerated(self) -> timedelta:
        """An event this far behind the newest is in time wherever in its window it falls."""
        return self.window - self.hop + self.grace

    @property
    def longest_hold(self) -> timedelta:
        """An event further behind than this is always late."""
        return self.window + self.grace


@dataclass(frozen=True)
class Report:
    problems: Sequence[str] = ()
    reorder: Reorder | None = None

    def encode(self) -> str:
        problems = [problem[:MAX_PROBLEM] for problem in self.problems]
        reorder = list(map(micros, astuple(self.reorder))) if self.reorder else None
        while True:
            text = json.dumps({"problems": problems, "reorder_us": reorder}, ensure_ascii=False)
            if len(data := text.encode(errors="replace")) <= MAX_BYTES:
                return data.decode()
            problems.pop()

    @classmethod
    def decode(cls, text: str) -> Self:
        """An empty report, if another program made the commit."""
        try:
            found = json.loads(text)
            durations = [timedelta(microseconds=n) for n in found["reorder_us"] or ()]
            return cls(
                list(map(str, found["problems"])), Reorder(*durations) if durations else None
            )
        except (ValueError, LookupError, TypeError):
            return cls()
