"""Debezium's own connector, in Kafka Connect, on a PostgreSQL of this test's own."""

import random
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest
from confluent_kafka.admin import NewTopic
from psycopg.rows import dict_row

from inorder.stack.folder import LOOPBACK, port_for
from inorder.stack.install import cache_folder, java
from inorder.stack.postgres import Postgres
from inorder.stack.process import Process
from tests.heavy.maven import fetched
from tests.support.pipeline import eventually

POM = Path(__file__).with_name("debezium") / "pom.xml"
COLUMNS = "shop, id, stock, price, rate, due, seen, stamped, note"
TABLE = """
CREATE TABLE items (
    shop text, id integer, stock integer NOT NULL, price numeric(10, 2), rate numeric, due date,
    seen timestamp, stamped timestamptz, note text, PRIMARY KEY (shop, id)
);
ALTER TABLE items ALTER note SET STORAGE EXTERNAL
"""
UPSERT = """
INSERT INTO items VALUES (
    %(shop)s, %(id)s, %(n)s, %(n)s / 100.0, %(n)s / 7.0, date '1970-01-01' + %(n)s / 9,
    timestamp '1970-01-01' + %(n)s * interval '1 hour 1 microsecond', now(), 'n' || %(n)s
) ON CONFLICT (shop, id) DO UPDATE SET stock = excluded.stock, price = excluded.price
"""
DECLARATION = """
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated
from pydantic import BaseModel, Field
from inorder.schemas import *
class Item(BaseModel):
    shop: str
    id: int
    stock: int
    price: Decimal | None
    rate: Decimal | None
    due: date | None
    seen: datetime | None
    stamped: datetime | None
    note: str | None
class Hinted(Item):
    price: Decimal | None = Field(decimal_places=2)
    seen: Annotated[datetime, Epoch("us")] | None
def mirror(name, model):
    keep = [field for field in Item.model_fields if field not in ("shop", "id")]
    return Stream(name, model, topic=f"{namespace}.{{name}}.public.items", key=("shop", "id"),
        format=Debezium(), tables={{name: Latest(keep=keep)}})
typed, bare = mirror("typed", Item), mirror("bare", Hinted)
"""


@pytest.fixture
def source():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)  # under root, PostgreSQL runs as another user
        server = Postgres(folder, cache_folder())
        with (server.data_folder / "postgresql.auto.conf").open("a") as settings:
            settings.write("wal_level = logical\nshared_buffers = 32MB\n")
        stack.callback(server.kill)
        server.start()
        yield stack.enter_context(
            psycopg.connect(server.url, autocommit=True, row_factory=dict_row)
        )


def kafka_connect(pipeline, database, folder):
    """One worker with two connectors: one writes each record's schema, and one does not."""
    jars = fetched("debezium", POM.read_text(), "copy-dependencies", f"--file={POM}")
    converter = "org.apache.kafka.connect.json.JsonConverter"
    files = {
        "worker": {
            "bootstrap.servers": pipeline.settings.kafka,
            "key.converter": converter,
            "value.converter": converter,
            "offset.storage.file.filename": folder / "offsets",
            "offset.flush.interval.ms": 3_600_000,  # so that a crash repeats all since the start
            "listeners": f"http://{LOOPBACK}:{port_for(folder, 'connect')}",
            "plugin.discovery": "service_load",
        }
    }
    for name in "typed", "bare":
        files[name] = {
            "name": name,
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "topic.prefix": pipeline.topic(name),
            "plugin.name": "pgoutput",
            "slot.name": name,
            "publication.name": name,
            "database.hostname": database.host,
            "database.port": database.port,
            "database.user": database.user,
            "database.password": database.password,
            "database.dbname": database.dbname,
            "value.converter": converter,
            "value.converter.schemas.enable": str(name == "typed").lower(),
        }
    for name, properties in files.items():
        (folder / name).write_text("".join(f"{k}={v}\n" for k, v in properties.items()))
    main = "org.apache.kafka.connect.cli.ConnectStandalone"
    command = [
        java(cache_folder()),
        "-Xmx400m",
        "-XX:TieredStopAtLevel=1",
        "-cp",
        f"{jars}/*",
        main,
    ]
    return Process("Kafka Connect", command + [folder / name for name in files], folder / "log")


@pytest.mark.real_kafka
def test_latest_equals_the_source_table(make_pipeline, source, tmp_path):
    pipeline = make_pipeline(streams=str(tmp_path / "items.py"))
    (tmp_path / "items.py").write_text(DECLARATION.format(namespace=pipeline.settings.namespace))
    admin = pipeline.admin()
    topics = [NewTopic(pipeline.topic(f"{name}.public.items"), 2) for name in ("typed", "bare")]
    for created in admin.create_topics(topics).values():
        created.result()
    pipeline.migrate()
    dice, connect = random.Random(1), kafka_connect(pipeline, source.info, tmp_path)

    def change(count):
        for _ in range(count // 5):
            with source.transaction():
                for _ in range(5):
                    row = {"shop": dice.choice("ab"), "id": dice.randrange(40)}
                    row["n"] = dice.randrange(-99_999, 99_999)
                    one = "WHERE (shop, id) = (%(shop)s, %(id)s)"
                    delete = f"DELETE FROM items {one}"
                    rekey = f"UPDATE items SET id = 1000000 + %(n)s {one}"
                    source.execute(dice.choice([UPSERT, UPSERT, UPSERT, delete, rekey]), row)

    def settle():
        query = f"SELECT {COLUMNS} FROM %s ORDER BY shop, id"
        utc = query.replace("seen", "seen AT TIME ZONE 'UTC' AS seen")
        wanted = source.execute(utc % "items").fetchall()
        assert len(wanted) > 20
        connect.wait_until(
            lambda: all(pipeline.query(query % t) == wanted for t in ("typed", "bare"))
        )
        pipeline.wait()
        assert pipeline.query(query % "typed") == pipeline.query(query % "bare") == wanted

    source.execute(TABLE)
    change(200)
    with ExitStack() as stack, pipeline.running():
        stack.callback(connect.kill)
        connect.start()
        settle()  # the snapshot
        change(200)
        settle()
        connect.stop()  # stores its offsets
        change(100)
        connect.start()
        settle()
        connect.kill()  # does not, so the last hundred changes come again
        change(100)
        connect.start()
        settle()
        assert pipeline.query("TABLE dead_letters") == []
        assert pipeline.value("SELECT sum(repeated) FROM _activity") > 100

        source.execute("UPDATE items SET note = repeat('long', 5000) WHERE shop = 'a'")
        settle()
        source.execute("UPDATE items SET stock = 0 WHERE shop = 'a'")
        toasted = "SELECT count(DISTINCT stream) FROM dead_letters WHERE reason ~ 'IDENTITY FULL'"
        eventually(lambda: pipeline.value(toasted) == 2)
        source.execute("ALTER TABLE items REPLICA IDENTITY FULL")  # the cure that they name
        source.execute("UPDATE items SET stock = 1 WHERE shop = 'a'")
        settle()
