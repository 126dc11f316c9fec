"""Fixtures. All tests share one Kafka and one PostgreSQL, each in a namespace of its own."""

import random
import secrets
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from functools import cache
from pathlib import Path

import hypothesis.core
import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from tests.support.direct import Direct
from tests.support.pipeline import Pipeline, fresh_settings
from tests.support.services import Endpoints, provide_services

NO_REAL_KAFKA = "Apache Kafka could not be fetched, so an in-memory broker stands in for it"


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, help="Draw other examples than the usual; 0 for any.")


def pytest_configure(config):
    if config.option.seed == 0:
        given = getattr(config, "workerinput", {})
        config.option.seed = given.get("seed") or secrets.randbelow(10**6) + 1
    seed = config.option.seed
    options = {"database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    hypothesis_settings.register_profile("ours", derandomize=seed is None, **options)
    hypothesis_settings.load_profile("ours")
    hypothesis.core.global_force_seed = seed  # as --hypothesis-seed does


def pytest_report_header(config):
    return [] if config.option.seed is None else [f"examples: --seed {config.option.seed}"]


@pytest.fixture
def rng(request):
    """The same for a test in every run, unless --seed is given."""
    return random.Random(f"{request.node.name}{request.config.option.seed or ''}")


@cache
def shared_services(config):
    """Started once, by the process that runs the tests or, under xdist, hands them out."""
    stack = ExitStack()
    config.add_cleanup(stack.close)
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="inorder-tests-")))
    provided = stack.enter_context(provide_services(folder))
    if not provided.real_kafka:
        config.issue_config_time_warning(UserWarning(NO_REAL_KAFKA), stacklevel=1)
    return provided


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["seed"] = node.config.option.seed
    node.workerinput["services"] = asdict(shared_services(node.config))


@pytest.fixture(scope="session")
def services(pytestconfig):
    if given := getattr(pytestconfig, "workerinput", None):
        return Endpoints(**given["services"])
    return shared_services(pytestconfig)


@pytest.fixture(autouse=True)
def _skip_without_real_kafka(request):
    wanted = request.node.get_closest_marker("real_kafka")
    if wanted and not request.getfixturevalue("services").real_kafka:
        pytest.skip(NO_REAL_KAFKA)


@pytest.fixture
def make_pipeline(services, tmp_path):
    """Gives pipelines that are not yet migrated. Keywords are fields of `Settings`."""
    with ExitStack() as stack:
        yield lambda **changes: stack.enter_context(
            Pipeline(fresh_settings(services, **changes), tmp_path)
        )


@pytest.fixture
def pipeline(make_pipeline):
    """The bundled streams, migrated, with no worker running."""
    return make_pipeline().migrate()


@pytest.fixture
def make_direct(services):
    """Gives the tables of some streams, fed without Kafka."""
    with ExitStack() as stack:
        yield lambda *streams: stack.enter_context(Direct(fresh_settings(services), *streams))
