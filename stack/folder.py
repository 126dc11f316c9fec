"""A stack's folder: who is using it, its ports and its secrets."""

import json
import os
import random
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from inorder.schemas.errors import InorderError

LOOPBACK = "127.0.0.1"

# Below the ports that systems give to outgoing connections, one of which could otherwise take a
# server's port while it restarts.
PORT_RANGE = range(20_000, 32_000)

PORTS = "ports.json"
OWN_NAMES = ("env", "kafka", "lock", "postgres", "postgres.new", "postgres.password")


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Create the folder and be its only user. The claim ends with this process, however it ends."""
    with ExitStack() as stack:
        try:
            if not folder.exists():
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                (folder / ".gitignore").write_text("*\n")
            _refuse_foreign_files(folder)
            stack.enter_context(FileLock(folder / "lock", timeout=0))
        except Timeout:
            raise InorderError(
                f"A stack is already running in {folder}. Stop it, or choose another folder."
            ) from None
        except OSError as error:
            raise InorderError(
                f"Cannot keep data in {folder}: {error.strerror}. Choose another folder."
            ) from error
        yield


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, with one that only its owner can read."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as draft:
        draft.write(text)
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(path)


def port_for(folder: Path, name: str) -> int:
    """A free loopback port: the one that `name` had in this folder before, if still free."""
    record = folder / PORTS
    ports: dict[str, int] = json.loads(record.read_text()) if record.exists() else {}
    if name not in ports or not _is_free(ports[name]):
        # Not the shared generator: callers that seed it alike would pick the same ports.
        candidates = random.SystemRandom().sample(PORT_RANGE, 200)
        ports[name] = next(p for p in candidates if p not in ports.values() and _is_free(p))
        write_private(record, json.dumps(ports, indent=2))
    return ports[name]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0


def _refuse_foreign_files(folder: Path) -> None:
    """On a folder's first use, make sure that we would replace nothing of the user's."""
    if (folder / PORTS).exists():
        return
    for name in OWN_NAMES:
        if (folder / name).exists():
            raise InorderError(f"{folder / name} is not part of a stack. Choose another folder.")
    write_private(folder / PORTS, "{}")


def _is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True
