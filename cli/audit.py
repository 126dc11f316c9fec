"""`inorder audit` and `inorder rebuild`."""

from typing import TYPE_CHECKING, Any

import click

from inorder.cli.options import with_settings

if TYPE_CHECKING:
    from inorder.operations.audit import Report
    from inorder.postgres.database import Database
    from inorder.schemas import Settings, Stream


@click.command(epilog="Example: inorder audit --source")
@with_settings()
@click.option("--repair", is_flag=True, help="Rebuild the tables that differ, and check again.")
@click.option("--source", is_flag=True, help="Also account for every record still in Kafka.")
def audit(settings: "Settings", repair: bool, source: bool) -> None:
    """Recompute every table from history and compare. Exit 1 if any row differs."""
    from inorder.postgres.database import Database
    from inorder.schemas.catalog import load_streams

    right = True
    with Database(settings) as db:
        for stream in load_streams(settings.streams).values():
            report = _audit(db, stream)
            if repair and report.differences:
                for name in dict.fromkeys(difference.table for difference in report.differences):
                    _rebuild(db, stream, name)
                report = _audit(db, stream)
            right &= not report.differences
            right &= not source or _audit_source(db, settings, stream)
    if not right:
        raise SystemExit(1)


@click.command(epilog="Example: inorder rebuild friend_calls_5m")
@click.argument("table", required=False)
@with_settings()
def rebuild(settings: "Settings", table: str | None) -> None:
    """Recompute TABLE, or all tables, from history. Readers and workers can go on."""
    from inorder.postgres.database import Database
    from inorder.schemas import InorderError
    from inorder.schemas.catalog import load_streams
    from inorder.schemas.columns import suggest

    owners = {t.name: s for s in load_streams(settings.streams).values() for t in s.owned}
    if table and table not in owners:
        raise InorderError(f"There is no table {table!r} to rebuild{suggest(table, owners)}")
    sources = [
        name for name, s in owners.items() if any(i.stream for i in s.pipeline.tables[name].inputs)
    ]
    with Database(settings) as db:
        for name in [table] if table else sources:  # each takes along those that are kept from it
            _rebuild(db, owners[name], name)


def _audit(db: "Database", stream: "Stream[Any]") -> "Report":
    from inorder.monitoring.terminal import plain, print_table, progress
    from inorder.operations.audit import audit

    with progress(f"Auditing {stream.name}", None) as advance:
        report = audit(db, stream, advance)
    for found in report.differences:
        rows = [("missing", row) for row in found.missing] + [
            ("unexpected", row) for row in found.unexpected
        ]
        print_table(
            f"{found.relation}: {found.count:,} rows differ from the history",
            ["", *rows[0][1]],
            ([side, *row.values()] for side, row in rows),
        )
    if not report.differences:
        click.echo(f"{stream.name}: all {len(stream.owned)} tables agree with the history.")
    for remark in report.remarks:
        click.echo(f"  Note, in {remark.table}: {remark.total:,} {remark.what}, such as")
        for example in remark.examples[:5]:
            click.echo(f"    {plain(example)}")
    return report


def _audit_source(db: "Database", settings: "Settings", stream: "Stream[Any]") -> bool:
    from inorder.broker.clients import Cluster
    from inorder.broker.topics import Topics
    from inorder.monitoring.terminal import progress
    from inorder.operations.source_audit import audit_source

    with progress(f"Reading {stream.name} from Kafka", None) as advance:
        report = audit_source(db, Topics(Cluster(settings)), stream, advance)
    if report.missing:
        places = ", ".join(f"{partition}:{offset}" for partition, offset in report.missing[:20])
        click.echo(
            f"{stream.name}: at least {len(report.missing):,} records left no trace, at "
            f"partition:offset {places}. Read them again with "
            f"`inorder recover {stream.name} --from-start`."
        )
    else:
        click.echo(f"{stream.name}: all records in {report.checked:,} offsets are accounted for.")
    return not report.missing


def _rebuild(db: "Database", stream: "Stream[Any]", name: str) -> None:
    from inorder.monitoring.terminal import progress
    from inorder.operations.rebuild import rebuild

    with progress(f"Rebuilding {name}", None) as advance:
        rebuild(db, stream, name, advance)
    click.echo(f"{name}: rebuilt.")
