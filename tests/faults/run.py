"""A run is rounds of faults that strike together, each followed by a wait for work to resume."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import polars as pl

from inorder.operations.waiting import backlogs
from inorder.schemas.errors import UnreachableError
from tests.faults import menu, oracle
from tests.faults.crew import BrokenPromiseError, Crew
from tests.faults.load import Publisher, Traffic
from tests.faults.operations import Operator

ROUND_S = 10
"""About how long a round takes. Its share of the events is spread over this time."""
EVENT_TIME_PER_ROUND_S = 600
STALLED_AFTER_S = 180
KILLS_ALONE_EVERY = 8
TIMEOUTS_WITHIN_S = 120
_NOT_TIMED_OUT = (
    "SELECT EXISTS (SELECT FROM holds WHERE status = 'held') "
    "OR EXISTS (SELECT FROM accounts WHERE charged_at IS NOT NULL)"
)


@dataclass(frozen=True)
class Stage:
    services: object
    pipeline: object
    disk: object = None
    """PostgreSQL's, if it can be filled."""


@dataclass
class Report:
    struck: Counter = field(default_factory=Counter)
    resume_times: list = field(default_factory=list)
    """For rounds of nothing but kills, until all that was published by then had been applied."""
    exit_times: list = field(default_factory=list)
    problems: dict = field(default_factory=dict)


def rounds_from(seed):
    """Endless rounds. Each maps parts of the pipeline to the faults that strike them."""
    rng = random.Random(seed)
    while True:
        for _ in range(KILLS_ALONE_EVERY - 1):
            drawn = {
                part: rng.choices(list(weights), list(weights.values()))[0]
                for part, weights in menu.MENU.items()
            }
            yield {part: fault for part, fault in drawn.items() if fault}
        yield {"processor": menu.kill, "sink": menu.kill}
        # This replaces the sinks, so nothing else may strike them, nor bring back the old tables.
        outage = rng.choice([menu.crash_postgres, menu.stop_postgres, menu.make_read_only])
        yield {"operator": Operator.migrate} | ({"postgres": outage} if rng.random() < 0.5 else {})


def run(stage, rounds, *, seed, faults, events, sabotage=None, say=lambda _: None):
    """Take rounds until `faults` have struck. The pipeline must be migrated to `load.STREAMS`."""
    report, rng = Report(), random.Random(seed)
    traffic = Traffic(seed, events, span_s=EVENT_TIME_PER_ROUND_S * (faults // 3 + 1))
    with (
        Crew("processor", stage.pipeline, sabotage) as processors,
        Crew("sink", stage.pipeline, sabotage) as sinks,
        Operator(stage.pipeline, traffic, sinks) as operator,
    ):
        targets = {"processor": processors, "sink": sinks, "postgres": stage, "kafka": stage}
        targets["operator"] = operator
        try:
            with Publisher(stage.pipeline, traffic.settled):
                pass
            _catch_up(stage, processors, sinks)
            with Publisher(stage.pipeline, traffic.records) as publisher:
                while (left := faults - report.struck.total()) > 0:
                    publisher.release(1 / (left / 3 + 1), ROUND_S)
                    faults_now, began = next(rounds), time.monotonic()
                    struck = _strike(faults_now, targets, rng)
                    report.struck.update(struck)
                    waited = _catch_up(stage, processors, sinks)
                    if struck and set(faults_now.values()) <= menu.KILLS:
                        report.resume_times.append(waited)
                    took = time.monotonic() - began
                    say(f"{took:5.1f} s, {waited:4.1f} s of them to resume: {', '.join(struck)}")
            _catch_up(stage, processors, sinks)
            with Publisher(stage.pipeline, traffic.stragglers):
                pass
            _catch_up(stage, processors, sinks)
            operator.finish()
            report.problems = _problems(stage, traffic, operator)
        except BrokenPromiseError as error:
            report.problems = {"workers": str(error)}
        report.exit_times = processors.exit_times + sinks.exit_times
    return report


def _problems(stage, traffic, operator):
    deadline = time.monotonic() + TIMEOUTS_WITHIN_S
    while stage.pipeline.value(_NOT_TIMED_OUT) and time.monotonic() < deadline:
        time.sleep(0.2)
    orders = traffic.events["orders"].filter(~pl.col("event_id").is_in(operator.forgotten))
    events = traffic.events | {"orders": orders}
    wrong = oracle.wrong_tables(stage.pipeline, events, traffic.broken, operator.horizon_ms)
    return wrong or operator.feed_problems()


def _strike(faults, targets, rng):
    """Returns the names of those that struck."""

    def after_a_moment(fault, target, own):
        time.sleep(own.uniform(0, 1))
        return fault(target, own)

    with ThreadPoolExecutor(len(faults)) as threads:
        results = {
            f"{part} {fault.__name__}": threads.submit(
                after_a_moment, fault, targets[part], random.Random(rng.random())
            )
            for part, fault in faults.items()
        }
    return [name for name, result in results.items() if result.result() is not menu.MISSED]


def _catch_up(stage, *crews):
    """Returns the seconds until some records published from now on have been applied."""
    began = time.monotonic()

    def check():
        for worker in (worker for crew in crews for worker in crew.workers):
            worker.check()
        if time.monotonic() > began + STALLED_AFTER_S:
            raise BrokenPromiseError(f"Work has not resumed after {STALLED_AFTER_S} s.")

    while True:
        time.sleep(0.5)
        check()
        with suppress(UnreachableError):
            for _ in backlogs(stage.pipeline.settings):
                check()
            return time.monotonic() - began
