"""Seeded random columns."""

import random

import polars as pl

_FACES = 1 << 16
_DIE = pl.int_range(_FACES, eager=True)
_HEX = pl.Series([f"{face:04x}" for face in range(_FACES)])


class Dice:
    """Draws whole columns; the same seed and calls give the same values."""

    def __init__(self, seed: str) -> None:
        self._seeds = random.Random(seed)

    def uniform(self, count: int) -> pl.Series:
        """Floats from 0 up to, not including, 1."""
        return (self._roll(count) * _FACES + self._roll(count)) / _FACES**2

    def between(self, low: int, high: int, count: int) -> pl.Series:
        """Integers from `low` to `high`, both included."""
        return (self.uniform(count) * (high - low + 1)).cast(pl.Int64) + low

    def zipf(self, ranks: int, count: int) -> pl.Series:
        """Integers below `ranks`, where n is drawn in proportion to 1 / (n + 1)."""
        weights = (1 / pl.int_range(1, ranks + 1, eager=True)).cum_sum()
        targets: pl.Series = self.uniform(count) * weights[-1]
        return weights.search_sorted(targets)

    def uuids(self, count: int, epoch_ms: pl.Series | None) -> pl.Series:
        """UUIDs as text: version 7 for the given times, else version 4."""
        words = [self._roll(count) for _ in range(8)]
        if epoch_ms is not None:
            words[:3] = [epoch_ms // _FACES**power % _FACES for power in (2, 1, 0)]
        words[3] = words[3] % 0x1000 + (0x4000 if epoch_ms is None else 0x7000)
        words[4] = words[4] % 0x4000 + 0x8000
        digits = [pl.lit(_HEX.gather(word)) for word in words]
        return pl.select(pl.format("{}{}-{}-{}-{}-{}{}{}", *digits)).to_series()

    def text(self, length: int, count: int) -> pl.Series:
        """Hex digits, from a pool too large for a batch's compression to find the repeats."""
        pool = pl.Series([self._seeds.randbytes(length).hex()[:length] for _ in range(4096)])
        return pool.gather(self.between(0, len(pool) - 1, count))

    def _roll(self, count: int) -> pl.Series:
        return _DIE.sample(count, with_replacement=True, seed=self._seeds.getrandbits(32))


def flows(dice: Dice, lengths: pl.Series, first: int, count: int) -> pl.DataFrame:
    """Exactly `count` events in flows of the given lengths, 0.1 to 20 s apart within a flow.

    `step` counts a flow's events from 0. They share a `slot`, which no other flow has.
    """
    gap_ms = pl.when(pl.col("step") > 0).then(dice.between(100, 20_000, count)).otherwise(0)
    return (
        pl.DataFrame({"length": lengths})
        .select(
            slot=first + pl.col("length").cum_sum() - pl.col("length"),
            step=pl.int_ranges("length"),
        )
        .explode("step")
        .head(count)
        .with_columns(after_ms=gap_ms)
        .with_columns(pl.col("after_ms").cum_sum().over("slot"))
    )


def label(prefix: str, number: pl.Expr | pl.Series, keys: int | None = None) -> pl.Expr:
    """An identifier such as `user-00000042`, scattered over at most `keys` values if given."""
    column = pl.lit(number) if isinstance(number, pl.Series) else number
    if keys is not None:
        column = column.hash() % keys
    return pl.lit(f"{prefix}-") + column.cast(pl.String).str.zfill(8)
