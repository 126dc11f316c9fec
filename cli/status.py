"""`inorder status`."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any

import click

from inorder.cli.options import chosen_streams, stream_option, with_settings

if TYPE_CHECKING:
    from inorder.operations.status.advice import Advice, Lateness
    from inorder.operations.status.monitor import Status
    from inorder.schemas import Settings

    Report = list[tuple[Status, Lateness]]

WATCH_EVERY_S = 2
WATCH_SHARE = 0.05
"""Of the time, the most that watching spends on reading."""


@click.command(epilog="Example: inorder status --watch --since 15m")
@with_settings()
@stream_option
@click.option("--json", "as_json", is_flag=True, help="One JSON object; with --watch, one a line.")
@click.option("--watch", is_flag=True, help="Refresh until interrupted.")
@click.option(
    "--since",
    metavar="DURATION",
    default="1d",
    show_default=True,
    help="The period of the counts and the advice, up to a day.",
)
@click.option(
    "--stuck-after",
    metavar="DURATION",
    default="60s",
    show_default=True,
    help="How long a live worker may stand still.",
)
def status(
    settings: "Settings",
    stream: str | None,
    as_json: bool,
    watch: bool,
    since: str,
    stuck_after: str,
) -> None:
    """Show lag, freshness, rejects and window advice. Exit 1 if anything is stuck."""
    from inorder.operations.status.advice import Lateness
    from inorder.operations.status.monitor import Monitor
    from inorder.postgres.database import Database
    from inorder.schemas.settings import parse_duration

    streams, period = chosen_streams(settings, stream), parse_duration(since, "--since")
    if period > timedelta(days=1):
        raise click.BadParameter("counts are kept for a day; use 1d at most.", param_hint="--since")
    monitor = Monitor(settings, parse_duration(stuck_after, "--stuck-after"), lasting=watch)
    show = _print_json if as_json else _print_text

    with Database(settings) as db:

        def read() -> "Report":
            statuses = [monitor.status(db, each, period) for each in streams]
            with db.transaction():
                return [(found, Lateness.read(db, found.stream, period)) for found in statuses]

        if watch:
            with suppress(KeyboardInterrupt):
                _watch(read, lambda report: show(report, period), as_json)
            return
        show(report := read(), period)
    if any(found.problems for found, _ in report):
        raise SystemExit(1)


def _watch(read: Callable[[], "Report"], show: Callable[["Report"], None], as_json: bool) -> None:
    from inorder.schemas.errors import UnreachableError

    while True:
        began, pause = monotonic(), float(WATCH_EVERY_S)
        try:
            report = read()
        except UnreachableError as outage:
            failure = json.dumps({"ok": False, "error": str(outage)})
            click.echo(failure if as_json else f"Waiting: {outage}")
        else:
            pause = max(pause, (monotonic() - began) / WATCH_SHARE)
            if not as_json:
                click.clear()
            show(report)
        sleep(min(pause, 5 * WATCH_EVERY_S))


def _print_json(report: "Report", period: timedelta) -> None:
    from inorder.operations.status.monitor import as_json

    streams: dict[str, Any] = {
        found.stream: as_json(found)
        | {"measured": lateness.events, "out_of_order": lateness.out_of_order}
        | {"advice": as_json(lateness.advice())}
        for found, lateness in report
    }
    ok = not any(found.problems for found, _ in report)
    click.echo(json.dumps({"ok": ok, "period_s": period.total_seconds(), "streams": streams}))


def _print_text(report: "Report", period: timedelta) -> None:
    from inorder.monitoring.terminal import plain

    for found, lateness in report:
        verdict, colour = _verdict(found)
        click.echo(f"{click.style(found.stream, bold=True)}: {click.style(verdict, colour)}")
        for problem in found.problems:
            click.secho(f"  ! {plain(problem)}", fg="red")
        for notice in found.notices:
            click.secho(f"  * {plain(notice)}", fg="yellow")
        for label, text in (*_facts(found, period), *_advice(found, lateness)):
            click.echo(f"  {click.style(label.ljust(12), dim=True)}{text}")
        click.echo()


def _verdict(found: "Status") -> tuple[str, str]:
    if found.problems:
        return "stuck", "red"
    if not (found.processors and found.sinks):
        return "stopped, with nothing waiting", "yellow"
    return f"running, {found.events_per_s:,.1f} events/s", "green"


def _facts(found: "Status", period: timedelta) -> Iterator[tuple[str, str]]:
    from inorder.operations.status.monitor import MOST_COUNTED

    def rows(count: int) -> str:
        return f"{count:,}{'+' * (count >= MOST_COUNTED)}"

    counts = found.counts
    skipped = f", {counts.skipped:,} skipped" if counts.skipped else ""
    yield "Workers", f"processors {found.processors}, sinks {found.sinks}"
    if lag := found.lag:
        yield "Lag", f"{lag.processor:,} at the processors, {lag.sink:,} at the sinks"
    if found.complete_through and found.staleness is not None:
        ago = _duration(timedelta(seconds=round(found.staleness.total_seconds())))
        yield "Complete", f"through {found.complete_through:%Y-%m-%d %H:%M:%S %Z}, {ago} ago"
    else:
        yield "Complete", "not known until every partition has been read"
    yield (
        f"Last {_duration(period)}",
        f"{counts.applied:,} applied ({counts.late:,} late), {counts.repeated:,} repeated, "
        f"{counts.dead:,} dead{skipped}; keys repaired {counts.repaired:,}",
    )
    yield (
        "Stored",
        f"dead letters {rows(found.dead_letters)}, anomalies {rows(found.anomalies)}, "
        f"unrolled deltas {rows(found.unrolled_deltas)}",
    )


def _advice(found: "Status", lateness: "Lateness") -> Iterator[tuple[str, str]]:
    def needed(advice: "Advice") -> str:
        if advice.grace is None:
            return "more than the longest grace, which is a day"
        return f"window {_duration(advice.window)}, grace {_duration(advice.grace)}"

    reorder = found.reorder
    hop = f" every {_duration(reorder.hop)}" if reorder.hop < reorder.window else ""
    origin = " (as set here; no processor reports its own)" * (found.reorder_from == "settings")
    yield "Window", f"{_duration(reorder.window)}{hop}, grace {_duration(reorder.grace)}{origin}"
    if events := lateness.events:
        covered = 1000 * lateness.within(reorder.tolerated) // events / 10
        yield (
            "Disorder",
            f"{lateness.out_of_order:,} of {events:,} arrived out of order; "
            f"this window is sure to order {covered:g}%",
        )
    for advice in lateness.advice():
        yield f"For {100 * advice.share:g}%", needed(advice)


def _duration(duration: timedelta) -> str:
    """As `--grace` takes it, with nothing rounded."""
    seconds = duration.total_seconds()
    for unit, length in (("d", 86_400), ("h", 3_600), ("m", 60)):
        if seconds and not seconds % length:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds * 1000:g}ms" if 0 < seconds < 1 else f"{seconds:.12g}s"
