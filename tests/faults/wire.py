"""A relay between a sink and PostgreSQL, for faults that must strike at an exact statement."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field

from psycopg.conninfo import conninfo_to_dict, make_conninfo

COPY, COMMIT = b'COPY "', b"COMMIT\0"


@dataclass
class Trap:
    statements: list
    strike: object
    connection: object = None
    sprung: threading.Event = field(default_factory=threading.Event)

    def watch(self, data, client, server):
        """The statements must all pass on one connection."""
        if self.statements and self.statements[0] in data and self.connection in (None, client):
            self.connection, self.statements = client, self.statements[1:]
            if not self.statements:
                self.strike(client, server)
                self.sprung.set()


class Wire:
    """`url` leads to `database`, through here."""

    def __init__(self, database):
        target = conninfo_to_dict(database)
        self._target = target["host"], int(target.get("port", 5432))
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        self.url = make_conninfo(database, host="127.0.0.1", port=port, sslmode="disable")
        self._trap = None
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        _cut(self._listener)

    def at(self, statements, strike, timeout):
        """Call `strike(client, server)` when the last of `statements` is about to pass.

        Returns whether that happened within `timeout`.
        """
        trap = self._trap = Trap(statements, strike)
        trap.sprung.wait(timeout)
        self._trap = None
        return trap.sprung.is_set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(self._target)
                except OSError:
                    _cut(client)
                    continue
                for end in (client, server):  # before a carrier can close them
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for ends in ((client, server, True), (server, client, False)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target, watched):
        with suppress(OSError):
            while data := source.recv(1 << 18):
                if watched and (trap := self._trap):
                    trap.watch(data, source, target)
                target.sendall(data)
        _cut(source)
        _cut(target)


def lose_statement(_, server):
    _cut(server)


def lose_answer(client, _):
    """The server gets the statement, and the client never learns what came of it."""
    client.shutdown(socket.SHUT_WR)


def _cut(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
