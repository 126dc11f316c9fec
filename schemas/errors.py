"""Failures that a person can act on. Each message is one line: the cause, then the cure."""


class InorderError(Exception):
    """Something that waiting will not mend."""


class UnreachableError(InorderError):
    """Kafka or PostgreSQL does not answer. A running worker waits; a command stops."""


class DeclarationError(InorderError):
    """A stream or one of its tables is declared wrongly."""


class InvalidEventError(InorderError, ValueError):
    """An event cannot be stored. The message is what its dead letter gives as the reason."""

    def __init__(self, problem: str, field: str | None = None) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.field = field
