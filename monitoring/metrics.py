"""What workers count for Prometheus."""

from prometheus_client import Counter, Gauge, Histogram

RECORDS_READ = Counter("inorder_processor_records", "Records read from Kafka.", ["stream"])
AGGREGATED = Counter(
    "inorder_processor_aggregated_events",
    "Events that left the processor with their partial aggregates.",
    ["stream"],
)
HELD_BYTES = Gauge("inorder_processor_held_bytes", "Size of the reorder buffer.", ["stream"])
OUTCOMES = Counter(
    "inorder_sink_events",
    "Events by outcome: applied (some of them late), repeated or dead; and keys repaired.",
    ["stream", "outcome"],
)
TRANSACTION_SECONDS = Histogram(
    "inorder_sink_transaction_seconds", "Time to apply one round of batches.", ["stream"]
)
