"""`inorder up` in a folder of its own, as a user runs it."""

import uuid
from contextlib import contextmanager

import psutil

from inorder.producers import Producer
from inorder.schemas import Settings
from inorder.schemas.bundled import reservations
from inorder.stack import install
from inorder.stack.folder import port_for
from inorder.stack.workers import command_process
from tests.support.services import skip_if_not_fetched


def require_kafka():
    with skip_if_not_fetched():
        install.kafka_jars(install.cache_folder())


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def inorder(cwd, *arguments):
    """A command, not yet started, that knows only of the stack in `cwd`."""
    process = command_process(" ".join(arguments), {}, cwd / f"{uuid.uuid4()}.log")
    process.cwd = cwd
    process.env = {
        name: value
        for name, value in process.env.items()
        if name == "INORDER_CACHE" or not name.startswith("INORDER_")
    }
    return process


@contextmanager
def running_up(cwd, **variables):
    """A ready `inorder up` in its default folder."""
    require_kafka()
    up = inorder(cwd, "up")
    up.env["INORDER_METRICS_PORT"] = str(port_for(cwd, "a port that only one worker could have"))
    up.env |= {"INORDER_WINDOW": "100ms", **variables}
    up.start()
    try:
        up.wait_until(lambda: "Ready." in up.tail())
        yield up
    finally:
        up.stop()


def reserve(variables, action, event_time):
    event = {"reservation_id": "1", "user_id": "Shiro", "action": action, "event_time": event_time}
    with Producer(Settings(kafka=variables["INORDER_KAFKA"])) as producer:
        producer.send(reservations, event)
