"""A local PostgreSQL that lasts as long as this process, for `replay`."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

from inorder.stack.folder import claim
from inorder.stack.install import cache_folder
from inorder.stack.postgres import Postgres


@cache
def scratch_postgres() -> str:
    """Its URL. The first call installs it if need be, and starts it."""
    folder = Path(tempfile.mkdtemp(prefix="inorder-replay-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with claim(folder):
        postgres = Postgres(folder, cache_folder())
    atexit.register(postgres.stop)
    postgres.start()
    return postgres.url
