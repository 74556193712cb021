"""Memory's indexes: what NAMS 0.8.0 would create on connecting, and what we add."""

from typing import LiteralString

from pipeline.projections.families import Index
from pipeline.projections.memory import search
from pipeline.projections.memory.building import MEMORY
from pipeline.projections.memory.journal import JOURNAL

FULL_TEXT: LiteralString = "lineage_memory_words"
JOURNAL_TEXT: LiteralString = "lineage_journal_words"
_SEARCHED, _ENGLISH = (search.SCOPE, search.WORDS), "`fulltext.analyzer`: 'english'"


def _listed(type_: str, config: str = "", **names: str) -> list[Index]:
    places = {name: place.split(".") for name, place in names.items()}
    return [Index(name, type_, on, (key,), config=config) for name, (on, key) in places.items()]


VECTORS = _listed(
    "VECTOR",
    "`vector.dimensions`: {dimensions:d}, `vector.similarity_function`: 'cosine'",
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
    Index(FULL_TEXT, "FULLTEXT", MEMORY.label, _SEARCHED, config=_ENGLISH),
    *(Index(f"lineage_{label}_key", "UNIQUE", label, (JOURNAL.key,)) for label in JOURNAL.family),
    Index(JOURNAL_TEXT, "FULLTEXT", "|".join(sorted(JOURNAL.family)), _SEARCHED, config=_ENGLISH),
]
