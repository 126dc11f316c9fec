"""`forget` erases exactly the subject's data, and `prune` and a replay bring none of it back."""

import io
import time
from datetime import timedelta
from uuid import UUID

import fastavro
import pytest
from confluent_kafka import Producer
from pydantic import BaseModel

from inorder.broker.clients import Cluster
from inorder.broker.topics import Topics
from inorder.operations import prune as pruning
from inorder.operations.forget import forget
from inorder.operations.prune import prune
from inorder.postgres.database import Database
from inorder.schemas import Count, Fold, Latest, State, Totals
from inorder.schemas.catalog import load_streams
from inorder.sinks.changes import follow
from tests.inputs.reading import running_registry
from tests.operations.kit import mentions, rows, stream_of
from tests.support.direct import NOW, write_all
from tests.support.events import START, event

ANN, BOB = "0b9e4c5e-8f0a-4c1d-9a53-1f6f1d2a7b11", "7d1f0c3a-2b6e-4f58-8c07-5a9e3d4b6f22"


class Thread(BaseModel):
    text: str


def append(thread, post):
    return Thread(text=(thread.text if thread else "") + (post.note or ""))


MOVES = {"new": {"x": "a"}, "a": {"x": "b"}, "b": {"x": "c"}, "c": {"x": "d"}}
ORDERS = stream_of(
    {"order_id": str, "user": UUID, "kind": str, "note": (str | None, None)},
    {
        "orders": State(on="kind", initial="new", transitions=MOVES, keep="note", feed=True),
        "threads": Fold(append, row=Thread, feed=True),
        "last": Latest(keep="note", feed=True),
        "users": Latest(key="user", keep="note", feed=True),
        "by_user": Totals(by="user", columns={"n": Count()}),
    },
    key="order_id",
)


def post(second, user, note=None, kind="x"):
    return event(second, order_id="shared", user=user, kind=kind, note=note)


def forget_ann(direct):
    stream = direct.streams["orders"]
    return forget(direct.db, stream, stream.columns["user"], [ANN.upper()])


def test_nothing_of_the_subject_stays_in_the_feed_of_a_key_that_others_share(make_direct):
    direct = make_direct(ORDERS)
    theirs = [post(1, ANN, "secret"), post(2, ANN, "secret", "refused")]
    direct.apply(ORDERS, [post(0, BOB, "hello")], theirs, [post(3, BOB)])
    direct.query("INSERT INTO _notices VALUES ('orders', 'slow', %s, now())", f"{ANN} is slow")
    assert forget_ann(direct).events == 2
    for trace in "secret", ANN, *(each["event_id"] for each in theirs):
        assert mentions(direct, trace) == []
    assert direct.differences() == []

    def feed(table):
        return list(follow(table, settings=direct.settings, idle_timeout=0.01))

    assert [change.new_status for change in feed("orders")] == ["a", "b", "c", "b"]
    assert [change.new["text"] for change in feed("threads")] == ["hello", None, None, "hello"]
    assert [change.new["note"] for change in feed("users")] == ["hello", None]
    assert [change.new["note"] for change in feed("last")] == ["hello", None, None, None]


def test_pruned_dead_letters_do_not_return_but_new_old_ones_are_kept(make_direct):
    direct = make_direct(ORDERS)
    direct.apply(ORDERS, [b"bad"])
    assert prune(direct.db, ORDERS, NOW + timedelta(days=1)).dead_letters == 1
    direct._ends.clear()  # the topic is read again from its start
    direct.declare(ORDERS)
    direct.apply(ORDERS, [b"bad", b"never seen"])
    assert rows(direct, "SELECT payload FROM dead_letters") == [(b"never seen",)]


