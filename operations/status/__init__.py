"""How a pipeline is doing, from PostgreSQL and Kafka."""
