"""A disk of PostgreSQL's own, which a fault can fill. Mounting one takes root, on Linux."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

SIZE = "14g"
"""At most. It is in memory, and takes only what is used."""


class Disk:
    def __init__(self, folder):
        self._folder = folder

    @contextmanager
    def full(self):
        while self._resize(shutil.disk_usage(self._folder).used):  # fails if more is used by now
            pass
        try:
            yield
        finally:
            assert not self._resize(SIZE)

    def _resize(self, size):
        command = ["mount", "-o", f"remount,size={size}", self._folder]
        return subprocess.run(command, capture_output=True).returncode


@contextmanager
def own_disk(postgres, folder):
    """Move a running server's data to a new disk. Yields None where none can be mounted."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={SIZE}", "tmpfs", folder]
    if sys.platform != "linux" or os.geteuid() or subprocess.run(mount).returncode:
        yield None
        return
    try:
        postgres.stop()
        subprocess.run(["mv", postgres.data_folder, folder / "data"], check=True)
        postgres.data_folder.symlink_to(folder / "data")
        postgres.start()
        yield Disk(folder)
    finally:
        postgres.kill()
        subprocess.run(["umount", "--lazy", folder], check=True)
