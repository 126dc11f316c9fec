"""Who is in a consumer group.

librdkafka can abort the process if a connection drops during this request, so
a server asks through a child process: this module, which answers a line with a line.
"""

import json
import os
import subprocess
import sys
import weakref
from contextlib import suppress
from functools import cache

from confluent_kafka import KafkaError, KafkaException

from inorder.broker.clients import Cluster
from inorder.broker.topics import REQUEST_TIMEOUT_S, Topics
from inorder.schemas import InorderError, Settings
from inorder.schemas.errors import UnreachableError


def members(topics: Topics, group: str) -> list[str]:
    """The client IDs of a group's live members."""
    asked = topics.admin.describe_consumer_groups([group], request_timeout=REQUEST_TIMEOUT_S)[group]
    error = asked.exception()
    if isinstance(error, KafkaException) and error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND:
        return []
    return [member.client_id for member in topics.result(asked).members]


class MembersApart:
    """Does what `members` does, in a child that starts when needed and ends with its input."""

    def __init__(self) -> None:
        self.child: subprocess.Popen[str] | None = None

    def __call__(self, topics: Topics, group: str) -> list[str]:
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
        assert self.child.stdout
        with suppress(BrokenPipeError):
            print(group, file=self.child.stdin, flush=True)
        match json.loads(self.child.stdout.readline() or "null"):
            case [*client_ids]:
                return client_ids
            case {"error": message, "passing": passing}:
                raise (UnreachableError if passing else InorderError)(message)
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
