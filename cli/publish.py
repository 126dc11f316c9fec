"""`inorder publish`: check a file of events, then send it."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from inorder.cli.options import with_settings

if TYPE_CHECKING:
    from rich.progress import Progress

    from inorder.operations.overlap import Overlap
    from inorder.producers import Outgoing, Producer
    from inorder.producers.files.reading import Findings, Options
    from inorder.producers.files.staging import Staged
    from inorder.schemas import Settings, Stream

BAD_ROWS_SHOWN = 20
_CURE = "Correct the file, or pass --skip-bad."
_CONDITIONAL = ("decimal", "time_formats", "zone", "nulls", "verbatim")
"""The options that act only on certain values."""


@click.command(epilog="Example: inorder publish reservations bookings.csv")
@click.argument("stream")
@click.argument("file", type=click.Path(exists=True, allow_dash=True))
@click.option("--skip-bad", is_flag=True, help="Publish the good rows, and list every bad one.")
@click.option("--dry-run", is_flag=True, help="Print the records instead; needs no Kafka.")
@click.option(
    "--overlap",
    type=click.Choice(["skip", "new"]),
    help="Whether rows without IDs that match an earlier file's are to be skipped or are new.",
)
@click.option("--stamp", is_flag=True, help="Give rows that have no time the present time.")
@click.option(
    "--format",
    type=click.Choice(["csv", "spark-csv", "copy-text", "json", "jsonl", "dump", "parquet"]),
    help="By default, what the file's name or start shows.",
)
@click.option("--encoding", help="If not UTF-8, such as cp1252 or utf-16.")
@click.option("--column", multiple=True, metavar="FIELD=HEADING", help="Where to find a field.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark of CSV numbers.")
@click.option(
    "--time-format",
    "time_formats",
    multiple=True,
    metavar="FORMAT",
    help="How the file spells times and dates, such as '%d/%m/%Y %H:%M'.",
)
@click.option("--zone", metavar="NAME", help="The zone of times that have none.")
@click.option("--null", "nulls", multiple=True, metavar="TEXT", help="A CSV cell that means blank.")
@click.option("--verbatim", is_flag=True, help="Take CSV identifiers such as 1001.0 as they are.")
@with_settings()
def publish(
    settings: "Settings",
    stream: str,
    file: str,
    skip_bad: bool,
    dry_run: bool,
    overlap: str | None,
    **flags: Any,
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
        found = None
        if staged.made_ids and (overlap == "skip" or not (overlap or dry_run)):
            found = _find_overlap(settings, target, staged, _name(file), refuse=not overlap)
        batches = staged.records(found.equal if found else None)
        count = staged.good - (len(found.equal) if found else 0)
        if dry_run:
            for _, records in batches:
                lines = (b" ".join(record[0].splitlines()) + b"\n" for record in records)
                click.echo(b"".join(lines), nl=False)
        else:
            _send(batches, count, target, producer, progress)
    for note in _notes(staged, target, findings, options):
        click.echo(note, err=True)
    if found:
        click.echo(_skipped(found, target), err=True)
    elif overlap and not (overlap == "new" and staged.made_ids):
        click.echo("No row needed --overlap.", err=True)
    if not dry_run:
        click.echo(f"Published {_count(count, 'event')} to {target.name}.")


def _options(column: tuple[str, ...], zone: str | None, **flags: Any) -> "Options":
    from inorder.producers.files.reading import Options
    from inorder.schemas.windows import find_zone

    if not all("=" in pair for pair in column):
        raise click.BadParameter("write FIELD=HEADING", param_hint="--column")
    columns = dict(pair.split("=", 1) for pair in column)
    return Options(columns=columns, zone=find_zone(zone) if zone else None, **flags)


def _load(
    staged: "Staged",
    path: str,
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

    name, findings, seen = _name(path), Findings(), itertools.count(1)
    task = progress.add_task("Checking", total=None)

    def report(place: int, reason: str) -> None:
        if next(seen) > BAD_ROWS_SHOWN and not skip_bad:
            raise InorderError(f"it has more than {BAD_ROWS_SHOWN} bad rows. {_CURE}")
        progress.console.out(f"{name}: {findings.unit} {place}: {reason}", highlight=False)

    try:
        if Path(path).is_dir():
            raise InorderError("it is a folder; publish each of its files.")
        with click.open_file(path, "rb") as file, source.seekable(file) as content:
            size = content.seek(0, os.SEEK_END)
            content.seek(0)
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


def _find_overlap(
    settings: "Settings", stream: "Stream[Any]", staged: "Staged", name: str, *, refuse: bool
) -> "Overlap":
    from inorder.operations.overlap import find_overlap
    from inorder.schemas import InorderError

    try:
        found = find_overlap(settings, stream, staged)
    except InorderError as error:
        error.args = (
            f"{name} was not published, because its rows have no IDs and cannot be compared with "
            f"earlier files: {error} If they are all new, pass --overlap new.",
        )
        raise
    if found and refuse:
        raise InorderError(
            f"{name} was not published: its rows have no IDs, and an earlier file has "
            f"{len(found.equal):,} of them, and {len(found.changed):,} with the same key and time "
            "but other values. If this is a longer or corrected export, pass --overlap skip; "
            "if they are other events, pass --overlap new."
        )
    return found


def _skipped(found: "Overlap", stream: "Stream[Any]") -> str:
    said = (
        f"Skipped {_count(len(found.equal), 'row')} that an earlier file had. "
        "Earlier rows that this file corrects or drops still count."
    )
    if not found.changed:
        return said
    return "\n".join(
        [
            f"{said} These have the key and time of a row here, but other values; to retract them, "
            f"save them as FILE and run `inorder forget --stream {stream.name} --event-ids FILE`:",
            *found.changed,
        ]
    )


def _send(
    batches: Iterator[tuple[int, Iterator["Outgoing"]]],
    count: int,
    stream: "Stream[Any]",
    producer: "Producer",
    progress: "Progress",
) -> None:
    task = progress.add_task("Sending", total=count)
    try:
        for size, records in batches:
            producer.send_records(stream, records)
            progress.advance(task, size)
        producer.flush()
    except BaseException:
        progress.console.out("Part of the file may be in Kafka; publish all of it again.")
        raise


def _notes(
    staged: "Staged", stream: "Stream[Any]", findings: "Findings", options: "Options"
) -> Iterator[str]:
    from inorder.producers.files.columns import listed
    from inorder.schemas import Record

    yield from findings.notes
    if findings.unread:
        yield f"Ignored columns that are not fields: {listed(findings.unread)}."
    if findings.tombstones:
        yield f"Skipped {_count(findings.tombstones, 'record')} with no value."
    idle = [name for name in _CONDITIONAL if name not in findings.used]
    if flags := options.flags(idle if staged.stamped else [*idle, "stamp"]):
        yield f"No row needed {flags}."
    if staged.made_ids:
        yield f"{_count(staged.made_ids, 'row')} got an ID from the file's content."
    if staged.stamped:
        yield f"{_count(staged.stamped, 'row')} got the present time."
    if staged.bad:
        yield f"Skipped {_count(staged.bad, 'bad row')}."
    if stream.id is Record.POSITION:
        yield "This stream identifies events by position: publishing the file again counts again."


def _name(path: str) -> str:
    return "<stdin>" if path == "-" else path


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
