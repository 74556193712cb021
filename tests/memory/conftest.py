import pytest

from pipeline.memory import Memory
from pipeline.projections.memory import MEMORY_TABLES
from tests.support.memory import WordCounts, new_tenant
from tests.support.rig import Rig


@pytest.fixture(scope="module")
def rig(stack):
    """A running pipeline with memory. Its tests keep apart by tenant."""
    with Rig(stack) as rig:
        rig.setup("--memory")
        rig.start_worker()
        rig.wait()
        yield rig


@pytest.fixture(scope="module")
def memory(rig):
    with Memory.open(rig.settings) as opened:
        yield opened


@pytest.fixture(scope="module")
def hybrid(rig):
    with Memory.open(rig.settings, WordCounts()) as opened:
        yield opened


@pytest.fixture
def tenant():
    return new_tenant()


@pytest.fixture
def curator(memory, tenant):
    return memory.curator(tenant)


@pytest.fixture
def reader(memory, tenant):
    return memory.reader(tenant, wait=60)


@pytest.fixture
def rows(rig, tenant):
    """The tenant's rows as text, by table, with the transaction that last wrote each."""

    def read():
        query = "SELECT xmin || ' ' || t AS row FROM lineage.{} t WHERE tenant_id = %s ORDER BY 1"
        found = {table: rig.sql(query.format(table), tenant) for table in MEMORY_TABLES}
        return {
            table.removeprefix("memory_"): [one["row"] for one in listed]
            for table, listed in found.items()
            if listed
        }

    return read
