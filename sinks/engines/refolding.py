"""Folds keys again from their checkpoints and their history, in bounded memory."""

from dataclasses import dataclass, field, replace
from datetime import datetime

import polars as pl

from inorder.postgres.database import Database
from inorder.postgres.relations import StoredTable
from inorder.postgres.statements import Parameters, listed, literal, quote, statement
from inorder.postgres.transfer import bound, read, read_chunks
from inorder.schemas.columns import Column, Kind
from inorder.schemas.frames import names
from inorder.sinks.engines.folding import ABSENT, CLOCK, COUNT, DUE, THROUGH, Folded, Folder

PINNED = Column("_pinned", Kind.BOOLEAN)
"""Of a checkpoint: its events are pruned, so it must stay."""


@dataclass
class Refolded:
    starts: pl.DataFrame
    """Each key, with the `_through` of the checkpoint from which it was folded, or null."""
    states: pl.DataFrame
    """Of the keys that have a checkpoint or an event."""
    parts: list[Folded] = field(default_factory=list)

    def joined(self, name: str) -> pl.DataFrame | None:
        """All the `anomalies`, `checkpoints` or `steps`."""
        frames = [frame for part in self.parts if (frame := getattr(part, name)) is not None]
        return pl.concat(frames) if frames else None


class Refolder:
    def __init__(self, folder: Folder) -> None:
        self._folder, self._key = folder, folder.table.key_columns
        self.checkpoints = StoredTable(
            f"_{folder.table.name}_checkpoints",
            [*folder.columns, THROUGH, PINNED],
            indexes=[(*folder.table.key, THROUGH.name)],
            kept=PINNED.name,
        )

    def refold(
        self,
        db: Database,
        keys: pl.DataFrame,
        clocks: pl.DataFrame | None,
        *,
        only_pinned: bool = False,
        before: datetime | None = None,
        traces: bool = False,
    ) -> Refolded:
        """Fold `keys` from their newest checkpoints, then through the timeouts up to `clocks`."""
        folder, key = self._folder, names(self._key)
        found = self._newest(db, keys, only_pinned)
        starts = keys[key].join(found[[*key, THROUGH.name]], on=key, how="left")
        fresh = found.with_columns(
            pl.col(ABSENT.name).fill_null(False), pl.lit(0, pl.Int64).alias(COUNT.name)
        )
        result, parameters = Refolded(starts, fresh[folder.no_states.columns]), Parameters()
        given = bound(starts, [*self._key, THROUGH], parameters)
        query = folder.timeline.query(given, literal(before or "infinity"))
        for lines in read_chunks(db, folder.timeline.columns, query, *parameters):
            folded = folder.fold(result.states, lines, traces=traces)
            result.states = folder.with_all(result.states, folded.states)
            result.parts.append(replace(folded, states=folder.no_states))
        if clocks is not None and folder.table.has_timeouts:
            states = result.states.join(clocks[[*key, CLOCK.name]], on=key, how="left")
            if (due := states.filter(pl.col(DUE.name) <= pl.col(CLOCK.name))).height:
                result.parts.append(folded := folder.time_out(due, traces=traces))
                states = folder.with_all(states, folded.states)
            result.states = states
        return result

    def _newest(self, db: Database, keys: pl.DataFrame, only_pinned: bool) -> pl.DataFrame:
        parameters = Parameters()
        query = statement(
            "newest_checkpoints",
            given=bound(keys, self._key, parameters),
            checkpoints=quote(self.checkpoints.name),
            key=listed(self._key),
            given_key=listed(self._key, "given"),
            condition=PINNED.name if only_pinned else "true",
        )
        return read(db, self.checkpoints.columns, query, *parameters)
