"""The bundled streams, with each friend's calls of the last 24 hours, by the minute."""

from dataclasses import replace
from datetime import timedelta

from inorder.schemas import Count, Hopping, Totals, bundled

_day = Hopping(timedelta(hours=24), timedelta(minutes=1))
_calls = Totals(by="friend", window=_day, columns={"calls": Count()})

reservations = bundled.reservations
friend_calls = replace(
    bundled.friend_calls, tables={**bundled.friend_calls.tables, "friend_calls_24h": _calls}
)
