"""The journal: days, aims and frames of work, and what was learnt. A node has just one label."""

from collections.abc import Collection
from typing import LiteralString

from pipeline.changes import keys
from pipeline.changes.mapping import Row
from pipeline.errors import BadRecord
from pipeline.projections.kinds import MARKER, EdgeKind, Element, Identified, NodeKind, Table
from pipeline.projections.memory import search
from pipeline.projections.memory.building import Columns, Values, checked_values

Names = tuple[LiteralString, ...]

PROCESS_TYPES: Names = ("Genesis", "Envisioning", "TemporalFrame")
EXPERIENCE_TYPES: Names = (
    *("Reflection", "Technical", "Scientific", "Theoretical", "Philosophical", "Historical"),
    *("Social", "Strategic", "Personal", "Project", "Insight", "Pattern", "Challenge"),
    *("Solution", "Lesson", "GraphRegistry", "Reference", "Milestone"),
)
PROCESS_RELATIONS: Names = ("NEXT_DAY", "OPENING", "SEQUENCE", "MEASUREMENT")
EXPERIENCE_RELATIONS: Names = (
    *("EVOLUTION", "EXTENDING", "DISCOVERY", "RECOGNITION", "VALIDATION", "CHALLENGE"),
    *("ENABLING", "REQUIRING", "ENCOMPASSING", "COMPOSING", "INFORMING", "CAUSING"),
)
TYPES = (*PROCESS_TYPES, *EXPERIENCE_TYPES)
RELATIONS = (*PROCESS_RELATIONS, *EXPERIENCE_RELATIONS)
NODE_NOUN, EDGE_NOUN = "journal", "journal-edge"

_KEY: LiteralString = "journal_key"
_TIMES: dict[str, LiteralString] = {"created_at": "t_created", "valid_at": "t_valid"}
_NODE_COLUMNS: Columns = {
    "tenant_id": "id",
    "type": "id",
    "name": "id",
    "description": "text",
    "created_at": "time",
    "valid_at": "time",
}
_EDGE_COLUMNS: Columns = {
    "tenant_id": "id",
    "id": "id",
    "type": "id",
    "source_type": "id",
    "source_name": "id",
    "target_type": "id",
    "target_name": "id",
    "measurement_type": "id",
    "created_at": "time",
    "valid_at": "time",
}
_NODE_NEEDS, _EDGE_NEEDS = (
    tuple(name for name in columns if name not in ("valid_at", "measurement_type"))
    for columns in (_NODE_COLUMNS, _EDGE_COLUMNS)
)


def node_key(tenant: str, type_: str, name: str) -> str:
    return keys.join(NODE_NOUN, tenant, type_, name)


def _identify(key: str) -> Identified | None:
    parts = keys.split(key, 4)
    if parts is None or parts[2] not in TYPES:
        return None
    return Identified(parts[2], {MARKER: True, "tenant_id": parts[1]})


JOURNAL = NodeKind("|".join(TYPES), _KEY, (*_TIMES.values(),), _identify, family=TYPES)
JOURNAL_EDGE = EdgeKind(RELATIONS, _KEY, (*_TIMES.values(),), JOURNAL)


def _one_of(values: Values, column: str, known: Collection[str]) -> str:
    if values[column] not in known:
        raise BadRecord("bad-value", f"{column} is not one of the journal's.")
    return str(values[column])


def _kept(values: Values, *columns: str) -> Values:
    kept = ("tenant_id", *_TIMES, *columns)
    return {_TIMES.get(name, name): values[name] for name in kept if name in values}


def _node(row: Row) -> Element:
    values = checked_values(row, _NODE_COLUMNS, _NODE_NEEDS)
    tenant, name = values["tenant_id"], values["name"]
    own = {_KEY: node_key(tenant, _one_of(values, "type", TYPES), name), MARKER: True}
    words = search.properties(tenant, NODE_NOUN, [name, values["description"]])
    return Element(_kept(values, "name", "description") | own | words)


def _edge(row: Row) -> Element:
    values = checked_values(row, _EDGE_COLUMNS, _EDGE_NEEDS)
    tenant = values["tenant_id"]
    source, target = (
        node_key(tenant, _one_of(values, f"{end}_type", TYPES), values[f"{end}_name"])
        for end in ("source", "target")
    )
    own = {_KEY: keys.join(EDGE_NOUN, tenant, values["id"])}
    shape = _one_of(values, "type", RELATIONS), source, target
    return Element(_kept(values, "measurement_type") | own, shape)


TABLES = (
    Table(
        "memory_journal_nodes",
        ("tenant_id", "type", "name"),
        dict(_NODE_COLUMNS),
        _NODE_NEEDS,
        (JOURNAL,),
        _node,
        key_prefix=NODE_NOUN,
    ),
    Table(
        "memory_journal_edges",
        ("tenant_id", "id"),
        dict(_EDGE_COLUMNS),
        _EDGE_NEEDS,
        (JOURNAL_EDGE,),
        _edge,
        key_prefix=EDGE_NOUN,
    ),
)
