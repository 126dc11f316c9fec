"""The smallest reorder window that would have ordered a given share of the events."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import ROUND_CEILING, Context
from fractions import Fraction
from itertools import accumulate

from inorder.postgres.database import Database
from inorder.processors.lateness import bucket_end
from inorder.schemas.windows import DAY

SHARES = ("0.99", "0.999")
SMALLEST_WINDOW = timedelta(milliseconds=100)

_TWO_DIGITS = Context(prec=2, rounding=ROUND_CEILING)


@dataclass(frozen=True)
class Advice:
    """Only grace protects every event, so for a given delay the shortest window does best."""

    share: float
    window: timedelta
    grace: timedelta | None
    """None if it would take more than the limit of a day."""


@dataclass(frozen=True)
class Lateness:
    """How far behind the newest of their partition events arrived, as counts by bucket."""

    histogram: Sequence[int]

    @classmethod
    def read(cls, db: Database, stream: str, period: timedelta) -> "Lateness":
        found = dict(db.run("lateness_histogram", stream, period).fetchall())
        return cls([found.get(bucket, 0) for bucket in range(max(found, default=-1) + 1)])

    @property
    def events(self) -> int:
        return sum(self.histogram)

    @property
    def out_of_order(self) -> int:
        return sum(self.histogram[1:])

    def within(self, delay: timedelta) -> int:
        """How many events were surely no further behind than `delay`."""
        return sum(n for bucket, n in enumerate(self.histogram) if bucket_end(bucket) <= delay)

    def advice(self) -> list[Advice]:
        """One for each of `SHARES`, or none without events. A grace errs on the long side."""
        return [self._advice(Fraction(share)) for share in SHARES] if self.events else []

    def _advice(self, share: Fraction) -> Advice:
        behind = bucket_end(bisect_left(list(accumulate(self.histogram)), share * self.events))
        rounded_ms = int(_TWO_DIGITS.create_decimal(-(-behind // timedelta(milliseconds=1))))
        grace = min(timedelta(milliseconds=rounded_ms), DAY) if behind <= DAY else None
        return Advice(float(share), SMALLEST_WINDOW, grace)
