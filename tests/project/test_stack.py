"""The local stack: its child processes, its installer, its servers and `inorder up`."""

import signal
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import psutil
import psycopg
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from dotenv import dotenv_values

from inorder.schemas.errors import InorderError
from inorder.stack import install
from inorder.stack.folder import claim, port_for
from inorder.stack.install import InstallError, install_once
from inorder.stack.kafka import SILENT, KafkaExtras
from inorder.stack.process import Process, ProcessError
from inorder.stack.services import local_services
from inorder.stack.workers import Restarter
from tests.support.pipeline import eventually
from tests.support.services import provide_services
from tests.support.up import inorder, is_alive, require_kafka, reserve, running_up


def shell(script, log, *arguments):
    return Process("The script", ["/bin/sh", "-c", script, "sh", *arguments], log)


def is_private(path):
    return stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def create_topic(bootstrap, topic):
    admin = AdminClient({"bootstrap.servers": bootstrap, **SILENT})
    admin.create_topics([NewTopic(topic, 1)])[topic].result(30)


def send(bootstrap, topic, value):
    producer = Producer({"bootstrap.servers": bootstrap, "acks": "all", **SILENT})
    errors = []
    producer.produce(topic, value, partition=0, on_delivery=lambda error, _: errors.append(error))
    producer.flush(60)
    assert errors == [None]


def read(bootstrap, topic, count):
    with Consumer({"bootstrap.servers": bootstrap, "group.id": "reader", **SILENT}) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return [message.value() for message in consumer.consume(count, timeout=30)]


class TestProcess:
    def test_early_death_quotes_this_runs_output_only(self, tmp_path):
        (tmp_path / "log").write_text("an earlier run\n")
        process = shell("echo no such port >&2; exit 7", tmp_path / "log")
        process.start()
        with pytest.raises(ProcessError) as raised:
            process.wait_until(lambda: False)
        process.stop()
        expected = f"The script exited with status 7. See {tmp_path / 'log'}\nno such port"
        assert str(raised.value) == expected

    def test_missing_program_is_named(self, tmp_path):
        with pytest.raises(ProcessError, match=r"could not be started.*absent"):
            Process("It", [tmp_path / "absent"], tmp_path / "log").start()

    def test_stop_ends_a_child_that_ignores_it_and_the_grandchildren(self, tmp_path):
        process = shell("trap '' TERM; sleep 600 & echo $!; wait", tmp_path / "log")
        process.start()
        grandchild = psutil.Process(int(eventually(process.tail)))
        process.stop(timeout_s=0.1)
        assert process.returncode == -signal.SIGKILL
        eventually(lambda: not is_alive(grandchild))

    def test_child_outlives_the_thread_that_started_it(self, tmp_path):
        process = shell("sleep 0.2; echo done", tmp_path / "log")
        with ThreadPoolExecutor() as pool:
            pool.submit(process.start).result()
        assert process.wait() == 0
        process.stop()

    def test_restarts_slow_down_until_a_run_lasts(self, tmp_path):
        process = shell("exit 1", tmp_path / "log")
        process.start()
        restarter, now_s = Restarter(process, now_s=0), 0
        for lifetime_s, delay_s in [(0, 1), (0, 2), (0, 4), (0, 8), (0, 16), (0, 30), (31, 1)]:
            process.wait()
            dead, now_s = process.pid, now_s + lifetime_s
            assert "status 1" in str(restarter.tend(now_s))
            assert restarter.tend(now_s + delay_s - 0.1) is None
            assert process.pid == dead
            restarter.tend(now_s := now_s + delay_s)
            assert process.pid != dead
        process.stop()


