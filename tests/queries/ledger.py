"""Transfers between accounts, as a chain of tables."""

from inorder.schemas import Count, Event, Latest, Query, Stream, Sum, Table, Totals


class Transfer(Event):
    """A later event with the same `transfer_id` corrects it."""

    event_id: int
    transfer_id: int
    payer: int
    payee: int
    amount: int


class Reversal(Event):
    event_id: int
    transfer_id: int


current = Latest(keep=["payer", "payee", "amount"])
transfers = Stream("transfers", Transfer, key="transfer_id", tables={"transfers": current})
reversals = Stream("reversals", Reversal, key="transfer_id")

entries = Table(
    "entries",
    Query(
        per={"transfers": "transfer_id", "reversals_history": "transfer_id"},
        sql="""
            SELECT entry.* FROM transfers,
                LATERAL (VALUES (payer, -amount), (payee, amount)) AS entry (account, change)
            WHERE NOT EXISTS (SELECT FROM reversals_history)
        """,
    ),
)
balances = Table(
    "balances", Query(per={"entries": "account"}, sql="SELECT sum(change) AS balance FROM entries")
)
books = Table(
    "books", Totals(over="balances", columns={"accounts": Count(), "sum": Sum("balance")})
)
