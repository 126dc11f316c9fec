"""One configuration for every Kafka client, and what its errors mean."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from inorder.broker.oauth import Tokens
from inorder.schemas.errors import InorderError, UnreachableError
from inorder.schemas.settings import Settings

SESSION_TIMEOUT_S = 6  # the least that a broker allows by default
CONNECT_TIMEOUT_S = 10
REFUSED_TIMEOUT_S = 2
MESSAGE_BYTES = 1_000_000

log = logging.getLogger("inorder.kafka")
Client = TypeVar("Client")
Properties = Mapping[str, Any]
_UNTUNED: Properties = {}
_CURE = "check INORDER_KAFKA, or start one with `inorder up`"
_SILENCE_CURE = "check INORDER_KAFKA and INORDER_KAFKA_SECURITY_PROTOCOL"

_REFUSALS = {
    KafkaError._AUTHENTICATION,
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
}
# librdkafka would step over such records, and they would vanish.
_UNREADABLE = {KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED}
_OUTAGES = {
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._DESTROY_BROKER,
    KafkaError._OUTDATED,
    KafkaError._RESOLVE,
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._TRANSPORT,
    KafkaError._WAIT_COORD,
    KafkaError.BROKER_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NETWORK_EXCEPTION,
    KafkaError.NOT_CONTROLLER,
    KafkaError.NOT_COORDINATOR,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.REPLICA_NOT_AVAILABLE,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
}


class Cluster:
    """Makes clients for the cluster in `settings`.

    The user's properties override our tuning, but never a property that a promise rests on.
    """

    def __init__(self, settings: Settings) -> None:
        if not settings.kafka:
            raise InorderError(
                "No Kafka is configured: set INORDER_KAFKA to its host:port, or run `inorder up`."
            )
        self.settings = settings
        self.id = ""
        """The cluster's own ID, once a client has reached it."""
        self._refusal: KafkaError | None = None
        self._last_error: KafkaError | None = None
        self._warned_at = float("-inf")
        self._connected = False

    def admin(self, required: Properties = _UNTUNED) -> AdminClient:
        """A client that has reached the cluster. Raises promptly if it cannot."""
        admin = self._create(AdminClient, {}, required)
        self.reach(admin)
        return admin

    def producer(self, tuning: Properties = _UNTUNED, required: Properties = _UNTUNED) -> Producer:
        """An idempotent producer that partitions by key as Java clients do."""
        return self._create(
            Producer,
            {"compression.type": "lz4", "partitioner": "murmur2_random", **tuning},
            {"enable.idempotence": True, "acks": "all", **required},
        )

    def consumer(
        self, group: str, tuning: Properties = _UNTUNED, required: Properties = _UNTUNED
    ) -> Consumer:
        """A consumer that reads only committed records, and never commits or skips by itself."""
        return self._create(
            Consumer,
            {
                "session.timeout.ms": SESSION_TIMEOUT_S * 1000,
                "heartbeat.interval.ms": 1000,
                "fetch.queue.backoff.ms": 10,
                "fetch.max.bytes": 2 << 20,
                "queued.max.messages.kbytes": 32 << 10,
                **tuning,
            },
            {
                "group.id": group,
                "group.protocol": "classic",
                "partition.assignment.strategy": "roundrobin",
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "enable.partition.eof": False,
                "auto.offset.reset": "error",
                "message.max.bytes": MESSAGE_BYTES,  # a consumer takes larger records all the same
                **required,
            },
        )

    def reach(self, client: AdminClient | Producer) -> None:
        """Return once a broker has answered `client`."""
        began, patience = time.monotonic(), 1
        while True:
            try:
                self.id = client.list_topics(timeout=patience).cluster_id or ""
            except KafkaException:
                client.poll(0)
                self.check()
                refused = "refused" in str(self._last_error) or "resolve" in str(self._last_error)
                if refused and time.monotonic() > began + REFUSED_TIMEOUT_S:
                    raise self.unreachable(self._last_error) from None
                if time.monotonic() > began + CONNECT_TIMEOUT_S:
                    raise self.unreachable(self._last_error, _SILENCE_CURE) from None
                if not self._last_error:  # the cluster may just be large or far away
                    patience = CONNECT_TIMEOUT_S
            else:
                self._connected = True
                return

    def check(self) -> None:
        """Raise if Kafka has told a client something that retrying cannot mend."""
        if self._refusal:
            raise self.explain(self._refusal)

    def forgive(self) -> bool:
        """Forget a refusal, to try again. False if it has left a client unusable."""
        if self._refusal and self._refusal.fatal():
            return False
        self._refusal = None
        return True

    def explain(self, error: KafkaError) -> InorderError:
        if _is_refusal(error):
            return InorderError(
                f"Kafka at {self.settings.kafka} refused us ({_brief(error)}); check the "
                "INORDER_KAFKA_SASL_* and INORDER_KAFKA_SSL_* settings and the user's ACLs."
            )
        if not error.fatal() and (error.retriable() or error.code() in _OUTAGES):
            return self.unreachable(error)
        return InorderError(f"Kafka at {self.settings.kafka} reports: {_brief(error)}.")

    def unreachable(self, error: KafkaError | None, cure: str = _CURE) -> UnreachableError:
        cause = f" ({_brief(error)})" if error else ""
        return UnreachableError(f"Kafka at {self.settings.kafka} does not answer{cause}; {cure}.")

    def note(self, error: KafkaError) -> None:
        """Take in an error that a client reported. librdkafka retries the passing ones itself."""
        if error.fatal() or _is_refusal(error) or error.code() in _UNREADABLE:
            self._refusal = error
        elif error.code() != KafkaError._ALL_BROKERS_DOWN:  # which would hide why they are
            self._last_error = error
        if self._connected and not self._refusal and time.monotonic() > self._warned_at + 10:
            self._warned_at = time.monotonic()
            log.warning("Waiting for Kafka: %s", _brief(error))

    def _create(
        self, make: Callable[[dict[str, Any]], Client], tuning: Properties, required: Properties
    ) -> Client:
        tokens = Tokens(self.settings.oauth_callback) if self.settings.oauth_callback else None
        properties = {
            "client.id": "inorder",
            "reconnect.backoff.max.ms": 1000,
            "socket.keepalive.enable": True,
            "socket.nagle.disable": True,
            "topic.metadata.refresh.interval.ms": 5000,  # added partitions are noticed by this
            "allow.auto.create.topics": False,
            "enable.metrics.push": False,
            "log_level": 0,  # errors reach `note`
            **tuning,
            **(tokens.properties if tokens else {}),
            **self.settings.kafka_properties,
            **required,
            "bootstrap.servers": self.settings.kafka,
            "error_cb": self.note,
        }
        try:
            client = make(properties)
        except KafkaException as error:
            raise InorderError(
                f"An INORDER_KAFKA_* setting is wrong: {_brief(error.args[0])}."
            ) from None
        if tokens and tokens.failure:
            raise InorderError(tokens.failure)
        return client


def _is_refusal(error: KafkaError) -> bool:
    """A connection cut in the middle of a handshake has these codes too, but is an outage."""
    text = error.str() or ""
    if error.code() == KafkaError._SSL:
        return "certificate" in text
    return error.code() in _REFUSALS and "Local: " not in text


def _brief(error: KafkaError) -> str:
    return " ".join((error.str() or error.name()).split(" (after ")[0].split())
