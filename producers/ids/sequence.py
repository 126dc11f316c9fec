"""Small integers from a PostgreSQL sequence, a block at a time."""

import threading

from inorder.producers.database import draw
from inorder.producers.forks import after_fork
from inorder.schemas.errors import InorderError

MAX_BLOCK = 1_000_000
_NEXT_BLOCK = b"SELECT array_agg(nextval('inorder_app.ids')) FROM generate_series(1, %(size)s)"


class SequenceBlocks:
    """Asks the database once for every `block` IDs. What a process leaves unused is a gap."""

    def __init__(self, database: str, *, block: int = 10_000) -> None:
        if not 1 <= block <= MAX_BLOCK:
            raise InorderError(f"block is {block}; use 1 to {MAX_BLOCK:,}.")
        self._database = database
        self._block = block
        self._reset()
        after_fork(self, SequenceBlocks._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._unused: list[int] = []

    def __call__(self) -> int:
        with self._lock:
            if not self._unused:
                (block,) = draw(self._database, _NEXT_BLOCK, {"size": self._block}) or ()
                self._unused = sorted(block, reverse=True)
            return self._unused.pop()
