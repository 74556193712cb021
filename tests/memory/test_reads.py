"""Whoever reads memory is linked to what they read."""

from typing import TypedDict

import psycopg
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from pipeline.record import Recorder
from pipeline.record.langgraph import recording


@pytest.fixture
def recorder(rig):
    with psycopg.connect(rig.url, autocommit=True) as connection:
        yield Recorder(connection)


@pytest.fixture
def fact(curator):
    curator.add_fact(subject="Opening", predicate="is at", object="nine")
    return curator.add_fact(subject="Refunds", predicate="are capped at", object="swordfish").id


def read_by(rig, tenant):
    query = """SELECT cause.source_id AS memory, effect.source_id, l.context ->> 'evidence' AS how
        FROM lineage.agent_lineage_links l
        JOIN lineage.outcomes cause ON cause.outcome_id = l.source_id
        JOIN lineage.outcomes effect ON effect.outcome_id = l.target_id
        WHERE l.tenant_id = %s AND cause.source_type = 'memory'"""
    return sorted(tuple(row.values()) for row in rig.sql(query, tenant))


def test_a_step_is_linked_to_each_memory_that_it_read(rig, recorder, reader, tenant, fact):
    with recorder.step("desk", tenant_id=tenant):
        with recorder.step("recalls") as recalls:
            reader.recall(query="refunds")
            reader.item(id=fact)
        with recorder.step("prompts"):
            assert "used" not in reader.context(message="refunds").model_dump()
        with recorder.step("has no room"):
            reader.context(message="refunds", max_tokens=1)
    with recorder.step("of another tenant", tenant_id=f"{tenant}-2"):
        reader.recall(query="refunds")
    assert read_by(rig, tenant) == [
        (f"fact:{fact}", who, "observed") for who in ("prompts", "recalls")
    ]
    assert read_by(rig, f"{tenant}-2") == []
    scope = "--tenant", tenant, "--correlation-id", recalls.correlation_id, "--wait", "60", "--json"
    why = rig.ok("audit", "decision-explanation", *scope, "--entity-id", recalls.outcome_id)
    assert [one["via"] for one in why.json["relied_on"]] == ["memory"]
    assert "swordfish" not in why.out


def test_so_is_a_node_of_a_recorded_graph(rig, recorder, reader, tenant, fact):
    class State(TypedDict):
        hits: int

    builder = StateGraph(State).add_node("idle", lambda _: {}).add_edge(START, "idle")
    builder.add_node("recalls", lambda _: {"hits": len(reader.recall(query="refunds").hits)})
    graph = builder.add_edge(START, "recalls").compile(InMemorySaver())
    config = {"configurable": {"thread_id": tenant}}
    with recording(graph, config, recorder, tenant):
        graph.invoke({"hits": 0}, config)
    assert read_by(rig, tenant) == [(f"fact:{fact}", "recalls", "observed")]
