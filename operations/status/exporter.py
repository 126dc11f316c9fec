"""The whole pipeline's state as Prometheus gauges. The API serves them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from inorder.operations.status.monitor import Status

PERIOD = timedelta(minutes=5)


@dataclass(frozen=True)
class _Gauge:
    name: str
    help: str
    read: Callable[[Status], float | dict[str, int] | None]
    label: str = ""
    """What the keys are, where `read` gives several values."""


_GAUGES = (
    _Gauge("stuck", "1 while `inorder status` names a problem.", lambda s: bool(s.problems)),
    _Gauge("lag_records", "Records that wait.", lambda s: vars(s.lag) if s.lag else None, "stage"),
    _Gauge(
        "workers",
        "Live members of the consumer groups.",
        lambda s: {"processor": s.processors, "sink": s.sinks},
        "stage",
    ),
    _Gauge(
        "complete_through_timestamp_seconds",
        "The event time before which only late events can still change the tables.",
        lambda s: s.complete_through.timestamp() if s.complete_through else None,
    ),
    _Gauge(
        "reorder_hold_seconds",
        "The reorder window plus its grace.",
        lambda s: s.reorder.longest_hold.total_seconds(),
    ),
    _Gauge(
        "recent_events",
        "Events of the last five minutes, by outcome.",
        lambda s: vars(s.counts),
        "outcome",
    ),
    _Gauge("dead_letters", "Stored dead letters, up to 100,000.", lambda s: s.dead_letters),
    _Gauge("anomalies", "Stored anomalies, up to 100,000.", lambda s: s.anomalies),
    _Gauge("unrolled_deltas", "Deltas not rolled up, up to 100,000.", lambda s: s.unrolled_deltas),
)


@dataclass(frozen=True, eq=False)
class PipelineMetrics(Collector):
    """`statuses` count over `PERIOD`, and are None for the streams that could not be read."""

    statuses: Sequence[tuple[str, Status | None]]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        up = GaugeMetricFamily(
            "inorder_up", "1 if Kafka and PostgreSQL gave the stream's state.", labels=["stream"]
        )
        for stream, status in self.statuses:
            up.add_metric([stream], status is not None)
        yield up
        for gauge in _GAUGES:
            labels = ["stream", gauge.label] if gauge.label else ["stream"]
            family = GaugeMetricFamily(f"inorder_{gauge.name}", gauge.help, labels=labels)
            for stream, status in self.statuses:
                value = gauge.read(status) if status else None
                if isinstance(value, dict):
                    for label, each in value.items():
                        family.add_metric([stream, label], each)
                elif value is not None:
                    family.add_metric([stream], value)
            yield family
