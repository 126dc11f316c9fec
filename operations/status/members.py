"""Who is in a consumer group.

If a connection drops during this request, librdkafka can abort the process or never answer. So a
server asks through a child process: this module, which answers a line with a line.
"""

import json
import os
import select
import subprocess
import sys
import weakref
from contextlib import suppress
from functools import cache

from confluent_kafka import ConsumerGroupState, KafkaError

from inorder.broker.clients import CONNECT_TIMEOUT_S, Cluster
from inorder.broker.topics import REQUEST_TIMEOUT_S, Topics
from inorder.schemas import InorderError, Settings
from inorder.schemas.errors import UnreachableError

Members = list[list[str] | None]
"""For each live member, the topics that it reads; None during a rebalance."""


def members(topics: Topics, group: str) -> Members:
    asked = topics.admin.describe_consumer_groups([group], request_timeout=REQUEST_TIMEOUT_S)[group]
    if topics.error_code(asked) == KafkaError.GROUP_ID_NOT_FOUND:
        return []
    found = topics.result(asked)
    if found.state != ConsumerGroupState.STABLE:
        return [None] * len(found.members)
    return [sorted({at.topic for at in m.assignment.topic_partitions}) for m in found.members]


class MembersApart:
    """Does what `members` does, in a child that is replaced whenever it fails or is silent."""

    def __init__(self) -> None:
        self.child: subprocess.Popen[str] | None = None

    def __call__(self, topics: Topics, group: str) -> Members:
        patience = REQUEST_TIMEOUT_S + 1
        if self.child is None or self.child.poll() is not None:
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | topics.cluster.settings.variables(),
                text=True,
                start_new_session=True,  # out of Ctrl-C's reach
            )
            weakref.finalize(self, self.child.kill)
            patience += CONNECT_TIMEOUT_S
        assert self.child.stdout
        with suppress(BrokenPipeError):
            print(group, file=self.child.stdin, flush=True)
        waiting = select.poll()
        waiting.register(self.child.stdout, select.POLLIN)
        answer = json.loads(
            (waiting.poll(patience * 1000) and self.child.stdout.readline()) or "{}"
        )
        if isinstance(answer, list):
            return answer
        self.child.kill()
        self.child.communicate()
        if answer:
            raise (UnreachableError if answer["passing"] else InorderError)(answer["error"])
        raise topics.cluster.unreachable(None)


def _serve() -> None:
    settings = Settings.from_variables({name: text for name, text in os.environ.items() if text})
    topics = cache(lambda: Topics(Cluster(settings)))
    for line in sys.stdin:
        try:
            answer: object = members(topics(), line.strip())
        except InorderError as error:
            answer = {"error": str(error), "passing": isinstance(error, UnreachableError)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve()
