"""A durable PostgreSQL on loopback."""

import os
import secrets
import shutil
import signal
import stat
import sys
from pathlib import Path

import platformdirs
import psycopg

from inorder.schemas.errors import InorderError
from inorder.stack.folder import LOOPBACK, port_for, write_private
from inorder.stack.install import conda_prefix
from inorder.stack.process import Process
from inorder.stack.server import Server

PACKAGE = "postgresql=18"
USER = DATABASE = "inorder"

# Appended to a new cluster's postgresql.conf. fsync and synchronous_commit stay on.
SETTINGS = {
    "max_connections": "200",
    "shared_buffers": "512MB",
    "work_mem": "32MB",
    "maintenance_work_mem": "256MB",
    # After a checkpoint each page is logged whole, so random index inserts want few checkpoints.
    "max_wal_size": "4GB",
    "checkpoint_timeout": "15min",
    "random_page_cost": "1.1",
    "jit": "off",
    "timezone": "UTC",
    "log_timezone": "UTC",
}


class Postgres(Server):
    """The cluster in `folder`/postgres, created if need be and not yet started.

    `url` is its libpq URL, `bin_folder` holds psql and pg_dump, and `data_folder` is PGDATA.
    """

    def __init__(self, folder: Path, cache: Path) -> None:
        self._user = _unprivileged_user()
        if self._user and not _open_to_all(cache):
            cache = _system_cache()
        self.bin_folder = conda_prefix("PostgreSQL", cache, PACKAGE) / "bin"
        self.data_folder = folder / "postgres"
        self._log = folder / "logs" / "postgres.log"
        self._password_file = folder / "postgres.password"
        self.port = port_for(folder, "postgres")
        self.address = f"{LOOPBACK}:{self.port}"
        if not self.data_folder.exists():
            self._create_cluster()
        self._server_url = f"postgresql://{USER}:{self._password()}@{self.address}"
        self.url = f"{self._server_url}/{DATABASE}"
        self.process = self._program(
            "postgres",
            self.data_folder,
            f"--port={self.port}",
            f"--listen_addresses={LOOPBACK}",
            "--unix_socket_directories=",
        )

    def is_ready(self) -> bool:
        try:
            self._connect().close()
        except psycopg.OperationalError:
            return False
        return True

    def start(self) -> None:
        super().start()
        with self._connect() as connection:
            known = connection.execute("SELECT FROM pg_database WHERE datname = %s", [DATABASE])
            if not known.rowcount:
                connection.execute(f"CREATE DATABASE {DATABASE}")

    def _connect(self) -> psycopg.Connection:
        return psycopg.connect(f"{self._server_url}/postgres", autocommit=True, connect_timeout=5)

    def _password(self) -> str:
        try:
            return self._password_file.read_text().strip()
        except FileNotFoundError:
            raise InorderError(
                f"{self._password_file} is missing. Restore it, or delete {self.data_folder.parent}"
                " to start again with no data."
            ) from None

    def _create_cluster(self) -> None:
        """Build the cluster aside and rename it, so that an interrupted attempt leaves none."""
        write_private(self._password_file, secrets.token_hex(16))
        draft = self.data_folder.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        data = draft / "data"
        draft.mkdir(mode=0o700)
        data.mkdir(mode=0o700)
        password = shutil.copy(self._password_file, draft / "password")
        if self._user:
            for path in (draft, data, password):
                os.chown(path, *self._user)
        self._program(
            "initdb",
            data,
            f"--username={USER}",
            "--pwfile=../password",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            "--locale-provider=builtin",
            "--builtin-locale=C.UTF-8",
            *(f"--set={name}={value}" for name, value in SETTINGS.items()),
        ).run()
        data.rename(self.data_folder)
        shutil.rmtree(draft)

    def _program(self, name: str, data: Path, *arguments: str) -> Process:
        # The borrowed user may not be allowed through the folders above the data, such as /root.
        # We enter the folder for it, and it names the folder by a link that skips those above.
        location = "/proc/self/cwd" if self._user else data
        return Process(
            "PostgreSQL",
            [self.bin_folder / name, "-D", location, *arguments],
            self._log,
            env={"PATH": os.defpath, "LC_ALL": "C"},
            cwd=data,
            user=self._user,
            stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave.
            # No checkpoint and no flush, as with SIGKILL, but busy backends end with the server.
            crash_signal=signal.SIGQUIT,
        )


def _unprivileged_user() -> tuple[int, int] | None:
    """The user and group to run as when we are root, whom PostgreSQL refuses."""
    if os.geteuid() != 0:
        return None
    if sys.platform != "linux":
        raise InorderError("PostgreSQL does not run as root. Run this command without sudo.")
    import pwd  # Absent on Windows, where the commands that need no local stack still load.

    nobody = pwd.getpwnam("nobody")
    return nobody.pw_uid, nobody.pw_gid


def _open_to_all(folder: Path) -> bool:
    return all(p.exists() and p.stat().st_mode & stat.S_IXOTH for p in (folder, *folder.parents))


def _system_cache() -> Path:
    """Where root keeps programs for another user: PostgreSQL opens its own by their real path."""
    cache = platformdirs.site_cache_path("inorder")
    cache.mkdir(parents=True, exist_ok=True)
    cache.chmod(0o755)
    return cache