class TestInstall:
    def test_concurrent_callers_install_once(self, tmp_path):
        target = tmp_path / "tool"
        script = 'mkdir -p "$1"; sleep 0.2; echo ran >> "$1.runs"'

        def fetch(_):
            return install_once("Tool", target, lambda log: shell(script, log, target))

        with ThreadPoolExecutor() as pool:
            assert list(pool.map(fetch, range(3))) == [target] * 3
        assert (tmp_path / "tool.runs").read_text() == "ran\n"

    def test_interrupted_install_is_thrown_away(self, tmp_path):
        target = tmp_path / "tool"
        cut_short = 'mkdir "$1"; touch "$1/half"; kill -9 $$'
        with pytest.raises(InstallError, match="Cannot install Tool"):
            install_once("Tool", target, lambda log: shell(cut_short, log, target))
        install_once("Tool", target, lambda log: shell('mkdir "$1"', log, target))
        assert not (target / "half").exists()

    @pytest.mark.parametrize(
        ("banner", "usable"),
        [
            ('openjdk version "17.0.15"', True),
            ('openjdk version "25" 2025-09-16', True),
            ('java version "1.8.0_402"', False),
            ("Unable to locate a Java Runtime.", False),
        ],
    )
    def test_java_on_path_is_used_if_new_enough(self, tmp_path, monkeypatch, banner, usable):
        program = tmp_path / "java"
        program.write_text(f"#!/bin/sh\necho '{banner}' >&2\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setattr(install, "conda_prefix", lambda *_: tmp_path / "conda")
        assert (install.java(tmp_path) == program) is usable


class TestFolder:
    def test_port_is_kept_unless_taken(self, tmp_path):
        port = port_for(tmp_path, "server")
        assert port_for(tmp_path, "server") == port
        with socket.create_server(("127.0.0.1", port)):
            assert port_for(tmp_path, "server") != port

    def test_users_own_file_is_never_replaced(self, tmp_path):
        (tmp_path / "env").write_text("mine")
        with pytest.raises(InorderError, match="env is not part of a stack"), claim(tmp_path):
            pass


class TestServices:
    def test_servers_are_private_and_keep_their_data_through_a_crash(self, tmp_path):
        require_kafka()
        home = tmp_path / "home"
        home.mkdir(mode=0o700)
        folder = home / "my stack, é"
        extras = KafkaExtras(
            listeners=["SASL_PLAINTEXT"],
            properties={
                "sasl.enabled.mechanisms": "SCRAM-SHA-256",
                "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config": (
                    "org.apache.kafka.common.security.scram.ScramLoginModule required;"
                ),
            },
            format_arguments=["--add-scram", "SCRAM-SHA-256=[name=rin,password=gem]"],
        )
        with local_services(folder, kafka_extras=extras) as services:
            with psycopg.connect(services.database) as connection:
                connection.execute("CREATE TABLE kept AS SELECT upper('ステンノ é') AS name")
                assert connection.execute("SHOW fsync").fetchone() == ("on",)
            with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
                psycopg.connect(services.database, password="wrong")
            services.postgres.kill()
            services.postgres.start()
            assert "automatic recovery" in services.postgres.process.tail()
            with psycopg.connect(services.database) as connection:
                assert connection.execute("TABLE kept").fetchall() == [("ステンノ É",)]

            signed_in = Producer(
                {
                    "bootstrap.servers": services.brokers[0].addresses["SASL_PLAINTEXT"],
                    "security.protocol": "SASL_PLAINTEXT",
                    "sasl.mechanism": "SCRAM-SHA-256",
                    "sasl.username": "rin",
                    "sasl.password": "gem",
                    **SILENT,
                }
            )
            unknown = signed_in.list_topics("never-created", timeout=30).topics["never-created"]
            assert unknown.error.name() == "UNKNOWN_TOPIC_OR_PART"

            servers = [
                psutil.Process(s.process.pid) for s in (*services.brokers, services.postgres)
            ]
            sockets = [found for server in servers for found in server.net_connections()]
            listening = [found.laddr.ip for found in sockets if found.status == "LISTEN"]
            assert listening == ["127.0.0.1"] * 4
        assert not any(map(is_alive, servers))
        assert all(map(is_private, [home, folder, folder / "postgres.password"]))

    def test_three_brokers_survive_the_loss_of_the_leader(self, tmp_path):
        require_kafka()
        with local_services(tmp_path, brokers=3) as services:
            create_topic(services.kafka, "kept")
            send(services.kafka, "kept", b"before")
            admin = AdminClient({"bootstrap.servers": services.kafka, **SILENT})
            leader = admin.list_topics(timeout=30).topics["kept"].partitions[0].leader
            services.brokers[leader - 1].kill()
            send(services.kafka, "kept", b"after")
            assert read(services.kafka, "kept", 2) == [b"before", b"after"]
        with pytest.raises(InorderError, match="cluster of 3"), local_services(tmp_path):
            pass

    def test_mock_stands_in_only_when_allowed_and_says_so(self, tmp_path, monkeypatch, capsys):
        def offline(cache):
            raise InstallError("Cannot install Apache Kafka.")

        monkeypatch.setattr(install, "kafka_jars", offline)
        monkeypatch.setattr("tests.support.services.docker_answers", lambda: False)
        monkeypatch.delenv("INORDER_KAFKA", raising=False)
        monkeypatch.delenv("INORDER_DATABASE", raising=False)
        monkeypatch.setenv("CI", "true")
        with pytest.raises(InstallError), local_services(tmp_path):
            pass
        with pytest.raises(InstallError), provide_services(tmp_path):
            pass
        monkeypatch.delenv("CI")
        with provide_services(tmp_path) as services:
            assert not services.real_kafka
            send(services.kafka, "any", b"held")
            assert read(services.kafka, "any", 1) == [b"held"]
        assert "in-memory stand-in" in capsys.readouterr().err


def test_up_runs_the_pipeline_restarts_a_worker_and_leaves_nothing_when_killed(tmp_path):
    env_file = tmp_path / ".inorder" / "env"
    with running_up(tmp_path) as up:
        settings = dotenv_values(env_file)
        assert is_private(env_file)
        assert urlopen(f"{settings['INORDER_API']}/readyz").status == 200
        assert settings["INORDER_DATABASE"] not in up.tail()
        with pytest.raises(ProcessError, match="already running"):
            inorder(tmp_path, "up").run()
        assert env_file.exists()

        children = psutil.Process(up.pid).children()
        next(child for child in children if child.cmdline()[-1:] == ["sink"]).kill()
        reserve(settings, "cancel", "2024-01-01T00:02:00Z")
        inorder(tmp_path, "wait", "--timeout", "90").run()
        assert "inorder sink was killed by signal 9" in up.log.read_text()
        assert up.log.read_text().count("It will be started again.") == 1

        descendants = psutil.Process(up.pid).children(recursive=True)
        up.send_signal(signal.SIGKILL)
        eventually(lambda: not any(map(is_alive, descendants)))
