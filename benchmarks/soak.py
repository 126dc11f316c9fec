"""`python -m benchmarks.soak`: do workers or tables swell under hours of steady traffic?"""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

import click
import psutil

from inorder.stack.process import Process

from .backlog import new_namespace
from .live import play, schedules
from .product import Deployment, running
from .report import markdown
from .session import progress, session
from .workloads.bundled import BUNDLED

# Histories only take inserts, so they cannot bloat.
SIZES = """
    SELECT relname, pg_total_relation_size(oid) FROM pg_class
    WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r'
        AND relname NOT LIKE '%history'
    ORDER BY ltrim(relname, '_')
"""
COLUMNS = 6  # moments shown


@dataclass(frozen=True)
class Sample:
    minute: float
    resident_mb: Mapping[str, float]
    tables: Mapping[str, tuple[int, int]]  # bytes with indexes, and live rows


@click.command(context_settings={"show_default": True})
@click.option("--minutes", default=60.0, type=click.FloatRange(0.1))
@click.option("--rate", default=2_000, type=click.IntRange(10), help="Events a second.")
@click.option("--output", type=click.Path(path_type=Path), help="Also write the tables here.")
def main(minutes: float, rate: int, output: Path | None) -> None:
    """Sample memory and table sizes each minute under live traffic, then audit the tables.

    "Packed" is a table's size after a last VACUUM FULL: what its live rows need.
    """
    with session(BUNDLED) as bench, ThreadPoolExecutor() as pool:
        deployment = Deployment(bench.services, new_namespace(), bench.new_folder("inorder"))
        deployment.command("migrate").run()
        with running(deployment.workers()) as workers:
            start = time.time()
            senders = play(pool, deployment, schedules(rate, minutes * 60), start)
            samples, is_sending = [], True
            while is_sending:
                is_sending = bool(wait(senders, 60 - (time.time() - start) % 60).not_done)
                samples.append(_sample(deployment, workers, (time.time() - start) / 60))
                progress(f"Minute {samples[-1].minute:.0f} of {minutes:g}")
            deployment.command("wait", "--timeout", "600").run()
        sent = sum(sender.result() for sender in senders)
        with deployment.connect() as connection:
            connection.execute("VACUUM FULL")
            text = _tables(samples, dict(connection.execute(SIZES).fetchall()))
            click.echo(text)
            if output:
                output.write_text(f"{text}\n")
        deployment.expect_stored(sent)
        deployment.command("audit").run()
        click.echo(f"\nAll {sent:,} events are stored, and the audit finds no wrong row.")


def _sample(deployment: Deployment, workers: Sequence[Process], minute: float) -> Sample:
    for worker in workers:
        if not worker.running:
            raise worker.failure()
    resident = {w.log.stem: psutil.Process(w.pid).memory_info().rss / 1e6 for w in workers}
    with deployment.connect() as connection:
        sizes = connection.execute(SIZES).fetchall()
    return Sample(minute, resident, {n: (size, deployment.count(n)) for n, size in sizes})


def _tables(samples: Sequence[Sample], packed: Mapping[str, int]) -> str:
    last = len(samples) - 1
    shown = [samples[i] for i in sorted({last * n // COLUMNS for n in range(COLUMNS + 1)})]
    moments = [f"{sample.minute:.0f} min" for sample in shown]
    memory = []
    for name in samples[-1].resident_mb:
        most_mb = max(sample.resident_mb[name] for sample in samples)
        resident = [*(sample.resident_mb[name] for sample in shown), most_mb]
        memory.append([name, *(f"{mb:,.0f}" for mb in resident)])
    sizes = []
    for name, (_, rows) in samples[-1].tables.items():
        most = max(sample.tables[name][0] for sample in samples)
        figures = [*(sample.tables[name][0] for sample in shown), most, packed[name]]
        if rows or most > packed[name]:  # else it was never used
            sizes.append([f"`{name}`", *(f"{size / 1e6:,.2f}" for size in figures), f"{rows:,}"])
    return "\n\n".join(
        [
            markdown(["Resident memory, MB", *moments, "Most"], memory),
            markdown(["Table with indexes, MB", *moments, "Most", "Packed", "Live rows"], sizes),
        ]
    )


if __name__ == "__main__":
    main()
