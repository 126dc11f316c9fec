"""`State`, `Latest` and `Fold`."""

from datetime import datetime, timedelta
from decimal import Decimal

from pydantic import BaseModel

from inorder.schemas import After, Count, Fold, If, Latest, Refuse, State, Sum, Timeout, Totals
from tests.contract.kit import THROUGH, Kind, Move, Pay, moves, pays

HOUR = timedelta(hours=1)
RING = {"new": {"x": "a"}, "a": {"y": "b", "x": "a"}, "b": {"z": "c", "x": "a"}, "c": {"x": "a"}}
GROWS = If(lambda event, row: event.amount >= row.amount, "b", otherwise="c")
LAST = dict.fromkeys(["new", "a", "b", "c"], {"x": "a", "y": "b", "z": "c"})  # noqa: RUF024
LAPSES = {"a": After(2 * HOUR, "c"), "c": After(5 * HOUR, "b")}


def state(transitions, **options):
    return State(
        on="kind", initial="new", transitions=transitions, keep=["tag", "amount"], **options
    )


def machine(transitions, key=("key",), lapses=None):
    """A naive run of a state machine."""

    def lapse(row, time):
        while row["status"] in (lapses or {}) and row["since"] + lapses[row["status"]].delay < time:
            timeout = lapses[row["status"]]
            row["since"] = row["event_time"] = row["since"] + timeout.delay
            row["status"] = timeout.then

    def rows(events):
        found = {}
        for e in (e for e in events if e.stream == "moves"):
            own = {name: getattr(e, name) for name in key}
            row = found.get(tuple(own.values()), {"status": "new", "tag": None})
            lapse(row, e.event_time)
            if (status := transitions[row["status"]].get(e.kind)) is GROWS:
                status = "b" if e.amount >= row["amount"] else "c"
            if status:
                found[tuple(own.values())] = own | {
                    "status": status,
                    "tag": row["tag"] if e.tag is None else e.tag,
                    "amount": e.amount,
                    "event_time": e.event_time,
                    "event_id": e.event_id,
                    "since": row["since"] if status == row["status"] else e.event_time,
                }
        for row in found.values():
            lapse(row, THROUGH)
            del row["since"]
        return list(found.values())

    return rows


def newest(columns, key="key", where="true"):
    return (
        f"SELECT DISTINCT ON ({key}) {key}, {columns}, event_time, event_id FROM all_moves "
        f"WHERE {where} ORDER BY {key}, event_time DESC, event_id DESC"
    )


class Wallet(BaseModel):
    balance: Decimal
    seen: list[int] = []
    expires_at: datetime | None = None


def step(wallet, event):
    match event:
        case Move(kind="z"):
            return None
        case Move():
            wallet = wallet or Wallet(balance=0)
            wallet.balance += event.amount
            wallet.expires_at = event.event_time + 9 * HOUR
        case Pay():
            wallet.seen.append(event.event_id)  # which fails with no row, and is undone if refused
            if wallet.balance < event.paid:
                raise Refuse("insufficient funds")
            wallet.balance -= event.paid
        case Timeout():
            return Wallet(balance=wallet.balance // 2, seen=wallet.seen) if wallet.seen else None
    return wallet


def wallets(events):
    found = {}

    def lapse(key, time):
        if key in found and found[key]["expires_at"] and found[key]["expires_at"] < time:
            row = found.pop(key)
            if row["seen"]:
                found[key] = row | {"balance": row["balance"] // 2, "expires_at": None}

    for e in events:
        key = e.key if e.stream == "moves" else e.ref
        lapse(key, e.event_time)
        row = found.get(key)
        if e.stream == "pays":
            if row and row["balance"] >= e.paid:
                row |= {"balance": row["balance"] - e.paid, "seen": [*row["seen"], e.event_id]}
        elif e.kind == "z":
            found.pop(key, None)
        else:
            row = found.setdefault(key, {"key": key, "balance": 0, "seen": []})
            row |= {"balance": row["balance"] + e.amount, "expires_at": e.event_time + 9 * HOUR}
    for key in list(found):
        lapse(key, THROUGH)
    return list(found.values())


def by_status(events):
    rows = machine(RING, lapses=LAPSES)(events)
    groups = {row["status"]: [r for r in rows if r["status"] == row["status"]] for row in rows}
    return [
        {"status": s, "n": len(g), "sum": sum(r["amount"] for r in g)} for s, g in groups.items()
    ]


GUARDED = RING | {"a": {"y": GROWS, "x": "a"}}
WALLETS = Fold(step, row=Wallet, due="expires_at", inputs={moves: "key", pays: "ref"}, feed=True)
SUMS = {"n": Count(), "sum": Sum("amount")}
STATUS = "translate(kind, 'xyz', 'abc') AS status"

KINDS = [
    Kind("latest", Latest(keep="tag", where={"kind": "x"}), newest("tag", where="kind = 'x'")),
    Kind("fed", Latest(keep="items", key=["key", "part"], feed=True), newest("items", "key, part")),
    Kind("upserted", State(on="kind", initial="new", transitions=LAST), newest(STATUS)),
    Kind("guarded", state(GUARDED, feed=True), machine(GUARDED)),
    Kind(
        "paired",
        state(RING, key=["part", "key"], unmatched="ignore"),
        machine(RING, ["part", "key"]),
    ),
    Kind("timed", state(RING, timeouts=LAPSES, feed=True), machine(RING, lapses=LAPSES)),
    Kind("by_status", Totals(over="timed", by="status", columns=SUMS), by_status),
    Kind("wallets", WALLETS, wallets, own=False),
]
