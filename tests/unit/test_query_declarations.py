"""Mistakes in a `Query` or a `View` that show without a database."""

import pytest

from inorder.schemas import Count, DeclarationError, Latest, Query, Stream, Table, Totals, View
from inorder.schemas.pipeline import Pipeline
from tests.contract.kit import Move

TABLES = {"counts": Totals(columns={"n": Count()}), "newest": Latest(key="key", keep=["part"])}
moves = Stream("moves", Move, tables=TABLES)
PER, SQL = {"moves_history": "key"}, "SELECT 1 AS one"


@pytest.mark.parametrize(
    ("declaration", "cure"),
    [
        (Query(per="key", sql=SQL), "per maps each input to its key"),
        (Query(per={}, sql=SQL), "per maps each input to its key"),
        (Query(per={moves: "key"}, sql=SQL), "per maps each input to its key"),
        (Query(per={"moves_history": ()}, sql=SQL), "per maps each input to its key"),
        (Query(per={"moves_history": 1}, sql=SQL), "give a field's name"),
        (Query(per={"move_history": "key"}, sql=SQL), "did you mean 'moves_history'"),
        (Query(per={"moves_history": "keys"}, sql=SQL), "did you mean 'key'"),
        (Query(per={"moves_history": "amount"}, sql=SQL), "which is numeric; it takes bigint"),
        (Query(per={"counts": "n"}, sql=SQL), "read it in a View"),
        (Query(per={"q": "key"}, sql=SQL), "break that circle"),
        (Query(per=PER | {"newest": "part"}, sql=SQL), "same types in every input"),
        (Query(per=PER, sql=" ;"), "give one SELECT"),
        (View(len), "give one SELECT"),
        (View(SQL, indexes=["one"]), "a View stores no rows"),
    ],
)
def test_a_mistake_gets_one_line_with_the_cure(declaration, cure):
    with pytest.raises(DeclarationError, match=f"^table 'q': [^\n]*{cure}[^\n]*$"):
        Pipeline([moves], [Table("q", declaration)])
