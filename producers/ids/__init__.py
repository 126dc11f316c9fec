"""Unique IDs. Each scheme is a callable with no arguments, so it can be a `default_factory`.

All are safe to share among threads and across a fork.
"""

from collections.abc import Callable
from uuid import UUID

from uuid_utils.compat import uuid4, uuid7

from inorder.producers.database import install
from inorder.producers.ids.composite import composite_id
from inorder.producers.ids.sequence import SequenceBlocks
from inorder.producers.ids.snowflake import Snowflake

NewId = Callable[[], UUID | int | str]

__all__ = ["NewId", "SequenceBlocks", "Snowflake", "composite_id", "install", "uuid4", "uuid7"]
