"""The reorder window in force. Processors announce theirs in their Kafka client ID."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

from inorder.schemas import Settings, Stream
from inorder.schemas.windows import Window, micros

_CLIENT_ID = re.compile(r"inorder\.window-(\d{1,12})\.hop-(\d{1,12})\.grace-(\d{1,12})")


@dataclass(frozen=True, order=True)
class Reorder:
    window: timedelta
    hop: timedelta
    grace: timedelta

    @classmethod
    def of(cls, window: Window, grace: timedelta) -> Self:
        return cls(window.size, window.hop, grace)

    @classmethod
    def configured(cls, stream: Stream[Any], settings: Settings) -> Self:
        """What a processor with these settings would use."""
        return cls.of(*stream.reorder_under(settings))

    @classmethod
    def announced_by(cls, client_id: str) -> Self | None:
        """None where `INORDER_KAFKA_CLIENT_ID` has replaced the announcement."""
        match = _CLIENT_ID.fullmatch(client_id)
        return cls(*(timedelta(microseconds=int(n)) for n in match.groups())) if match else None

    @property
    def client_id(self) -> str:
        window, hop, grace = map(micros, (self.window, self.hop, self.grace))
        return f"inorder.window-{window}.hop-{hop}.grace-{grace}"

    @property
    def tolerated(self) -> timedelta:
        """An event this far behind the newest is in time wherever in its window it falls."""
        return self.window - self.hop + self.grace

    @property
    def longest_hold(self) -> timedelta:
        """An event further behind than this is always late."""
        return self.window + self.grace
