"""Serves the application until SIGINT or SIGTERM."""

import ipaddress
import logging
import signal
import socket

import uvicorn
from starlette.types import ASGIApp

from inorder.api.access import READ_TOKEN, WRITE_TOKEN, Access
from inorder.api.app import create_app
from inorder.broker.clients import Cluster
from inorder.schemas import InorderError, Settings

KEEP_ALIVE_S = 75  # longer than a balancer's 60, so that we never close what it is about to use
SHUTDOWN_S = 20

log = logging.getLogger("inorder.api")


def serve(settings: Settings, access: Access, host: str, port: int) -> None:
    """Requests under way are answered before it returns."""
    Cluster(settings)  # a missing setting fails now, though a server that is down does not
    app = create_app(settings, access)
    with listen(host, port, access) as listener:
        run(app, listener)


def listen(host: str, port: int, access: Access) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found)  # IPv4 first
        if access.is_open and not ipaddress.ip_address(address[0]).is_loopback:
            raise InorderError(
                f"Other machines can reach {host}; set {READ_TOKEN}, {WRITE_TOKEN} or both, "
                "or leave out --host."
            )
        return socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise InorderError(
            f"Cannot listen on {host}, port {port} ({cause}); choose another --host or --port."
        ) from None


def run(app: ASGIApp, listener: socket.socket) -> None:
    config = uvicorn.Config(
        app,
        access_log=False,
        log_config=None,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=SHUTDOWN_S,
    )
    server = uvicorn.Server(config)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)  # uvicorn raises it again once it has stopped
    host, port = listener.getsockname()[:2]
    log.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    server.run([listener])
