"""A histogram of how far behind the newest event of its partition each event arrives."""

from collections.abc import Sequence
from datetime import timedelta
from itertools import zip_longest

import numpy as np

from inorder.schemas.frames import Numbers

STEPS_PER_DOUBLING = 8
LAST_BUCKET = 1 + 32 * STEPS_PER_DOUBLING  # 50 days, and all beyond


def histogram(behind_us: Numbers) -> list[int]:
    """Counts by bucket. Bucket 0 holds the events that were not behind at all."""
    late = behind_us[behind_us > 0]
    steps = np.ceil(np.log2(late / 1000) * STEPS_PER_DOUBLING).astype(np.int64)
    counts = np.bincount((steps + 1).clip(1, LAST_BUCKET))
    return [len(behind_us) - len(late), *counts[1:].tolist()]


def bucket_end(bucket: int) -> timedelta:
    """The furthest behind that an event of this bucket was."""
    return timedelta(milliseconds=2 ** ((bucket - 1) / STEPS_PER_DOUBLING) if bucket else 0)


def added(*histograms: Sequence[int]) -> list[int]:
    return [sum(counts) for counts in zip_longest(*histograms, fillvalue=0)]
