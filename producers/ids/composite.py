"""IDs that say when and where they were made."""

import os
import socket
import threading
import time
import zlib

_NODE = f"{zlib.crc32(socket.gethostname().encode()):08x}"


def composite_id() -> str:
    """Nanoseconds, node, process, thread and 64 random bits, in hexadecimal. Sorts by time."""
    place = f"{_NODE}-{os.getpid():x}-{threading.get_native_id():x}"
    return f"{time.time_ns():016x}-{place}-{os.urandom(8).hex()}"
