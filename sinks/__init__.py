"""Stores events and keeps their tables in PostgreSQL."""
