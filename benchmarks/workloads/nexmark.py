"""Nexmark: people, auctions and bids in the standard generator's proportions, and twelve queries.

As there, events come in order and once each, half of the bids go to a hot auction, and three
quarters of bids and auctions come from a hot person. Ties go to the lower event ID, but in q18.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

import polars as pl

from .dice import Dice, label
from .model import Events, Shape, Table, Topic, Workload, declared, histories, sessions

PEOPLE, AUCTIONS, BIDS = 1, 3, 46  # of every 50 events
FIRST_ID, HOT_EVERY, OPEN_AUCTIONS, ACTIVE_PEOPLE, LEAD = 1_000, 100, 100, 1_000, 10
STATES = ["AZ", "CA", "ID", "OR", "WA", "WY"]
CHANNELS = ["Google", "Facebook", "Baidu", "Apple"]
TEN_S = timedelta(seconds=10)
BANDS = {
    "total": pl.lit(True),
    "rank1": pl.col("price") < 10_000,
    "rank2": pl.col("price").is_between(10_000, 999_999),
    "rank3": pl.col("price") >= 1_000_000,
}
_SLOT, _TIME, _PRICE = pl.col("slot"), pl.col("event_time"), pl.col("price")


def _slots(first: int, count: int) -> pl.DataFrame:
    slots = pl.DataFrame({"slot": pl.int_range(first, first + count, eager=True)})
    return slots.with_columns(after_ms=0, event_id=_SLOT)


def _one_of(dice: Dice, values: Sequence[str], count: int) -> pl.Series:
    return pl.Series(values).gather(dice.between(0, len(values) - 1, count))


def _price(dice: Dice, count: int) -> pl.Series:
    return (10 ** (dice.uniform(count) * 6) * 100).round().cast(pl.Int64)


def _recent(dice: Dice, newest: pl.Expr, among: int, hot: float, count: int) -> pl.Expr:
    """The ID of a hot one, or else of a recent one, or of one of the next few to come."""
    oldest = (newest - among).clip(0)
    other = oldest + (pl.lit(dice.uniform(count)) * (newest - oldest + 1 + LEAD)).cast(pl.Int64)
    chosen = pl.when(dice.uniform(count) < hot).then(newest // HOT_EVERY * HOT_EVERY)
    return chosen.otherwise(other) + FIRST_ID


def draw_people(dice: Dice, _: Shape, first: int, count: int) -> pl.DataFrame:
    return _slots(first, count).with_columns(
        id=_SLOT + FIRST_ID,
        name=dice.text(12, count),
        email_address=dice.text(7, count) + "@example.com",
        credit_card=dice.text(19, count),
        city=label("city", dice.between(0, 9, count)),
        state=_one_of(dice, STATES, count),
        extra=dice.text(140, count),
    )


def draw_auctions(dice: Dice, shape: Shape, first: int, count: int) -> pl.DataFrame:
    open_ms = 2 * OPEN_AUCTIONS * 50 * 1000 // (AUCTIONS * shape.per_second)
    initial_bid = _price(dice, count)
    return _slots(first, count).with_columns(
        id=_SLOT + FIRST_ID,
        item_name=dice.text(12, count),
        description=dice.text(50, count),
        initial_bid=initial_bid,
        reserve=initial_bid + _price(dice, count),
        expires=(dice.between(1, open_ms, count) * 1000).cast(pl.Duration("us")),
        seller=_recent(dice, _SLOT // AUCTIONS, ACTIVE_PEOPLE, 0.75, count),
        category=dice.between(10, 14, count),
        extra=dice.text(390, count),
    )


def draw_bids(dice: Dice, _: Shape, first: int, count: int) -> pl.DataFrame:
    channel = pl.when(dice.uniform(count) < 0.5).then(_one_of(dice, CHANNELS, count))
    return _slots(first, count).with_columns(
        auction=_recent(dice, _SLOT * AUCTIONS // BIDS, OPEN_AUCTIONS, 0.5, count),
        bidder=_recent(dice, _SLOT // BIDS, ACTIVE_PEOPLE, 0.75, count) + 1,
        price=_price(dice, count),
        channel=channel.otherwise(label("channel", dice.between(0, 9_999, count))),
        url="https://www.example.com/" + dice.text(14, count) + "/item.htm?query=1",
        extra=dice.text(68, count),
    )


def oracle(events: Events, horizon: datetime) -> list[Table]:
    people, auctions, bids = events["person"], events["auction"], events["bid"]
    window, day = _TIME.dt.truncate(TEN_S), _TIME.dt.strftime("%Y-%m-%d")
    q3 = (
        auctions.filter(category=10)
        .join(
            people.filter(pl.col("state").is_in(["OR", "ID", "CA"])),
            left_on="seller",
            right_on="id",
        )
        .select("seller", "id", "name", "city", "state")
    )
    q9 = (
        auctions.drop("extra", "event_id")
        .join(bids.rename({"event_time": "bid_time"}), left_on="id", right_on="auction")
        .filter(pl.col("bid_time").is_between(_TIME, "expires"))
        .sort(-_PRICE, "event_id")
        .unique("id", keep="first")
        .drop("event_id", "channel", "url", "extra")
        .rename({"event_time": "opened"})
    )
    q4 = q9.group_by("category").agg(auctions=pl.len(), avg_price=_PRICE.mean())
    starts = (_TIME.dt.truncate("2s") - timedelta(seconds=back) for back in range(0, 10, 2))
    q5 = (
        pl.concat(bids.select("auction", window_start=start) for start in starts)
        .group_by("window_start", "auction")
        .agg(num=pl.len())
        .filter(pl.col("num") == pl.max("num").over("window_start"))
    )
    tops = bids.group_by(window_end=window + TEN_S).agg(_PRICE.max())
    q7 = (
        bids.join(tops, on="price")
        .filter(_TIME.is_between(pl.col("window_end") - TEN_S, "window_end"))
        .select("window_end", "auction", "bidder", "price", bid_id="event_id")
    )
    q8 = people.select("id", "name", window_start=window).join(
        auctions.select(id="seller", window_start=window), on=["id", "window_start"], how="semi"
    )
    q11 = sessions(bids, "bidder", TEN_S, "bids")
    counts = {f"{band}_bids": (test & _PRICE.is_not_null()).sum() for band, test in BANDS.items()}
    reach = {
        f"{band}_{name}s": pl.when(test).then(name).drop_nulls().n_unique()
        for name in ("bidder", "auction")
        for band, test in BANDS.items()
    }
    q15 = bids.group_by(day=day).agg(**counts, **reach)
    minute = _TIME.max().dt.strftime("%H:%M")
    q16 = bids.group_by("channel", day=day).agg(minute=minute, **counts, **reach)
    q17 = bids.group_by("auction", day=day).agg(
        **counts,
        min_price=_PRICE.min(),
        max_price=_PRICE.max(),
        avg_price=_PRICE.mean(),
        sum_price=_PRICE.sum(),
    )
    q18 = bids.sort("event_id").unique(["bidder", "auction"], keep="last").drop("event_id")
    q19 = (
        bids.sort(-_PRICE, "event_id")
        .with_columns(rank_number=pl.int_range(1, pl.len() + 1).over("auction"))
        .filter(pl.col("rank_number") <= 10)
        .drop("event_id")
        .rename({"event_time": "bid_time"})
    )
    today = f"day <= '{horizon:%Y-%m-%d}'"
    return [
        *histories(events, horizon),
        Table("q15", ["day"], q15, today, "total_bids"),
        Table("q4", ["category"], q4, "category > 0", "auctions"),
        Table("q7", ["window_end", "bid_id"], q7, "auction > 0", "price"),
        Table("q5", ["window_start", "auction"], q5, "auction > 0", "num"),
        Table("q3", ["id"], q3, "id > 0", "id"),
        Table("q8", ["id", "window_start"], q8, "id > 0", "id"),
        Table("q16", ["channel", "day"], q16, today, "total_bids"),
        Table("q11", ["bidder", "window_start"], q11, "bidder > 0", "bids"),
        Table("q9", ["id"], q9, "id > 0", "price"),
        Table("q17", ["auction", "day"], q17, today, "sum_price"),
        Table("q18", ["bidder", "auction"], q18, "auction > 0", "price"),
        Table("q19", ["auction", "rank_number"], q19, "auction > 0", "price"),
    ]


NEXMARK_SHAPE = Shape(2_000_000, per_second=10_000, delayed=0, late=0, repeated=0)
NEXMARK = Workload(
    "nexmark",
    [
        Topic("person", pl.col("id"), draw_people, {"id": 0}, PEOPLE),
        Topic("auction", pl.col("id"), draw_auctions, {"id": 0, "seller": -1}, AUCTIONS),
        Topic("bid", pl.col("auction"), draw_bids, {"auction": -1, "bidder": -1}, BIDS),
    ],
    oracle,
    declared("nexmark"),
    reads_views=True,
)
