"""Publish an event if, and only if, the application's own transaction commits."""

from inorder.producers.database import INSTALL_SQL, install
from inorder.producers.outbox.adding import add, add_async

__all__ = ["INSTALL_SQL", "add", "add_async", "install"]
