"""Reads files of events. Unlike the clients, this loads Polars."""