@pytest.mark.parametrize("then", ["forget", "prune less"])
def test_an_interrupted_prune_is_finished_by_whatever_comes_next(make_direct, monkeypatch, then):
    direct = make_direct(ORDERS)
    direct.apply(ORDERS, [post(0, BOB, "old"), post(1, ANN), post(9, ANN, "secret"), post(10, BOB)])
    with monkeypatch.context() as patch:
        patch.setattr(pruning, "propagate", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            prune(direct.db, ORDERS, START + timedelta(seconds=5))
    assert direct.differences() == []
    if then == "prune less":
        assert prune(direct.db, ORDERS, START).events == 2
    assert forget_ann(direct).events == 1
    assert mentions(direct, ANN) == mentions(direct, "secret") == direct.differences() == []
    assert rows(direct, "TABLE by_user") == [(UUID(BOB), 2)]
    assert rows(direct, "SELECT text FROM threads") == [("old",)]


def test_an_interrupted_forget_erases_nothing_until_it_is_run_again(make_direct, monkeypatch):
    direct, theirs = make_direct(ORDERS), [post(0, ANN, "secret")]
    direct.apply(ORDERS, theirs)
    with monkeypatch.context() as patch:
        patch.setattr("inorder.operations.forget.propagate", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            forget_ann(direct)
    assert direct.differences() == []
    assert forget_ann(direct).events == 1
    write_all(direct.settings, ORDERS, [theirs])
    assert mentions(direct, "secret") == []


def test_a_value_is_forgotten_in_every_stream_whose_field_can_hold_it(make_direct, tmp_path):
    (path := tmp_path / "two.py").write_text(
        "from inorder.schemas import *\n"
        "class Numbered(Event):\n    user: int\n"
        "class Named(Event):\n    user: str\n"
        "a, b = Stream('a', Numbered), Stream('b', Named)"
    )
    first, second = load_streams(str(path)).values()
    direct = make_direct(first, second)
    direct.apply(first, [event(user=7), event(user=8)])
    direct.apply(second, [event(user="ann"), event(user="7")])
    assert direct.cli("forget", "--streams", path, "--key", "user=ann", "--key", "user=07").stdout
    assert rows(direct, 'SELECT a."user", b."user" AS b FROM a_history a, b_history b') == [
        (8, "7")
    ]


DECLARATION = """
from inorder.schemas import *
class Post(Event):
    event_id: str
    user: str
    stars: int
posts = Stream("posts", Post, topic="{topic}", format=Avro())
"""
FIELDS = [{"name": name, "type": "string"} for name in ("event_id", "event_time", "user", "stars")]
SCHEMA = {"type": "record", "name": "Post", "fields": FIELDS}


@pytest.mark.real_kafka
def test_offsets_decide_what_is_forgotten_whatever_the_senders_clock(make_pipeline, tmp_path):
    with running_registry() as registry:
        path = tmp_path / "posts.py"
        pipeline = make_pipeline(streams=str(path), schema_registry=registry.url)
        settings, topic = pipeline.settings, pipeline.topic("theirs")
        path.write_text(DECLARATION.format(topic=topic))
        topics, frame = Topics(Cluster(settings)), registry.add(SCHEMA)
        topics.ensure(topic, 1, {"message.timestamp.type": "CreateTime"})
        producer = Producer({"bootstrap.servers": settings.kafka})

        def send(name, user, stars, minutes_ahead):
            record = event(event_id=name, user=user, stars=stars)
            fastavro.schemaless_writer(written := io.BytesIO(), SCHEMA, record)
            stamp = int((time.time() + 60 * minutes_ahead) * 1000)
            producer.produce(topic, frame + written.getvalue(), timestamp=stamp)
            assert producer.flush(30) == 0

        pipeline.migrate()
        with pipeline.running():
            send("applied", "ann", "1", 0)
            send("dead", "ann", "many", 0)
            send("a stranger's", "bob", "ann", 0)
            pipeline.wait()
        send("unread", "ann", "1", 30)
        send("unread and bad", "ann", "many", 30)
        stream = load_streams(settings.streams)["posts"]
        with Database(settings) as db:
            gone = forget(db, stream, stream.columns["user"], ["ann"], topics)
        send("later", "ann", "1", -30)
        pipeline.drain()
    assert (gone.events, gone.dead_letters) == (1, 1)
    assert rows(pipeline, "SELECT event_id FROM posts_history") == [("later",)]
    assert b"stranger" in pipeline.value("SELECT payload FROM dead_letters")
