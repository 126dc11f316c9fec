"""`inorder publish`: check a file of events, then send it."""

from collections.abc import Iterator
from contextlib import closing
from typing import IO, TYPE_CHECKING, Any

import click

from inorder.cli.options import with_settings

if TYPE_CHECKING:
    from rich.progress import Progress

    from inorder.producers import Producer
    from inorder.producers.files.reading import Findings, Options
    from inorder.producers.files.staging import Staged
    from inorder.schemas import Settings, Stream

BAD_ROWS_SHOWN = 20
_CURE = "Correct the file, or pass --skip-bad."


@click.command(epilog="Example: inorder publish reservations bookings.csv")
@click.argument("stream")
@click.argument("file", type=click.File("rb"))
@click.option("--skip-bad", is_flag=True, help="Publish the good rows, and list every bad one.")
@click.option("--dry-run", is_flag=True, help="Print the records instead; needs no Kafka.")
@click.option("--stamp", is_flag=True, help="Give rows that have no time the present time.")
@click.option(
    "--format",
    type=click.Choice(["csv", "json", "jsonl", "parquet"]),
    help="By default, what the file's name or start shows.",
)
@click.option("--encoding", default="utf-8", show_default=True, help="Such as cp1252 or utf-16.")
@click.option("--column", multiple=True, metavar="FIELD=HEADING", help="Where to find a field.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark of CSV numbers.")
@click.option(
    "--time-format",
    "time_formats",
    multiple=True,
    metavar="FORMAT",
    help="How a table spells times and dates, such as '%d/%m/%Y %H:%M'.",
)
@click.option("--zone", metavar="NAME", help="The zone of a table's times that have none.")
@click.option("--null", "nulls", multiple=True, metavar="TEXT", help="A CSV cell that means blank.")
@click.option("--verbatim", is_flag=True, help="Take CSV identifiers such as 1001.0 as they are.")
@with_settings()
def publish(
    settings: "Settings", stream: str, file: IO[bytes], skip_bad: bool, dry_run: bool, **flags: Any
) -> None:
    """Publish FILE to STREAM: CSV, JSON, JSON Lines or Parquet, gzipped or not; - is stdin.

    Nothing is sent unless every row is good. Publishing a file twice counts once.
    """
    import gc
    import tempfile

    from rich.console import Console
    from rich.progress import Progress

    from inorder.processors.decode import Decoder
    from inorder.producers import Producer
    from inorder.producers.files.staging import Staged
    from inorder.producers.records import check_writable
    from inorder.schemas.catalog import find_stream, load_streams

    target, options = find_stream(load_streams(settings.streams), stream), _options(**flags)
    check_writable(target)
    gc.set_threshold(200_000)  # or it would scan each batch's rows many times over
    console = Console(stderr=True)
    quiet = dry_run or not console.is_terminal
    progress = Progress(console=console, transient=True, disable=quiet, redirect_stdout=False)
    with Producer(settings) as producer, tempfile.TemporaryFile() as spool, progress:
        if not dry_run:
            producer.send_records(target, [])  # a missing topic shows before a long file is read
        staged = Staged(target, Decoder(target).validate, spool)
        findings = _load(staged, file, target, options, skip_bad, progress)
        if dry_run:
            for records in staged.records():
                lines = (b" ".join(record.value.splitlines()) + b"\n" for record in records)
                click.echo(b"".join(lines), nl=False)
        else:
            _send(staged, target, producer, progress)
    for note in _notes(staged, target, findings):
        click.echo(note, err=True)
    if not dry_run:
        click.echo(f"Published {_count(staged.good, 'event')} to {target.name}.")


def _options(column: tuple[str, ...], zone: str | None, **flags: Any) -> "Options":
    from inorder.producers.files.reading import Options
    from inorder.schemas.windows import find_zone

    if not all("=" in pair for pair in column):
        raise click.BadParameter("write FIELD=HEADING", param_hint="--column")
    columns = dict(pair.split("=", 1) for pair in column)
    return Options(columns=columns, zone=find_zone(zone) if zone else None, **flags)


def _load(
    staged: "Staged",
    file: IO[bytes],
    stream: "Stream[Any]",
    options: "Options",
    skip_bad: bool,
    progress: "Progress",
) -> "Findings":
    import itertools
    import os

    from inorder.producers.files import source
    from inorder.producers.files.reading import Findings
    from inorder.schemas import InorderError

    name, findings, seen = str(file.name), Findings(), itertools.count(1)
    task = progress.add_task("Checking", total=None)

    def report(place: int, reason: str) -> None:
        if next(seen) > BAD_ROWS_SHOWN and not skip_bad:
            raise InorderError(f"it has more than {BAD_ROWS_SHOWN} bad rows. {_CURE}")
        progress.console.out(f"{name}: {findings.unit} {place}: {reason}", highlight=False)

    try:
        with source.seekable(file) as content:
            size = os.fstat(content.fileno()).st_size
            with closing(source.read(content, name, stream, options, findings)) as batches:
                for batch in batches:
                    for place, reason in staged.add(batch, findings, stamp=options.stamp).items():
                        report(place, reason)
                    progress.update(task, total=size, completed=content.tell())
    except (InorderError, OSError) as error:
        raise InorderError(f"{name} was not published: {error}") from None
    if staged.bad and not (skip_bad and staged.good):
        cure = _CURE if staged.good else "Correct the file."
        raise InorderError(
            f"{name} was not published: it has {_count(staged.bad, 'bad row')} "
            f"among {staged.good + staged.bad:,}. {cure}"
        )
    return findings


def _send(
    staged: "Staged", stream: "Stream[Any]", producer: "Producer", progress: "Progress"
) -> None:
    task = progress.add_task("Sending", total=staged.good)
    try:
        for records in staged.records():
            producer.send_records(stream, records)
            progress.advance(task, len(records))
        producer.flush()
    except BaseException:
        progress.console.out("Part of the file may be in Kafka; publish all of it again.")
        raise


def _notes(staged: "Staged", stream: "Stream[Any]", findings: "Findings") -> Iterator[str]:
    from inorder.producers.files.columns import listed
    from inorder.schemas import Record

    yield from findings.notes
    if findings.unread:
        yield f"Ignored columns that are not fields: {listed(findings.unread)}."
    if staged.made_ids:
        yield f"{_count(staged.made_ids, 'row')} got an ID from the file's content."
    if staged.stamped:
        yield f"{_count(staged.stamped, 'row')} got the present time."
    if staged.bad:
        yield f"Skipped {_count(staged.bad, 'bad row')}."
    if stream.id is Record.POSITION:
        yield "This stream identifies events by position: publishing the file again counts again."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
