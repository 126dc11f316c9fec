import pytest


@pytest.fixture(scope="session")
def services():
    pytest.fail("The tests in this folder run without servers; move this one elsewhere.")
