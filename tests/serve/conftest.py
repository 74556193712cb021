import pytest

from tests.support.cases import record_hostile, record_loan
from tests.support.served import Served


@pytest.fixture(scope="module")
def served(shared):
    record_loan(shared)
    record_hostile(shared)
    started = Served(shared)
    shared.wait()
    return started


@pytest.fixture
def serve(shared):
    """Starts a server with settings of its own."""
    return lambda **env: Served(shared, **env)
