"""Keeps `State`, `Latest` and `Fold` tables by folding each key's events onto its state.

A hidden table holds each key's state. It outlives the visible row, and its row is the key's lock.
Of two sinks that both take a key for new, one fails on that table's primary key. It then tries
again with care, claiming its keys first, so that the other waits for it.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from inorder.postgres.database import Database
from inorder.postgres.relations import Relation, StoredTable
from inorder.postgres.statements import Parameters, listed, literal, quote, statement
from inorder.postgres.transfer import bound, copy_in, read
from inorder.schemas.columns import Column, Columns, Kind
from inorder.schemas.frames import dtype, names
from inorder.schemas.tables.filters import condition
from inorder.schemas.tables.keyed import KeyedTable
from inorder.sinks.engines import feed
from inorder.sinks.engines.contract import (
    Change,
    Changes,
    Comparison,
    Engine,
    FrameChange,
    Remark,
    Scope,
    Subject,
    Transaction,
)
from inorder.sinks.engines.folding import ABSENT, ANOMALY, CLOCK, COUNT, DUE, THROUGH, Folder
from inorder.sinks.engines.keys import KEYS_AT_ONCE, having, key_texts, next_keys
from inorder.sinks.engines.memory import fold_in_memory
from inorder.sinks.engines.refolding import PINNED, Refolded, Refolder
from inorder.sinks.engines.timeline import TIME

TIMEOUTS_AT_ONCE = 5_000
TICK_S = 0.25

_INSTANT = timedelta(microseconds=1)
_GONE = Column("_gone", Kind.BOOLEAN)
_KEY_TEXT = Column("_key", Kind.TEXT)


class FoldEngine(Engine[KeyedTable]):
    in_memory = staticmethod(fold_in_memory)

    def __init__(self, db: Database, table: KeyedTable, inputs: Mapping[str, Columns]) -> None:
        super().__init__(db, table, inputs)
        self.folder, self.key = Folder(table), list(table.key)
        self.refolder = Refolder(self.folder)
        self.checkpoints = self.refolder.checkpoints
        checkpoints = quote(self.checkpoints.name)
        pinned = f"(SELECT * FROM {checkpoints} WHERE _pinned AND _absent IS NOT TRUE) AS pinned"
        self.visible = StoredTable(
            table.name,
            [*table.key_columns, *table.row],
            primary=table.key,
            required=[pinned, *(quote(s.stream.history) for s in table.sources if table.time)],
            indexes=[*table.indexes, *table.read_by],
            is_stamped=True,
        )
        self.states = StoredTable(
            f"_{table.name}_states",
            [*self.folder.columns, COUNT, *[CLOCK] * table.has_timeouts],
            primary=table.key,
            indexes=[(DUE.name,)] * table.has_timeouts,
            kept=f"{CLOCK.name} IS NOT NULL" * table.has_timeouts,
        )

    def relations(self) -> list[Relation]:
        return [self.checkpoints, self.states, self.visible]

    def apply(self, tx: Transaction, changes: Changes) -> Change | None:
        folder, key = self.folder, self.key
        added = {n: c.added for n, c in changes.items() if isinstance(c, FrameChange)}
        if (lines := folder.timeline.of_events(added)).is_empty():
            return None
        firsts = lines.unique(key, keep="first", maintain_order=True)
        before = self._claim(tx, firsts) if self._may_clash(tx) else self._lock(tx, firsts)
        late = self._overtaken(firsts, before)
        parts = []
        if late.height < firsts.height:
            in_order = having(lines, late[key], wanted=False)
            folded = folder.fold(before, in_order, traces=self.table.feed)
            self._note(tx, folded.checkpoints, folded.anomalies)
            feed.record(tx, self.table, folded.steps, repair=False)
            parts.append(self._with_clocks(folded.states, before))
        if late.height:
            tx.repaired += late.height
            tx.repairs += late.select(folder.timeline.field("event_id")).to_series().to_list()
            parts.append(self._refold(tx, late, before))
        return self._write(tx, before, pl.concat(parts))

    def next_scope(self, tx: Transaction, previous: Scope | None) -> Scope | None:
        own = [(relation.name, self.key) for relation in self.relations()]
        return next_keys(
            tx.db, self.table.key_columns, [*self.table.lookups.items(), *own], previous
        )

    def expected(self, tx: Transaction, scope: Scope, horizon: datetime | None) -> list[Comparison]:
        clocks = self._read(tx, self.states, scope, "") if self.table.has_timeouts else None
        right = self.refolder.refold(tx.db, scope, clocks, only_pinned=True)
        anomalies, parameters = right.joined("anomalies"), Parameters()
        if anomalies is None:
            anomalies = pl.DataFrame(schema={c.name: dtype(c.kind) for c in ANOMALY})
        since = f"event_time >= {literal(horizon or '-infinity')}"
        keys = bound(key_texts(scope).alias("_key").to_frame(), [_KEY_TEXT], parameters)
        return [
            *self._compared(scope, right),
            Comparison(
                "anomalies",
                names(ANOMALY[2:]),
                f"SELECT * FROM {bound(anomalies, ANOMALY, parameters)} WHERE {since}",
                statement("anomalies_of_keys", given=keys, table=literal(self.name), since=since),
                parameters,
            ),
        ]

    def repair(self, tx: Transaction, scope: Scope) -> Change | None:
        before = self._lock(tx, scope)
        always = scope[self.key].with_columns(pl.lit(None, dtype(TIME.kind)).alias(TIME.name))
        return self._write(tx, before, self._refold(tx, always, before))

    def forget(self, tx: Transaction, changes: Changes, subject: Subject) -> Change | None:
        if subject.history not in self.table.lookups:
            return None
        erased = changes[subject.history]
        assert isinstance(erased, FrameChange)
        lines = self.folder.timeline.of_events({subject.history: erased.removed})
        keys, column = lines[self.key], self._copy_of(subject)
        if column:  # a key whose events were all pruned lives on in its checkpoint
            named = {**self._names, "field": quote(column.name), "kind": column.kind}
            found = self._keys_from(tx, statement("checkpoint_keys", **named), subject.values)
            keys = keys.vstack(found)
            tx.db.run("erase_checkpoints", subject.values, **named)
        keys = keys.unique().sort(self.key)
        repairs = [self.repair(tx, some) for some in keys.iter_slices(KEYS_AT_ONCE)]
        feed.erase(tx, self.table, self.folder.timeline, lines, column, subject.values)
        if made := [change for change in repairs if isinstance(change, FrameChange)]:
            return FrameChange(pl.concat(c.added for c in made), pl.concat(c.removed for c in made))
        return None

    def seal(self, tx: Transaction, scope: Scope, horizon: datetime) -> None:
        """Pin each key's state at the horizon. Repairs read no earlier event from then on."""
        self._lock(tx, scope)
        through = pl.lit(horizon - _INSTANT, dtype(Kind.TIME))
        clocks = scope.with_columns(through.alias(CLOCK.name))
        right = self.refolder.refold(tx.db, scope, clocks, only_pinned=True, before=horizon)
        sealed = right.starts.filter(pl.col(THROUGH.name) >= through)[self.key]
        pins = having(right.states, sealed, wanted=False)
        pins = pins.with_columns(through.alias(THROUGH.name), pl.lit(True).alias(PINNED.name))
        self._run(tx, "drop_checkpoints_through", pins, [THROUGH])
        copy_in(tx.db, self.checkpoints.name, pins, self.checkpoints.columns)

    def prune(self, tx: Transaction, horizon: datetime) -> None:
        tx.db.run("drop_absent_pins", horizon, **self._names)
        if self.states in self.relations():
            tx.db.run("drop_absent_states", horizon, states=quote(self.states.name), **self._names)
        tx.db.run("prune_changes", self.name, horizon)

    def tick(self, tx: Transaction, complete_through: datetime | None) -> Change | None:
        if not (self.follows_clock and complete_through):
            return None
        query = statement(
            "due_keys", states=quote(self.states.name), most=str(TIMEOUTS_AT_ONCE), **self._names
        )
        if (keys := self._keys_from(tx, query, complete_through)).is_empty():
            return None
        tx.is_unfinished |= keys.height == TIMEOUTS_AT_ONCE
        before = self._lock(tx, keys).filter(pl.col(DUE.name) < complete_through)
        if before.is_empty():
            return None
        clock = pl.max_horizontal(CLOCK.name, pl.lit(complete_through - _INSTANT, dtype(Kind.TIME)))
        folded = self.folder.time_out(before.with_columns(clock), traces=self.table.feed)
        self._note(tx, None, folded.anomalies)
        feed.record(tx, self.table, folded.steps, repair=False)
        return self._write(tx, before, folded.states)

    def pause(self, tick_s: float) -> float | None:
        return TICK_S if self.follows_clock else None

    @property
    def follows_clock(self) -> bool:
        return self.table.has_timeouts

    def remarks(self, tx: Transaction, most: int) -> list[Remark]:
        if not (expects := self.table.expects):
            return []
        with tx.ordinary_planner():
            lacking = tx.db.run(
                "keys_without_event",
                most,
                table=quote(self.name),
                history=quote(self.table.inputs[0].name),
                expected=condition(expects),
                stored_key=listed(self.table.key_columns, "stored"),
                **self._names,
            ).fetchall()
        ((expected,),) = expects.values()
        examples = [f"{key}: {status}" for _, key, status in lacking]
        total = lacking[0][0] if lacking else 0
        return [Remark(self.name, f"keys never got their {expected}", total, examples)]

    def statuses(self, tx: Transaction, scope: Scope) -> Mapping[str, str]:
        if not self.table.has_status:
            return {}
        steps = self.refolder.refold(tx.db, scope, None, traces=True).joined("steps")
        # A timeout comes under the ID of the event before it.
        return {} if steps is None else dict(steps["_event_id", "_new0"].reverse().iter_rows())

    def _overtaken(self, firsts: pl.DataFrame, before: pl.DataFrame) -> pl.DataFrame:
        """Of the keys' first new events, those that sort before something already folded."""
        if before.is_empty():
            return firsts.clear()
        is_late = self.folder.timeline.sorts_before("_stored")
        if self.table.has_timeouts:
            is_late |= (pl.col(TIME.name) <= pl.col(CLOCK.name)).fill_null(False)
        return firsts.join(before, on=self.key, suffix="_stored").filter(is_late)

    def _refold(self, tx: Transaction, since: pl.DataFrame, before: pl.DataFrame) -> pl.DataFrame:
        """The states of keys whose history has changed from `_time` on, or anywhere if null."""
        self._run(tx, "drop_checkpoints_since", since, [TIME])
        right = self.refolder.refold(tx.db, since, before)
        starts = right.starts.with_columns(_key=key_texts(right.starts[self.key]))
        self._run(tx, "drop_anomalies_since", starts, [_KEY_TEXT, THROUGH], self.name)
        self._note(tx, right.joined("checkpoints"), right.joined("anomalies"))
        states = since[self.key].join(right.states, on=self.key, how="left").sort(self.key)
        states = states.with_columns(pl.col(ABSENT.name).fill_null(True))
        if self.table.feed:
            feed.record(tx, self.table, self.folder.steps(before, states), repair=True)
        return states

    def _note(
        self, tx: Transaction, checkpoints: pl.DataFrame | None, anomalies: pl.DataFrame | None
    ) -> None:
        if checkpoints is not None:
            loose = checkpoints.with_columns(pl.lit(False).alias(PINNED.name))
            columns = [column for column in self.checkpoints.columns if column.name in loose]
            copy_in(tx.db, self.checkpoints.name, loose, columns)
        if anomalies is not None:
            copy_in(tx.db, "anomalies", anomalies, ANOMALY)

    def _with_clocks(self, states: pl.DataFrame, before: pl.DataFrame) -> pl.DataFrame:
        if not self.table.has_timeouts:
            return states
        clocks = before[[*self.key, CLOCK.name]]
        return states.join(clocks, on=self.key, how="left", maintain_order="left")

    def _write(self, tx: Transaction, before: pl.DataFrame, after: pl.DataFrame) -> Change | None:
        """`before` is locked. A state without a `_count` is of a key with nothing left."""
        after = after.with_columns(pl.col(COUNT.name).is_null().alias(_GONE.name))
        known = having(after, before[self.key])
        new = having(after, before[self.key], wanted=False)
        if self._may_clash(tx):
            self._merge(tx, self.states, after, _GONE)
        else:
            copy_in(tx.db, self.states.name, new.filter(~pl.col(_GONE.name)), self.states.columns)
            self._merge(tx, self.states, known, _GONE)
        if tx.optimistic or tx.is_backfill:
            copy_in(tx.db, self.name, self.folder.rows(new), self.visible.columns)
            self._merge(tx, self.visible, known, ABSENT)
        else:
            self._merge(tx, self.visible, after, ABSENT)
        return FrameChange(self.folder.rows(after), self.folder.rows(before))

    def _merge(self, tx: Transaction, into: StoredTable, rows: pl.DataFrame, gone: Column) -> None:
        if rows.height:
            parameters = Parameters()
            given = bound(rows, [*into.columns, gone], parameters)
            tx.db.execute(into.merge(given, f"given.{gone.name}"), *parameters)

    def _may_clash(self, tx: Transaction) -> bool:
        """Whether a careful transaction should expect another to bring the same new keys."""
        source, *others = self.table.sources
        is_partitioned = not others and source.stream.key in names(source.key)
        return not (tx.optimistic or tx.is_backfill or is_partitioned)

    def _claim(self, tx: Transaction, keys: pl.DataFrame) -> pl.DataFrame:
        """As `_lock`, but a new key is locked too, by a blank state that `_write` replaces."""
        parameters = Parameters()
        given = bound(keys[self.key].sort(self.key), self.table.key_columns, parameters)
        tx.db.run(
            "claim_keys", *parameters, states=quote(self.states.name), given=given, **self._names
        )
        return self._read(tx, self.states, keys[self.key], "").drop_nulls(COUNT.name)

    def _lock(self, tx: Transaction, keys: pl.DataFrame) -> pl.DataFrame:
        return self._read(tx, self.states, keys[self.key].sort(self.key), "FOR NO KEY UPDATE")

    def _read(
        self, tx: Transaction, of: StoredTable, keys: pl.DataFrame, lock: str
    ) -> pl.DataFrame:
        parameters = Parameters()
        return read(tx.db, of.columns, self._of_keys(of, keys, parameters, lock), *parameters)

    def _of_keys(
        self, relation: StoredTable, keys: pl.DataFrame, parameters: Parameters, lock: str = ""
    ) -> str:
        given = bound(keys, self.table.key_columns, parameters)
        return statement(
            "rows_of_keys", relation=quote(relation.name), given=given, lock=lock, **self._names
        )

    def _compared(self, scope: Scope, right: Refolded) -> list[Comparison]:
        shown = self._comparison(
            self.visible, self.visible.columns, scope, self.folder.rows(right.states)
        )
        columns = [*self.table.key_columns, *self.folder.carried]
        return [shown, self._comparison(self.states, columns, scope, right.states)]

    def _comparison(
        self, relation: StoredTable, columns: Sequence[Column], scope: Scope, right: pl.DataFrame
    ) -> Comparison:
        parameters = Parameters()
        expected = f"SELECT * FROM {bound(right, columns, parameters)}"
        actual = self._of_keys(relation, scope, parameters)
        return Comparison(relation.name, names(columns), expected, actual, parameters)

    def _copy_of(self, subject: Subject) -> Column | None:
        """The table's column that holds the subject's field, if it has one."""
        (source,) = (s for s in self.table.sources if s.stream.history == subject.history)
        name = dict(zip(names(source.key), self.key, strict=True)).get(subject.column.name)
        if not name and subject.column.name == "status" and self.table.has_status:
            return None
        column = self.columns.get(name or subject.column.name)
        is_copy = column and column.kind is subject.column.kind and column.name != "event_id"
        return column if is_copy else None

    def _keys_from(self, tx: Transaction, query: str, *parameters: Any) -> pl.DataFrame:
        return read(tx.db, self.table.key_columns, query, *parameters)

    def _run(
        self, tx: Transaction, name: str, rows: pl.DataFrame, more: list[Column], *given: Any
    ) -> None:
        if rows.height:
            parameters = Parameters(given)
            keys = bound(rows, [*self.table.key_columns, *more], parameters)
            tx.db.run(name, *parameters, given=keys, **self._names)

    @property
    def _names(self) -> dict[str, str]:
        key = self.table.key_columns
        return {
            "checkpoints": quote(self.checkpoints.name),
            "key": listed(key),
            "given_key": listed(key, "given"),
            "own_key": listed(key, "own"),
        }
