"""What an open dashboard costs beside a large history: `python -m benchmarks.dashboard`.

Nothing else runs, so all the CPU that the API, PostgreSQL and Kafka use is the dashboard's, or
their own idling. A pipeline that saturates the machine can lose no more than that share of it.
Each measurement starts with every panel unread, which overstates the longer periods' cost. The
browser is not counted.
"""

import os
import shutil
import socket
import time

import click
import psutil
from playwright.sync_api import expect, sync_playwright

from inorder.operations.migrate import migrate
from inorder.postgres.database import Database
from inorder.schemas import Settings
from inorder.stack.workers import command_process

from .meters import Meters
from .session import progress, session
from .workloads import WORKLOADS

# As after a day of two sinks at 100,000 events/s, with as many rejects as are ever counted.
FILL = """
ALTER TABLE reservations_history SET (autovacuum_enabled = false);
INSERT INTO reservations_history (event_id, event_time, reservation_id, user_id, action,
    received_at, kafka_partition, kafka_offset, released_late, applied_at)
SELECT lpad(to_hex(n), 32, '0')::uuid, at, (1000000000 + n / 2)::text, 'u', 'register',
    at, n % 8, n / 8, n % 97 = 0, at
FROM (SELECT generate_series(1, {events}) AS n) AS numbers,
    LATERAL (SELECT now() - ({events} - n) * interval '10 microseconds' AS at) AS times;
INSERT INTO reservation_actions_1m_summary (action, window_start, window_end, _size, events)
SELECT action, start, start + interval '1 minute', 1, 1
FROM unnest(ARRAY['register', 'cancel']) AS action,
    generate_series(now() - interval '30 days', now(), interval '1 minute') AS start;
INSERT INTO _activity
SELECT 'reservations', date_bin('10 seconds', at, 'epoch'), lane, 500000, 5000, 100, 10, 1, 0,
    interval '6 seconds', array_fill(3000::bigint, ARRAY[150])
FROM generate_series(now() - interval '1 day', now(), interval '10 seconds') AS at,
    generate_series(0, 1) AS lane;
INSERT INTO dead_letters
    (stream, topic, topic_id, partition, kafka_offset, received_at, kind, reason, payload)
SELECT 'reservations', 't', 't', 0, n, now(), 'invalid', 'not JSON', 'x'
FROM generate_series(1, 100000) AS n;
"""


@click.command()
@click.option("--events", default=10_000_000, type=click.IntRange(1), help="Stored events.")
@click.option("--seconds", default=30, type=click.IntRange(1), help="For each measurement.")
def main(events: int, seconds: int) -> None:
    with session(WORKLOADS["bundled"]) as bench, sync_playwright() as playwright:
        settings = Settings.from_variables(bench.services.environment)
        migrate(settings)
        progress(f"Storing {events:,} events")
        with Database(settings) as db:
            db.transact(lambda: db.execute(FILL.format(events=events)))
            db.execute("VACUUM ANALYZE inorder._activity, inorder.dead_letters")
            db.execute("ANALYZE inorder.reservations_history")
            db.execute("CHECKPOINT")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        api = command_process(f"api --port {port}", settings.variables(), bench.folder / "api.log")
        api.start()
        try:
            api.wait_until(lambda: bool(psutil.Process(api.pid).net_connections()))
            meters = Meters(bench.services, [api], timeout_s=600)
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(f"http://127.0.0.1:{port}/#stream=friend-calls")  # connects and loads code
            expect(page.locator("#pace strong")).to_have_text("Stopped", timeout=60_000)
            idle = 0.0
            for period in (None, "15m", "1d"):
                before = meters.read()
                page.goto(f"http://127.0.0.1:{port}/#period={period}" if period else "about:blank")
                time.sleep(seconds)
                after = meters.read()
                if period:
                    assert page.locator("#arrivals .point").count() > min(events, 500) / 2
                    assert page.locator(".failure").count() == 0
                used = {
                    name: 1000 * (after.cpu_s[name] - at) / (after.at - before.at)
                    for name, at in before.cpu_s.items()
                    if name != "harness"
                }
                parts = ", ".join(f"{name} {ms:.1f}" for name, ms in used.items())
                share = sum(used.values()) / 1000 / len(os.sched_getaffinity(0))
                idle = idle if period else share
                click.echo(
                    f"{period or 'closed'}: CPU ms/s {parts}; {share:.2%} of the machine, "
                    f"{share - idle:+.2%} against a closed page"
                )
        finally:
            api.kill()


if __name__ == "__main__":
    main()
