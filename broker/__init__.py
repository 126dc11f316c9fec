"""What producers, processors and sinks share in talking to Kafka."""
