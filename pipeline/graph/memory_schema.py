"""The memory tier's schema: what NAMS 0.8.0 would create on connecting, and what we add."""

from itertools import chain
from typing import LiteralString, NamedTuple

from neo4j import Transaction

from pipeline.errors import CannotRun
from pipeline.graph import schema
from pipeline.graph.connection import Graph
from pipeline.projections.kinds import MARKER, EdgeKind
from pipeline.projections.memory import MEMORY_TABLES, search
from pipeline.projections.memory.building import MEMORY
from pipeline.projections.memory.journal import JOURNAL

FULL_TEXT: LiteralString = "lineage_memory_words"
JOURNAL_TEXT: LiteralString = "lineage_journal_words"
# NAMS rewrites the whole graph on connecting unless it finds these.
MIGRATIONS = ["entity_keys_backfill", "relation_type_backfill"]


class Index(NamedTuple):
    name: str
    type: str  # as SHOW INDEXES has it, or UNIQUE for a constraint
    on: str
    properties: tuple[str, ...]
    of_edges: bool = False

    def statement(self, dimensions: int) -> str:
        pattern = f"()-[n:{self.on}]-()" if self.of_edges else f"(n:{self.on})"
        head = f"{self.name} IF NOT EXISTS FOR {pattern}"
        listed = ", ".join(f"n.{name}" for name in self.properties)
        if self.type == "UNIQUE":
            return f"CREATE CONSTRAINT {head} REQUIRE {listed} IS UNIQUE"
        config = {
            "FULLTEXT": "`fulltext.analyzer`: 'english'",
            "VECTOR": f"`vector.dimensions`: {dimensions:d}, "
            "`vector.similarity_function`: 'cosine'",
        }.get(self.type)
        on = f"EACH [{listed}]" if self.type == "FULLTEXT" else f"({listed})"
        options = f" OPTIONS {{indexConfig: {{{config}}}}}" if config else ""
        return f"CREATE {self.type} INDEX {head} ON {on}{options}"


def _listed(type_: str, **names: str) -> list[Index]:
    places = {name: place.split(".") for name, place in names.items()}
    return [Index(name, type_, label, (key,)) for name, (label, key) in places.items()]


VECTORS = _listed(
    "VECTOR",
    entity_embedding_idx="Entity.embedding",
    fact_embedding_idx="Fact.embedding",
    message_embedding_idx="Message.embedding",
    preference_embedding_idx="Preference.embedding",
    step_embedding_idx="ReasoningStep.embedding",
    task_embedding_idx="ReasoningTrace.task_embedding",
)
NAMS = [
    *_listed(
        "UNIQUE",
        consolidation_run_id="ConsolidationRun.id",
        conversation_id="Conversation.id",
        entity_id="Entity.id",
        fact_id="Fact.id",
        memory_read_audit_id="MemoryReadAudit.id",
        message_id="Message.id",
        ontology_id="Ontology.id",
        ontology_lock_id="OntologyLock.id",
        ontology_version_id="OntologyVersion.id",
        preference_id="Preference.id",
        reasoning_step_id="ReasoningStep.id",
        reasoning_trace_id="ReasoningTrace.id",
        tool_call_id="ToolCall.id",
        tool_name="Tool.name",
        user_identifier="User.identifier",
    ),
    *_listed(
        "RANGE",
        consolidation_run_kind_idx="ConsolidationRun.kind",
        conversation_archived_idx="Conversation.archived",
        conversation_session_idx="Conversation.session_id",
        entity_canonical_idx="Entity.canonical_name",
        entity_name_idx="Entity.name",
        entity_name_key_idx="Entity.name_key",
        entity_type_idx="Entity.type",
        memory_read_audit_kind_idx="MemoryReadAudit.kind",
        message_role_idx="Message.role",
        message_timestamp_idx="Message.timestamp",
        ontology_name_idx="Ontology.name",
        preference_category_idx="Preference.category",
        tool_call_status_idx="ToolCall.status",
        trace_error_kind_idx="ReasoningTrace.error_kind",
        trace_session_idx="ReasoningTrace.session_id",
        trace_success_idx="ReasoningTrace.success",
    ),
    *_listed(
        "TEXT",
        entity_name_key_text_idx="Entity.name_key",
        entity_surface_keys_idx="Entity.surface_keys",
    ),
    *_listed("POINT", entity_location_idx="Entity.location"),
    *VECTORS,
]
OURS = [
    Index("lineage_memory_key", "UNIQUE", MEMORY.label, (MEMORY.key,)),
    Index("lineage_memory_scope", "RANGE", MEMORY.label, (search.SCOPE,)),
    Index("lineage_memory_about", "RANGE", MEMORY.label, (search.ABOUT,)),
    Index(FULL_TEXT, "FULLTEXT", MEMORY.label, (search.SCOPE, search.WORDS)),
    *(Index(f"lineage_{label}_key", "UNIQUE", label, (JOURNAL.key,)) for label in JOURNAL.family),
    Index(JOURNAL_TEXT, "FULLTEXT", "|".join(sorted(JOURNAL.family)), (search.SCOPE, search.WORDS)),
    *(
        Index(f"lineage_{type_}_{kind.key}", "RANGE", type_, (kind.key,), of_edges=True)
        for kind in chain(*(table.all_kinds for table in MEMORY_TABLES.values()))
        if isinstance(kind, EdgeKind)
        for type_ in kind.types
    ),
]


def missing(graph: Graph) -> list[Index]:
    """Those that are not online, under any name."""
    online = set()
    for index in graph.read(
        "SHOW INDEXES YIELD type, labelsOrTypes, properties, owningConstraint, state "
        "WHERE state = 'ONLINE' AND labelsOrTypes IS NOT NULL"
    ):
        on = "|".join(sorted(index["labelsOrTypes"])), tuple(index["properties"])
        online |= {(index["type"], *on), ("UNIQUE" if index["owningConstraint"] else "", *on)}
    return [one for one in (*NAMS, *OURS) if (one.type, one.on, one.properties) not in online]


def require_dimensions(graph: Graph, dimensions: int) -> None:
    """A vector index silently leaves out vectors of another size."""
    for index in graph.read(
        "SHOW VECTOR INDEXES YIELD name, options WHERE name IN $names",
        names=[one.name for one in VECTORS],
    ):
        found = index["options"]["indexConfig"].get("vector.dimensions", dimensions)
        if found != dimensions:
            raise CannotRun(
                f"Neo4j's index {index['name']} is for {found} dimensions, and not {dimensions}. "
                f"Drop its vector indexes, or run `lineage setup --memory --dimensions {found}`."
            )


def ensure(graph: Graph, dimensions: int) -> None:
    schema.build(graph, lambda: {one.name: one.statement(dimensions) for one in missing(graph)})
    query = "MATCH (m:SchemaMigration) WHERE m.name IN $names RETURN DISTINCT m.name"
    if len(graph.read(query, names=MIGRATIONS)) < len(MIGRATIONS):
        schema.ensure(graph)  # for the lock
        graph.write(_mark_migrations)


def _mark_migrations(tx: Transaction) -> None:
    # These have no constraint, so two writers would each create them. A key that has one stays
    # locked until the commit, even when its node is gone.
    tx.run("MERGE (turn:LineageCheckpoint {id: 'migrations'}) DELETE turn").consume()
    tx.run(
        f"""UNWIND $names AS name MERGE (m:SchemaMigration {{name: name}})
        ON CREATE SET m.completed_at = datetime(), m.{MARKER} = true""",
        names=MIGRATIONS,
    )
