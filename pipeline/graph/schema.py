"""The constraints and indexes, all online before the first write."""

import time
from collections.abc import Callable, Mapping
from typing import Any, LiteralString

from neo4j import Transaction

from pipeline.errors import TryLater
from pipeline.graph.connection import Graph, Refused
from pipeline.projections.kinds import MARKER
from pipeline.projections.lineage import LINK
from pipeline.projections.registry import ENTRY, ESCALATION, STRUCTURE

_UNIQUE: list[tuple[LiteralString, LiteralString]] = [
    ("Outcome", "outcome_id"),
    (ENTRY.label, ENTRY.key),
    ("LineageCheckpoint", "id"),
    ("LineageRepair", "id"),
    ("LineageDeadLetter", "id"),
]
_INDEXED: list[tuple[LiteralString, LiteralString]] = [
    ("Outcome", "correlation_id"),
    ("Outcome", "causation_id"),
    ("Outcome", "tenant_id"),
    ("Agent", "agent_id"),
    (ENTRY.label, "tenant_id"),
    ("LineageDeadLetter", "row"),
    ("LineageDeadLetter", "state"),
    ("LineageDeadLetter", "tenant"),
]
# By label or type, properties, and whether it is unique.
STATEMENTS: dict[tuple[str, str, bool], LiteralString] = {
    **{
        (label, key, True): f"CREATE CONSTRAINT `lineage_{label}_{key}` IF NOT EXISTS "
        f"FOR (n:{label}) REQUIRE n.{key} IS UNIQUE"
        for label, key in _UNIQUE
    },
    **{
        (label, key, False): f"CREATE INDEX `lineage_{label}_{key}` IF NOT EXISTS "
        f"FOR (n:{label}) ON (n.{key})"
        for label, key in _INDEXED
    },
    **{
        (type_, kind.key, False): f"CREATE INDEX `lineage_{type_}_{kind.key}` IF NOT EXISTS "
        f"FOR ()-[r:`{type_}`]-() ON (r.{kind.key})"
        for kind in (LINK, STRUCTURE, ESCALATION)
        for type_ in kind.types
    },
    ("escalated-to", "tenant_id+created_at", False): "CREATE INDEX `lineage_escalations_by_time` "
    "IF NOT EXISTS FOR ()-[r:`escalated-to`]-() ON (r.tenant_id, r.created_at)",
}
_BUILD_SECONDS = 240  # under Kafka's poll interval, since a worker may be the one that waits


def missing(graph: Graph) -> dict[tuple[str, str, bool], LiteralString]:
    """The statements whose constraint or index is not online, under any name."""
    online = set()
    for index in graph.read(
        "SHOW RANGE INDEXES YIELD labelsOrTypes, properties, owningConstraint, state "
        "WHERE state = 'ONLINE'"
    ):
        on = index["labelsOrTypes"][0], "+".join(index["properties"])
        online |= {(*on, False), (*on, index["owningConstraint"] is not None)}
    return {on: statement for on, statement in STATEMENTS.items() if on not in online}


def ensure(graph: Graph) -> None:
    """Create what is missing, and wait until it is online."""
    build(graph, lambda: missing(graph))


def upgrade(graph: Graph) -> None:
    """Gives the registry's tools of earlier releases their name."""
    query = f"""MATCH (n:{ENTRY.label}:Tool) WHERE n.{MARKER} AND n.name IS NULL
        SET n.name = n.{ENTRY.key}"""
    graph.write(lambda tx: tx.run(query).consume())


def build(graph: Graph, lacking: Callable[[], Mapping[Any, str]]) -> None:
    """Run the statements that `lacking` gives, and wait until it gives none."""
    statements = lacking().values()
    if not statements:
        return

    def create(tx: Transaction) -> None:
        for statement in statements:
            tx.run(statement).consume()

    try:
        graph.write(create, timeout=_BUILD_SECONDS)
    except Refused as error:
        raise TryLater(
            f"The graph's constraints cannot be created. {error} "
            "If the graph holds duplicates, run `lineage verify --repair`."
        ) from error
    deadline = time.monotonic() + _BUILD_SECONDS
    while waiting := lacking():
        if time.monotonic() > deadline:
            raise TryLater(f"Neo4j's indexes are not online yet: {sorted(waiting)}.")
        time.sleep(0.1)
