"""What the tests of outages, topics and security share."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from confluent_kafka import Consumer, TopicPartition

from inorder.stack.services import local_services
from tests.support.services import skip_if_not_fetched


@contextmanager
def private_services(folder, **options):
    """Servers that a test may stop, crash or lock down."""
    with ExitStack() as stack:
        with skip_if_not_fetched():
            services = stack.enter_context(local_services(folder, **options))
        yield services


def halves(sent):
    return [{name: events[half::2] for name, events in sent.items()} for half in (0, 1)]


def last_words(pipeline, commands, **variables):
    """For each command, its exit code and the one line that it must print on stderr."""
    with ThreadPoolExecutor() as threads:
        ended = list(threads.map(lambda command: pipeline.cli(command, **variables), commands))
    assert [len(each.stderr.splitlines()) for each in ended] == [1] * len(commands), ended
    return [(each.returncode, each.stderr) for each in ended]


def committed(pipeline):
    """Where the processors' group stands in partition 0 of the reservations."""
    group = {"group.id": f"{pipeline.topic('reservations')}.processors"}
    with Consumer({"bootstrap.servers": pipeline.settings.kafka} | group) as consumer:
        return consumer.committed([TopicPartition(pipeline.topic("reservations"), 0)], 30)[0].offset
