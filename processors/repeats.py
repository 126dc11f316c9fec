"""Drops recent exact repeats, which spares the sink its slower path. The sink catches the rest."""

from collections.abc import Sequence

MAX_BYTES = 16 << 20
_OVERHEAD = 64  # what Python spends on keeping one record


class RecentRecords:
    """Remembers between one and two times `limit` bytes of the newest records."""

    def __init__(self, limit: int = MAX_BYTES) -> None:
        self._limit = limit
        self._young: set[bytes] = set()
        self._old: set[bytes] = set()
        self._size = 0

    def admit(self, values: Sequence[bytes]) -> list[bool]:
        """For each value, whether it is the first of its kind."""
        if self._size > self._limit:
            self._old, self._young, self._size = self._young, set(), 0
        self._size += sum(map(len, values)) + _OVERHEAD * len(values)
        old, young, remember = self._old, self._young, self._young.add
        return [not (v in young or v in old or remember(v)) for v in values]
