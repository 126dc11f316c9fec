"""PostgreSQL's errors, by the response that each calls for."""

from inorder.schemas.errors import InorderError


class ClashError(InorderError):
    """Another transaction was in the way. Nothing was written, and trying again is safe."""


class NotMigratedError(InorderError):
    def __init__(self, what: str) -> None:
        super().__init__(f"The database lacks {what}; run `inorder migrate`.")
