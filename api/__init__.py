"""The HTTP API: publishes events, and reads the tables."""
