"""Twelve queries of Nexmark. workloads/nexmark.py has the events and the answers."""

from datetime import datetime, timedelta

from pydantic import BaseModel

from inorder.schemas import (
    Count,
    Distinct,
    Hopping,
    Latest,
    Max,
    Mean,
    Min,
    Query,
    Sessions,
    Stream,
    Sum,
    Table,
    Totals,
    Tumbling,
    View,
)


class Numbered(BaseModel):
    event_id: int
    event_time: datetime
    extra: str


class Person(Numbered):
    id: int
    name: str
    email_address: str
    credit_card: str
    city: str
    state: str


class Auction(Numbered):
    id: int
    item_name: str
    description: str
    initial_bid: int
    reserve: int
    expires: datetime
    seller: int
    category: int


class Bid(Numbered):
    auction: int
    bidder: int
    price: int
    channel: str
    url: str


TEN_S = timedelta(seconds=10)
DAY = {"day": "to_char(event_time, 'YYYY-MM-DD')"}
BANDS = {
    "rank1": "price < 10000",
    "rank2": "price BETWEEN 10000 AND 999999",
    "rank3": "price >= 1000000",
}
BIDS = {"total_bids": Count(), **{f"{n}_bids": Count(where=test) for n, test in BANDS.items()}}
REACH = {"total_bidders": Distinct("bidder"), "total_auctions": Distinct("auction")} | {
    f"{band}_{field}s": Distinct(field, where=test)
    for field in ("bidder", "auction")
    for band, test in BANDS.items()
}
MINUTE = {"minute": Max("to_char(event_time, 'HH24:MI')")}
PRICES = {
    "min_price": Min("price"),
    "max_price": Max("price"),
    "avg_price": Mean("price"),
    "sum_price": Sum("price"),
}

person = Stream("person", Person, key="id")
auction = Stream("auction", Auction, key="id")
bid = Stream(
    "bid",
    Bid,
    key="auction",
    tables={
        "bids_10s": Totals(
            by="auction", window=Hopping(TEN_S, TEN_S / 5), columns={"num": Count()}
        ),
        "tops_10s": Totals(window=Tumbling(TEN_S), columns={"top": Max("price")}),
        "q11": Totals(by="bidder", window=Sessions(TEN_S), columns={"bids": Count()}),
        "q15": Totals(by=DAY, columns={**BIDS, **REACH}),
        "q16": Totals(by={"channel": "channel", **DAY}, columns={**MINUTE, **BIDS, **REACH}),
        "q17": Totals(by={"auction": "auction", **DAY}, columns={**BIDS, **PRICES}),
        "q18": Latest(key=("bidder", "auction"), keep=["price", "channel", "url", "extra"]),
    },
)

Q3 = """
    SELECT a.id, name, city, state FROM auction_history AS a, person_history
    WHERE category = 10 AND state IN ('OR', 'ID', 'CA')
"""
Q5 = """
    SELECT window_start, auction, num
    FROM (SELECT *, max(num) OVER (PARTITION BY window_start) AS most FROM bids_10s) AS counts
    WHERE num = most
"""
Q7 = """
    SELECT window_end, event_id AS bid_id, auction, bidder, price
    FROM bid_history JOIN tops_10s ON price = top AND event_time BETWEEN window_start AND window_end
"""
Q8 = """
    SELECT name, window_start
    FROM person_history, date_bin('10 s', event_time, 'epoch') AS window_start
    WHERE window_start IN (SELECT date_bin('10 s', event_time, 'epoch') FROM auction_history)
"""
Q9 = """
    SELECT item_name, description, initial_bid, reserve, a.event_time AS opened, expires, seller,
        category, bidder, price, b.event_time AS bid_time
    FROM auction_history AS a JOIN bid_history AS b ON b.event_time BETWEEN a.event_time AND expires
    ORDER BY price DESC, b.event_id LIMIT 1
"""
Q19 = """
    SELECT row_number() OVER (ORDER BY price DESC, event_id) AS rank_number,
        bidder, price, channel, url, extra, event_time AS bid_time
    FROM bid_history ORDER BY price DESC, event_id LIMIT 10
"""
MEAN_PRICE = {"auctions": Count(), "avg_price": Mean("price")}

q3 = Table("q3", Query(per={"auction_history": "seller", "person_history": "id"}, sql=Q3))
q4 = Table("q4", Totals(over="q9", by="category", columns=MEAN_PRICE))
q5 = Table("q5", View(Q5))
q7 = Table("q7", View(Q7))
q8 = Table("q8", Query(per={"person_history": "id", "auction_history": "seller"}, sql=Q8))
q9 = Table("q9", Query(per={"auction_history": "id", "bid_history": "auction"}, sql=Q9))
q19 = Table("q19", Query(per={"bid_history": "auction"}, sql=Q19))
