"""Neo4j keeps the writer's plans, so one that is made on an empty graph has to suit a full one."""

import uuid

import pytest

from pipeline.audit.contract import Node
from pipeline.audit.flow.store import Store
from pipeline.graph import schema, writer
from pipeline.graph.connection import Graph
from pipeline.graph.cypher import STEADY
from pipeline.projections.edits import Edits
from pipeline.projections.lineage import LINKS, OUTCOMES, RELATIONS
from tests.support.queries import queries_sent


def edits(count, *, inserted, status):
    made = Edits()
    for number in range(count):
        row = {"tenant_id": "a", "source_type": "agent", "source_id": status}
        made.put(OUTCOMES, f"o{number}", "a", row | {"outcome_id": f"o{number}"}, inserted)
        key = str(uuid.UUID(int=number))
        ends = {"source_id": f"o{number}", "target_id": "o0", "relation": RELATIONS[number % 4]}
        made.put(LINKS, key, "a", {"id": key, "tenant_id": "a"} | ends, inserted)
    return made


def operators(plan):
    below = (name for child in plan.get("children", ()) for name in operators(child))
    return [plan["operatorType"].partition("@")[0], *below]


@pytest.mark.extra
@pytest.mark.parametrize("count", [4, 2000])  # a parameter's size is part of what is planned for
def test_no_kept_plan_scans(neo, count):
    dropping = Edits()
    for number in range(count):
        dropping.drop(OUTCOMES, f"o{number}", "a")
        dropping.drop(LINKS, str(uuid.UUID(int=number)), "a")
    first = edits(count, inserted=True, status="x")
    with Graph(neo.settings) as graph:
        schema.ensure(graph)
        with queries_sent() as sent:
            for step in first, first, edits(count, inserted=False, status="y"), dropping:
                graph.write(lambda tx, step=step: writer.write(tx, step))
            graph.write(lambda tx: writer.write(tx, first))
            graph.write(lambda tx: writer.write(tx, dropping))
        kept = {query: given for query, given in sent.items() if query.startswith(STEADY)}
        assert len(kept) > 10
        assert neo.graph() == ([], [])
        neo.cypher("CALL db.clearQueryCaches()")
        with graph.reading() as tx:
            for query, given in kept.items():
                plan = operators(tx.run(f"EXPLAIN {query}", given).consume().plan)
                assert not [name for name in plan if "Scan" in name], query


@pytest.mark.parametrize("way", ["upstream", "downstream"])
def test_reading_ahead_visits_nodes_and_not_paths(neo, way):
    with Graph(neo.settings) as graph:
        schema.ensure(graph)
        with queries_sent() as sent, graph.reading() as tx:
            Store(tx, "a", neo.settings).read_ahead(way, Node(outcome_id="x"), 10)
        with graph.reading() as tx:
            plans = [tx.run(f"EXPLAIN {q}", given).consume().plan for q, given in sent.items()]
    (expanding,) = (name for plan in plans for name in operators(plan) if "VarLength" in name)
    assert "Pruning" in expanding
