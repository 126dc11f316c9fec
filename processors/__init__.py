"""Validates, reorders and aggregates events. Only `agent` and `pump` touch the outside world."""
