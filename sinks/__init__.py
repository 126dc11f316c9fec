"""Applies ordered events to PostgreSQL, in one transaction with their offsets."""

from inorder.postgres.statements import load_statements

load_statements(__name__)
