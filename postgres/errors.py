"""PostgreSQL's errors, by the response that each calls for.

The codes are those of "Appendix A. PostgreSQL Error Codes" in its manual. psycopg's own classes do
not tell the response: its `OperationalError` covers a lost connection and a missing replica
identity alike.
"""

import psycopg

from inorder.schemas.errors import InorderError, UnreachableError

_CLASH = (
    "40001",  # serialization_failure
    "40P01",  # deadlock_detected
    "55P03",  # lock_not_available
    "23505",  # unique_violation: two writers took one ID or key for new
)
# A restore passes through all of these: it drops keys first and builds them last.
_MISSING = (
    "3F000",  # invalid_schema_name
    "42P01",  # undefined_table
    "42P10",  # invalid_column_reference, for an ON CONFLICT that has no index
)
_DISCONNECTED = (
    "08",  # connection exception
    "57P",  # shutdown, crash, start-up, database dropped, idle_session_timeout
    "25P03",  # idle_in_transaction_session_timeout
    "25P04",  # transaction_timeout
    "40003",  # statement_completion_unknown
)
_UNAVAILABLE = (
    "53",  # insufficient resources: disk, memory or connections
    "58",  # system error, such as of I/O
    "25006",  # read_only_sql_transaction, as on a standby
)
_DEPENDED_ON = "2BP01"  # dependent_objects_still_exist
_CANCELLED = "57014"  # query_canceled, by statement_timeout or by an administrator
_LOGIN_REFUSED = ("authentication failed", "no password", "pg_hba.conf", "does not exist")
"""libpq gives no code for a failure to connect, only the server's words."""


class ClashError(InorderError):
    """Another transaction was in the way. Nothing was written, and trying again is safe."""


class NotMigratedError(InorderError):
    def __init__(self, what: str) -> None:
        super().__init__(f"The database lacks {what}; run `inorder migrate`.")


class StatementError(InorderError):
    """PostgreSQL refused a statement, and will do so again until someone changes something."""

    def __init__(self, error: psycopg.Error) -> None:
        message = message_of(error)
        if error.sqlstate == _DEPENDED_ON:  # other details may quote a row's values
            users = "; ".join((error.diag.message_detail or "").splitlines())
            message += f" ({users}); drop or change that first"
        super().__init__(f"PostgreSQL refused a statement: {message}.")
        self.sqlstate = error.sqlstate


class StatementTimeoutError(StatementError):
    """A statement was cancelled. A smaller one may succeed."""


def explain(error: psycopg.Error, schema: str, setting: str = "INORDER_DATABASE") -> InorderError:
    """Our error for one of psycopg's. `setting` is where the user gave the database's URL."""
    code, message = error.sqlstate or "", message_of(error)
    if not code and isinstance(error, psycopg.OperationalError):
        code = "28" if any(words in message for words in _LOGIN_REFUSED) else "08"
    if code.startswith(_CLASH):
        return ClashError(f"PostgreSQL reports a conflict: {message}.")
    if code.startswith(_MISSING):
        return NotMigratedError(f"tables in the schema {schema} ({message})")
    if code.startswith("28"):  # invalid authorization specification
        return InorderError(f"PostgreSQL refused us ({message}); check {setting}.")
    if code.startswith(_DISCONNECTED):
        return UnreachableError(
            f"PostgreSQL does not answer ({message}); check {setting}, "
            "or start one with `inorder up`."
        )
    if code.startswith(_UNAVAILABLE):
        return UnreachableError(
            f"PostgreSQL cannot do the work now ({message}); check that {setting} names a "
            "primary that takes writes and has room."
        )
    return (StatementTimeoutError if code == _CANCELLED else StatementError)(error)


def message_of(error: psycopg.Error) -> str:
    """PostgreSQL's own message, on one line."""
    first_line = error.diag.message_primary or str(error).partition("\n")[0]
    return " ".join(first_line.removeprefix("connection failed: ").split())
