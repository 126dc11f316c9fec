"""Fixtures. All tests share one Kafka and one PostgreSQL, each in a namespace of its own."""

from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from tests.direct import Direct
from tests.pipeline import Pipeline, fresh_settings
from tests.services import provide_services

hypothesis_settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(scope="session")
def services(tmp_path_factory):
    with provide_services(tmp_path_factory.mktemp("services")) as provided:
        yield provided


@pytest.fixture(autouse=True)
def _skip_without_real_kafka(request):
    wanted = request.node.get_closest_marker("real_kafka")
    if wanted and not request.getfixturevalue("services").real_kafka:
        pytest.skip("Apache Kafka could not be fetched")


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
