"""Tells whether a user's function has changed."""

import inspect
import json
from typing import Any


def digest(guard: Any) -> str:
    """A guard's source and the plain constants that it reads. Code that it calls is not seen."""
    try:
        source, reads = inspect.getsource(guard), inspect.getclosurevars(guard)
    except (OSError, TypeError):  # typed at a prompt, or not a function
        return str(getattr(guard, "__qualname__", type(guard).__qualname__))
    constants = {
        name: str(value)
        for name, value in {**reads.globals, **reads.nonlocals}.items()
        if type(value).__name__ in ("str", "int", "float", "bool", "Decimal", "timedelta")
    }
    return " ".join([*source.split(), json.dumps(constants, sort_keys=True)])
