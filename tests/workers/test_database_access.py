"""PostgreSQL as an administrator would offer it: a narrow role, readers' grants, a pooler."""

import os
import secrets
import shutil
from contextlib import contextmanager
from dataclasses import replace

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from inorder.operations.migrate import migrate
from inorder.schemas import InorderError
from inorder.stack.folder import LOOPBACK, is_listening, port_for
from inorder.stack.process import Process
from tests.faults.kit import last_words
from tests.support import oracle
from tests.support.events import publish_traffic, traffic
from tests.support.pipeline import Tables

SENT = traffic(seed=8, count=300)
PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


@contextmanager
def role(services):
    """A new role's name and URL. It has no rights."""
    name, password = f"r{secrets.token_hex(5)}", secrets.token_hex(8)
    with psycopg.connect(services.database, autocommit=True) as owner:
        owner.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
        try:
            yield name, make_conninfo(services.database, user=name, password=password)
        finally:
            owner.execute(f"DROP OWNED BY {name} CASCADE; DROP ROLE {name}")


def test_a_role_that_owns_only_its_schema_suffices_and_readers_keep_their_access(
    services, make_pipeline
):
    with role(services) as (writer, writers_url), role(services) as (reader, readers_url):
        pipeline = make_pipeline(database=writers_url)
        schema = pipeline.settings.namespace
        with pytest.raises(InorderError, match="permission denied"):
            pipeline.migrate()
        owner = Tables(replace(pipeline.settings, database=services.database))
        owner.query(f"CREATE SCHEMA {schema} AUTHORIZATION {writer}")
        publish_traffic(pipeline.migrate(), SENT)
        pipeline.drain()
        pipeline.query(
            "CREATE VIEW all_calls AS SELECT sum(calls) FROM friend_call_counts;"
            f"GRANT USAGE ON SCHEMA {schema} TO {reader};"
            f"GRANT SELECT ON all_calls, {', '.join(oracle.QUERIES)} TO {reader}"
        )

        pipeline.migrate()
        rebuilt = pipeline.cli("rebuild")
        assert rebuilt.returncode == 0, rebuilt.stderr
        read = Tables(replace(pipeline.settings, database=readers_url))
        assert oracle.wrong_rows(read, **SENT) == {}
        assert read.value("TABLE all_calls") == 300


def test_a_wrong_password_is_one_line_that_does_not_show_it(services, make_pipeline):
    wrong = make_conninfo(services.database, password="not-the-password")
    for code, line in last_words(make_pipeline(database=wrong), ["migrate", "sink", "wait"]):
        assert code == 1
        assert "password authentication failed" in line
        assert "not-the-password" not in line


@pytest.mark.parametrize(
    "password", ["hunter@hunter", "hunter/hunter", "hunter?@hunter", "hunter%"]
)
def test_a_url_with_an_unescaped_password_does_not_show_it(make_pipeline, password):
    url = f"postgresql://user:{password}@127.0.0.1:1/name"
    with pytest.raises(InorderError, match="percent-encode") as refused:
        migrate(replace(make_pipeline().settings, database=url))
    assert "hunter" not in str(refused.value)


@pytest.mark.skipif(not PGBOUNCER and not os.environ.get("CI"), reason="PgBouncer is not installed")
def test_everything_works_through_pgbouncer_in_transaction_mode(services, make_pipeline, tmp_path):
    server, port = conninfo_to_dict(services.database), port_for(tmp_path, "pgbouncer")
    (config := tmp_path / "pgbouncer.ini").write_text(
        f"[databases]\npooled = {' '.join(f'{name}={value}' for name, value in server.items())}\n"
        f"[pgbouncer]\nlisten_addr = {LOOPBACK}\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
    )
    as_nobody = ["--user", "nobody"] * (os.geteuid() == 0)
    pooler = Process("PgBouncer", [PGBOUNCER, *as_nobody, config], tmp_path / "pgbouncer.log")
    direct = make_pipeline()
    pooled = make_pipeline(
        namespace=direct.settings.namespace, database=f"postgresql://any@{LOOPBACK}:{port}/pooled"
    )
    pooler.start()
    try:
        pooler.wait_until(lambda: is_listening(port))
        with pooled.migrate().running("processor", "sink", "sink"):
            for _ in range(2):
                publish_traffic(pooled, SENT)
                pooled.wait()
            ended = [pooled.cli(command) for command in ("rebuild", "audit")]
    finally:
        pooler.kill()
    assert [each.returncode for each in ended] == [0, 0], ended
    assert oracle.wrong_rows(direct, **SENT) == {}
