"""`streams.py` with two tables kept in other ways, so that `migrate` rebuilds them."""

from dataclasses import replace

from streams import *  # noqa: F403
from streams import user_activity as _activity

_tables = {
    "users": replace(_activity.tables["users"], feed=True),
    "friend_counts": replace(_activity.tables["friend_counts"], strategy="trigger"),
}
user_activity = replace(_activity, tables=_activity.tables | _tables)
del _activity
