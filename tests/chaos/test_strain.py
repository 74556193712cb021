"""Failures that need size."""

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pipeline.local import neo4j
from pipeline.local.stack import Stack
from tests.support.proxy import Proxy
from tests.support.restarting import restarted
from tests.support.waiting import until

pytestmark = pytest.mark.extra

HUB = """INSERT INTO agent_lineage_links (tenant_id, source_id, target_id, relation)
    SELECT 'a', 'hub', 'leaf' || i % 5000, 'invoked' FROM generate_series(1, 200000) i"""


@pytest.fixture
def small_heap(stack):
    stack.stop("neo4j")
    Stack(stack.home, neo4j_heap="256m").start("neo4j")
    yield
    stack.stop("neo4j")
    stack.start("neo4j")


def edges(rig):
    return rig.cypher("MATCH ()-[r]->() RETURN count(r)")[0][0]


@pytest.mark.long
def test_a_node_and_then_a_tenant_with_200000_edges_go_on_a_small_heap(small_heap, fresh):
    fresh.start_worker()
    fresh.outcome("hub")
    fresh.sql(HUB)
    fresh.wait(timeout=300)
    fresh.sql("DELETE FROM outcomes")
    fresh.wait()
    assert (fresh.node("hub"), edges(fresh)) == (
        {"outcome_id": "hub", "placeholder": True},
        200_000,
    )

    # Half go as deletes, and the rest in a sweep.
    fresh.sql("DELETE FROM agent_lineage_links WHERE id < '80000000-0000-0000-0000-000000000000'")
    fresh.wait(timeout=300)
    assert edges(fresh) == fresh.sql("SELECT count(*) FROM agent_lineage_links")[0]["count"]
    fresh.sql("TRUNCATE agent_lineage_links")
    fresh.wait(timeout=300)
    assert fresh.graph() == ([], [])
    assert fresh.letters() == []


@pytest.mark.long
def test_a_wipe_removes_more_text_than_the_heap_holds(small_heap, fresh):
    bulky = "CREATE (:Outcome {outcome_id: $id, tenant_id: 'a', summary: $text})"
    for number in range(250):
        fresh.cypher(bulky, id=str(number), text="é!" * 500_000)
    fresh.ok("replay", "--from", "earliest", "--wipe", "--yes")
    assert fresh.cypher("MATCH (n:Outcome) RETURN count(n)")[0][0] == 0


def test_no_row_of_a_copy_is_lost_when_connect_restarts_in_the_middle(bare):
    rows = 20_000
    bare.create_loose_tables()
    with Proxy(int(conninfo_to_dict(bare.url)["port"])) as postgres:
        proxied = {"LINEAGE_POSTGRES_URL": make_conninfo(bare.url, port=postgres.port)}
        bare.setup(**proxied)
        bare.start_worker()
        bare.wait()
        # Held midway, so that Connect stores its position inside the COPY, whose rows share LSNs.
        postgres.throttle(400_000, cap=400_000)
        bare.sql(
            f"""COPY outcomes (outcome_id, tenant_id)
            FROM PROGRAM 'seq -f "o%g,a" {rows}' WITH (FORMAT csv)"""
        )
        until(lambda: bare.checkpoints()[1] > 2000)
        bare.stack.stop("connect")
        assert len(bare.consume(bare.topic, 1)) < rows
        postgres.release()
        bare.stack.start("connect")
        bare.setup(**proxied)
        bare.converges()


def test_a_row_that_neo4j_has_no_memory_for_is_a_dead_letter(bare):
    names = [f"text{number}" for number in range(12)]
    bare.create_loose_tables()
    bare.sql("ALTER TABLE outcomes " + ", ".join(f"ADD {name} text" for name in names))
    bare.use("".join(f'tables.outcomes.properties.{name} = "{name}"\n' for name in names))
    with restarted(bare.stack, neo4j, {"db.memory.transaction.max": "2m"}):
        bare.setup()
        bare.start_worker()
        bare.outcome("in a record", **dict.fromkeys(names, "日" * 30_000))
        bare.outcome("in a repair", **dict.fromkeys(names, "日" * 100_000))
        bare.outcome("after")
        bare.wait()
        assert bare.node("after")
        assert {letter["key"]: letter["code"] for letter in bare.letters()} == {
            "in a record": "refused",
            "in a repair": "refused",
        }
