"""Validates, reorders and aggregates events. `core` is pure, and `agent` runs it on Kafka."""
