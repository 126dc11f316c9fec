"""The HTTP API: publishes events, and reads the tables."""

from inorder.postgres.statements import load_statements

load_statements(__name__)
