"""The constraints and indexes, all online before the first write."""

from collections.abc import Iterable
from functools import partial

from neo4j import Transaction

from pipeline.errors import TryLater
from pipeline.graph.connection import Graph, Refused
from pipeline.limits import within
from pipeline.projections import LINEAGE
from pipeline.projections.families import Family, Index, Installed, Options, index
from pipeline.projections.kinds import MARKER
from pipeline.projections.registry import ENTRY

_BOOKKEEPING = (
    *(index("UNIQUE", f"Lineage{name}", "id") for name in ("Checkpoint", "Repair", "DeadLetter")),
    *(index("RANGE", "LineageDeadLetter", key) for key in ("row", "state", "tenant")),
)
_BUILD_SECONDS = 240  # under Kafka's poll interval, since a worker may be the one that waits


def wanted(optional: Iterable[Family] = ()) -> list[Index]:
    return [*_BOOKKEEPING, *(one for family in (LINEAGE, *optional) for one in family.indexes)]


def missing(graph: Graph, optional: Iterable[Family] = ()) -> list[Index]:
    """Those that are not online, under any name."""
    online = set()
    for found in graph.read(
        "SHOW INDEXES YIELD type, labelsOrTypes, properties, owningConstraint, state "
        "WHERE state = 'ONLINE' AND labelsOrTypes IS NOT NULL"
    ):
        on = "|".join(sorted(found["labelsOrTypes"])), tuple(found["properties"])
        online |= {(found["type"], *on), ("UNIQUE" if found["owningConstraint"] else "", *on)}
    return [one for one in wanted(optional) if (one.type, one.on, one.properties) not in online]


def ensure(graph: Graph, optional: Installed | None = None) -> None:
    """Create what is missing, and wait until it is online."""
    optional = optional or {}
    options = {one: given for family, given in optional.items() for one in family.indexes}

    def create(tx: Transaction) -> None:
        for one in lacking:
            tx.run(_statement(one, options.get(one, {}))).consume()

    if lacking := missing(graph, optional):
        try:
            graph.write(create, timeout=_BUILD_SECONDS)
        except Refused as error:
            raise TryLater(
                f"The graph's constraints cannot be created. {error} "
                "If the graph holds duplicates, run `lineage verify --repair`."
            ) from error
        if not within(_BUILD_SECONDS, lambda: not missing(graph, optional)):
            places = sorted(one.place for one in missing(graph, optional))
            raise TryLater(f"Neo4j's indexes are not online yet: {places}.")
    if names := [name for family in optional for name in family.graph_migrations]:
        query = "MATCH (m:SchemaMigration) WHERE m.name IN $names RETURN DISTINCT m.name"
        if len(graph.read(query, names=names)) < len(names):
            graph.write(partial(_mark_migrations, names=names))


def upgrade(graph: Graph) -> None:
    """Gives the registry's tools of earlier releases their name."""
    query = f"""MATCH (n:{ENTRY.label}:Tool) WHERE n.{MARKER} AND n.name IS NULL
        SET n.name = n.{ENTRY.key}"""
    graph.write(lambda tx: tx.run(query).consume())


def _statement(one: Index, options: Options) -> str:
    on = "|".join(f"`{name}`" for name in one.on.split("|"))
    head = f"`{one.name}` IF NOT EXISTS FOR {f'()-[n:{on}]-()' if one.of_edges else f'(n:{on})'}"
    listed = ", ".join(f"n.{name}" for name in one.properties)
    if one.type == "UNIQUE":
        return f"CREATE CONSTRAINT {head} REQUIRE {listed} IS UNIQUE"
    listed = f"EACH [{listed}]" if one.type == "FULLTEXT" else f"({listed})"
    config = one.config and f" OPTIONS {{indexConfig: {{{one.config.format(**options)}}}}}"
    return f"CREATE {one.type} INDEX {head} ON {listed}{config}"


def _mark_migrations(tx: Transaction, names: list[str]) -> None:
    # These have no constraint, so two writers would each create them. A key that has one stays
    # locked until the commit, even when its node is gone.
    tx.run("MERGE (turn:LineageCheckpoint {id: 'migrations'}) DELETE turn").consume()
    tx.run(
        f"""UNWIND $names AS name MERGE (m:SchemaMigration {{name: name}})
        ON CREATE SET m.completed_at = datetime(), m.{MARKER} = true""",
        names=names,
    )
