"""What the tests of operations share."""

from pydantic import create_model

from inorder.schemas import Event, Stream


def stream_of(fields, tables, **options):
    """The stream `orders`. A field or a table that is None is left out."""
    model = create_model("Order", __base__=Event, **{n: kind for n, kind in fields.items() if kind})
    return Stream("orders", model, tables={n: t for n, t in tables.items() if t}, **options)


def rows(tables, query):
    return [tuple(row.values()) for row in tables.query(query)]


def relations(tables):
    return [
        n
        for (n,) in rows(
            tables, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        )
    ]


def mentions(tables, text):
    """The relations, private ones too, in which `text` stands."""
    search = "SELECT count(*) FROM {} AS t WHERE strpos(t::text, %s) + strpos(t::text, %s) > 0"
    return [
        n for n in relations(tables) if tables.value(search.format(n), text, text.encode().hex())
    ]
