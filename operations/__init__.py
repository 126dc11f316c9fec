"""What an operator does to a pipeline: migrate, audit, rebuild, prune, forget and recover."""

from inorder.postgres.statements import load_statements

load_statements(__name__)
