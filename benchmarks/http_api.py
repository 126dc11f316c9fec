"""`python -m benchmarks.http_api`: the API beside an empty FastAPI route, and `wait=applied`."""

import asyncio
import json
import multiprocessing
import re
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from statistics import median, quantiles

import click
import psutil
import uvloop
from fastapi import FastAPI, Response

from inorder.api import server
from inorder.api.access import READ_TOKEN, WRITE_TOKEN
from inorder.broker.clients import Cluster
from inorder.broker.topics import Topics
from inorder.operations.migrate import migrate
from inorder.stack.folder import LOOPBACK
from inorder.stack.workers import run_api, run_workers

from .report import Row, report
from .session import session

PATH = "/streams/reservations/events"
TOKEN = secrets.token_hex(16)
BATCH = 1_000
_LENGTH = re.compile(rb"content-length: (\d+)")


@dataclass(frozen=True)
class Load:
    name: str
    port: int
    pid: int
    connections: int
    events: int = 1
    query: str = ""

    def requests(self) -> list[bytes]:
        """Ready bytes, so that the client takes little of the machine. IDs and times are absent."""
        made = []
        for start in range(0, 20_000, self.events):
            events = [
                {"reservation_id": str(n), "user_id": f"user{n % 1000}", "action": "register"}
                for n in range(start, start + self.events)
            ]
            body = json.dumps(events if self.events > 1 else events[0])
            made.append(
                f"POST {PATH}{self.query} HTTP/1.1\r\nHost: localhost\r\n"
                f"Authorization: Bearer {TOKEN}\r\nContent-Type: application/json\r\n"
                f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
            )
        return made


@dataclass(frozen=True)
class Result:
    delays_s: list[float]
    seconds: float
    cpu_s: float


async def drive(load: Load, seconds: float) -> Result:
    """Each connection sends its next request as soon as the last is answered."""
    requests, delays = load.requests(), list[float]()
    success = b"HTTP/1.1 200" if load.query else b"HTTP/1.1 202"

    async def connection() -> None:
        reader, writer = await asyncio.open_connection(LOOPBACK, load.port, limit=1 << 20)
        while (sent := time.perf_counter()) < started + seconds:
            writer.write(requests[len(delays) % len(requests)])
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(_LENGTH.findall(head)[0]))
            if not head.startswith(success):
                raise click.ClickException(f"{load.name}: {head[:12].decode()} {body.decode()}")
            delays.append(time.perf_counter() - sent)
        writer.close()

    def cpu_s() -> float:
        return sum(psutil.Process(load.pid).cpu_times()[:2])

    started, cpu_before = time.perf_counter(), cpu_s()
    await asyncio.gather(*(connection() for _ in range(load.connections)))
    return Result(delays, time.perf_counter() - started, cpu_s() - cpu_before)


def serve_nothing(listener: socket.socket) -> None:
    app = FastAPI()

    @app.post(PATH)
    async def empty() -> Response:
        return Response(status_code=202)

    server.run(app, listener)


@contextmanager
def empty_route() -> Iterator[tuple[int, int]]:
    """The port and the process ID of a server that is configured as ours is."""
    with socket.create_server((LOOPBACK, 0)) as listener:
        child = multiprocessing.get_context("spawn").Process(target=serve_nothing, args=[listener])
        child.start()
        try:
            yield listener.getsockname()[1], child.pid or 0
        finally:
            child.kill()


def row(load: Load, results: list[Result]) -> Row:
    delays = [delay for result in results for delay in result.delays_s]
    cpu_s = sum(result.cpu_s for result in results) / len(delays) / load.events
    return {
        "Request": load.name,
        "Connections": str(load.connections),
        "Events/s": f"{median(len(r.delays_s) * load.events / r.seconds for r in results):,.0f}",
        "Server CPU per event, µs": f"{cpu_s * 1e6:,.0f}",
        "Median, ms": f"{median(delays) * 1e3:.1f}",
        "p99, ms": f"{quantiles(delays, n=100, method='inclusive')[-1] * 1e3:.1f}",
    }


@click.command()
@click.option("--seconds", default=2.0, show_default=True, help="The length of one run.")
@click.option("--runs", default=3, show_default=True)
@click.option("--connections", default=64, show_default=True, help="For single posts.")
def main(seconds: float, runs: int, connections: int) -> None:
    """One API process. Workers run for `wait=applied` only: the rest measures acceptance."""
    bench = click.get_current_context().with_resource(session())
    migrate(settings := bench.settings)
    variables = settings.variables() | {READ_TOKEN: secrets.token_hex(16), WRITE_TOKEN: TOKEN}
    topics, results = Topics(Cluster(settings)), dict[Load, list[Result]]()

    def measure(*loads: Load) -> int:
        """Returns how many events the API acknowledged, those of the warm-up included."""
        acknowledged = 0
        for run in range(runs + 1):
            for load in loads:
                result = uvloop.run(drive(load, seconds))
                acknowledged += len(result.delays_s) * load.events * (load.pid == api.process.pid)
                results.setdefault(load, []).extend([result] if run else [])
        return acknowledged

    with ExitStack() as stack:
        folder = bench.new_folder()
        api = stack.enter_context(run_api(variables, folder, folder))
        ours = int(api.url.rpartition(":")[2]), api.process.pid
        with run_workers(["processor", "sink"], variables, folder) as workers:
            acknowledged = measure(Load("`wait=applied`, one event", *ours, 1, 1, "?wait=applied"))
            workers.check()
        empty = Load("Empty FastAPI route", *stack.enter_context(empty_route()), connections)
        single, batched = (
            Load("One event", *ours, connections),
            Load(f"{BATCH:,} events", *ours, 4, BATCH),
        )
        acknowledged += measure(empty, single, batched)
        stored = sum(topics.ends(topics.find(f"{settings.namespace}.reservations")).values())
        if stored != acknowledged:
            raise click.ClickException(f"Kafka has {stored:,} of {acknowledged:,} events.")

    report("http-api", [row(load, found) for load, found in results.items()])


if __name__ == "__main__":
    main()
