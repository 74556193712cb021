import os
import tempfile
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from pipeline.local.stack import Stack  # noqa: E402
from tests.support.rig import IN_USE, Rig  # noqa: E402
from tests.support.stores import Database, GraphDatabase  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A cold Neo4j is slow to plan. The first of these has short timeouts, and the others leave it cold.
_LAST = {"test_faults.py": 1, "test_month.py": 2, "test_strain.py": 3, "test_outages.py": 3}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "stack" in item.fixturenames:
            item.add_marker("services")
    items.sort(key=lambda item: _LAST.get(item.path.name, 0))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A failure shows what the commands logged, also on a pipeline that outlives the test."""
    report = yield
    for rig in IN_USE if report.failed else ():
        for process in rig.processes:
            title = f"lineage {' '.join(map(str, process.words))} (exit status {process.poll()})"
            report.sections.append((title, process.log[-6000:]))
    return report


@pytest.fixture(scope="session")
def stack():
    """The four real services, started once. If one cannot start, the run fails."""
    local = partial(Stack, brief=True)
    if kept := os.environ.get("LINEAGE_TEST_HOME"):
        services = local(Path(kept))
        services.up()
        yield services
        return
    with tempfile.TemporaryDirectory(prefix="lineage-test-") as home:
        if os.environ.get("LINEAGE_TEST_STACK") == "containers":
            from tests.containers import ContainerStack

            services = ContainerStack()
        else:
            services = local(Path(home))
        try:
            services.up()
            yield services
        finally:
            services.erase()


@pytest.fixture
def database(stack):
    """For a test that needs only Postgres."""
    with Database(stack) as made:
        yield made


@pytest.fixture
def neo(stack):
    """For a test that needs only Neo4j."""
    with GraphDatabase(stack) as emptied:
        yield emptied


@pytest.fixture
def bare(stack):
    """An empty database and an empty graph, with nothing set up."""
    with Rig(stack) as rig:
        yield rig


@pytest.fixture
def fresh(bare):
    """A pipeline of the test's own, on adopted tables that refuse nothing. No worker runs."""
    bare.create_loose_tables()
    bare.setup()
    return bare


@pytest.fixture(scope="module")
def shared(stack):
    # Neo4j Community has one database, so a module uses either this or those above.
    with Rig(stack) as rig:
        rig.create_loose_tables()
        rig.setup()
        rig.start_worker()
        yield rig


@pytest.fixture
def live(shared):
    """The module's running pipeline, emptied."""
    shared.empty()
    return shared
