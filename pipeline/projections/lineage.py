"""Outcomes become nodes, and links become edges between outcomes or within the registry."""

from contextlib import suppress
from functools import lru_cache
from typing import Any, LiteralString, NotRequired

from pydantic import TypeAdapter, with_config
from typing_extensions import TypedDict

from pipeline.changes import keys
from pipeline.changes.mapping import Row
from pipeline.errors import BadRecord
from pipeline.limits import ID_CHARACTERS
from pipeline.projections import registry
from pipeline.projections.checks import (
    ROW_CONFIG,
    Id,
    Key,
    Text,
    Time,
    identifier,
    parse_json,
    validate,
)
from pipeline.projections.kinds import ColumnType, EdgeKind, Element, NodeKind, Place, Table

RELATIONS: tuple[LiteralString, ...] = ("invoked", "contributed-to", "escalated-to", "governed-by")

_OUTCOME_COLUMNS: dict[LiteralString, ColumnType] = {
    "outcome_id": "id",
    "tenant_id": "id",
    "correlation_id": "id",
    "causation_id": "id",
    "source_type": "id",
    "source_id": "id",
    "status": "id",
    "workflow_id": "id",
    "summary": "text",
    "created_at": "time",
    "ended_at": "time",
}
OUTCOME = NodeKind(
    "Outcome", key="outcome_id", times=("created_at", "ended_at"), usual=tuple(_OUTCOME_COLUMNS)
)
TIME_INDEX = "lineage_outcomes_by_time"
WORDS_INDEX: LiteralString = "lineage_outcome_words"
SEARCHED: tuple[LiteralString, ...] = (
    "summary",
    "source_id",
    "status",
    "workflow_id",
    "correlation_id",
)
LINK = EdgeKind(
    RELATIONS,
    key="link_id",
    times=("created_at",),
    ends=OUTCOME,
    usual=("link_id", "tenant_id", "created_at", "context", "correlation_id"),
)


@with_config(ROW_CONFIG)
class _OutcomeRow(TypedDict):
    tenant_id: Key
    outcome_id: Key
    correlation_id: NotRequired[Id | None]
    causation_id: NotRequired[Id | None]
    source_type: NotRequired[Id | None]
    source_id: NotRequired[Id | None]
    status: NotRequired[Id | None]
    workflow_id: NotRequired[Id | None]
    summary: NotRequired[Text | None]
    created_at: NotRequired[Time | None]
    ended_at: NotRequired[Time | None]


@with_config(ROW_CONFIG)
class _LinkRow(TypedDict):
    tenant_id: Key
    id: Key
    source_type: NotRequired[Id | None]
    source_id: Key
    target_type: NotRequired[Id | None]
    target_id: Key
    relation: Key
    context: NotRequired[Text | None]
    created_at: NotRequired[Time | None]


@with_config(ROW_CONFIG)
class _Context(TypedDict):
    correlation_id: Id


class _RegistryEnds(TypedDict):
    source_id: registry.Name
    target_id: registry.Name


_SHORT = 256
_REGISTRY_ENDS = TypeAdapter(_RegistryEnds)
_OUTCOME_ROW = TypeAdapter(_OutcomeRow)
_LINK_ROW = TypeAdapter(_LinkRow)
_CONTEXT = TypeAdapter(_Context)


def project_outcome(row: Row) -> Element:
    outcome = validate(_OUTCOME_ROW, row)
    return Element({name: value for name, value in outcome.items() if value is not None})


def project_link(row: Row) -> Element:
    link = validate(_LINK_ROW, row)
    edge = _edge(link)
    properties: dict[str, Any] = {"link_id": link["id"], "tenant_id": link["tenant_id"]}
    if (created_at := link.get("created_at")) is not None:
        properties["created_at"] = created_at
    if (context := link.get("context")) is not None:
        properties["context"] = context
        if (flow := (_recent_flow if len(context) < _SHORT else _flow)(context)) is not None:
            properties["correlation_id"] = flow
    return Element(properties, edge)


def _edge(link: _LinkRow) -> tuple[str, str, str]:
    relation, source, target = link["relation"], link["source_id"], link["target_id"]
    types = (link.get("source_type") or "outcome", link.get("target_type") or "outcome")
    if relation in RELATIONS:
        if types != ("outcome", "outcome"):
            raise BadRecord("bad-ends", f"Both ends of a link that is {relation} must be outcomes.")
        return relation, source, target
    if relation not in registry.RELATIONS:
        raise BadRecord(
            "unknown-relation",
            f"The relation {relation[:60]!r} is not one of {', '.join(RELATIONS)}.",
        )
    if not all(type_ in registry.LABELS for type_ in types):
        raise BadRecord(
            "bad-ends", f"A {relation} link joins agents, workflows, tools or policies."
        )
    validate(_REGISTRY_ENDS, dict(link))
    tenant = link["tenant_id"]
    return (
        relation,
        registry.entry_key(types[0], tenant, source),
        registry.entry_key(types[1], tenant, target),
    )


def _link_row(element: Element) -> Row:
    row = element.properties | {"id": element.properties.get("link_id")}
    row["relation"], *ends = element.edge or (None,)
    for side, key in zip(("source", "target"), ends, strict=False):
        parts = keys.split(str(key), 3) if row["relation"] in registry.RELATIONS else None
        row[f"{side}_type"], row[f"{side}_id"] = parts[::2] if parts else ("outcome", key)
    return row


def _flow(context: str) -> str | None:
    parsed = parse_json("context", context)
    if type(parsed) is dict and type(parsed.get("correlation_id")) in (str, int):
        return validate(_CONTEXT, parsed)["correlation_id"]
    return None


_recent_flow = lru_cache(maxsize=256)(_flow)  # a flow's links often have the same context


def _ids(row: Row, *columns: str) -> tuple[str, ...]:
    found = (identifier(row, column) for column in columns)
    return tuple(value for value in found if value and len(value) <= ID_CHARACTERS)


def _place_outcome(row: Row) -> Place:
    return Place(next(iter(_ids(row, "correlation_id")), None), _ids(row, "outcome_id"))


def _place_link(row: Row) -> Place:
    flow = None
    with suppress(BadRecord):
        if isinstance(context := row.get("context"), str):
            flow = _flow(context)
    return Place(flow, _ids(row, "source_id", "target_id"))


OUTCOMES = Table(
    name="outcomes",
    key=("outcome_id",),
    columns=_OUTCOME_COLUMNS,
    required=("outcome_id", "tenant_id"),
    kinds=(OUTCOME,),
    project=project_outcome,
    place=_place_outcome,
)
LINKS = Table(
    name="agent_lineage_links",
    key=("id",),
    columns={
        "id": "id",
        "tenant_id": "id",
        "source_type": "id",
        "source_id": "id",
        "target_type": "id",
        "target_id": "id",
        "relation": "id",
        "context": "json",
        "created_at": "time",
    },
    required=("id", "tenant_id", "source_id", "target_id", "relation"),
    kinds=(LINK, registry.STRUCTURE),
    project=project_link,
    place=_place_link,
    row_of=_link_row,
)
