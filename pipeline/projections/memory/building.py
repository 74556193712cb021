"""Makes a memory table's projection from a list of its columns and references."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, LiteralString, NamedTuple

from pipeline.changes import keys
from pipeline.changes.mapping import Row
from pipeline.changes.values import Unreadable
from pipeline.errors import BadRecord
from pipeline.limits import NAME_CHARACTERS
from pipeline.projections.kinds import (
    MARKER,
    ColumnType,
    EdgeKind,
    Element,
    Identified,
    NodeKind,
    Table,
)
from pipeline.projections.memory import search

Values = dict[str, Any]
Columns = Mapping[LiteralString, ColumnType]

# The first part of a node's key, and the label that NAMS knows it by.
LABELS: dict[LiteralString, LiteralString] = {
    "user": "User",
    "conversation": "Conversation",
    "message": "Message",
    "entity": "Entity",
    "fact": "Fact",
    "preference": "Preference",
    "trace": "ReasoningTrace",
    "step": "ReasoningStep",
    "tool": "Tool",
    "call": "ToolCall",
    "run": "ConsolidationRun",
    "read": "MemoryReadAudit",
}
KEY: LiteralString = "memory_key"


def _identify(key: str) -> Identified:
    """A placeholder has none of NAMS's labels, whose reader would fail on it."""
    tenant = {"tenant_id": parts[1]} if (parts := keys.split(key, 3)) else {}
    return Identified(None, {MARKER: True} | tenant)


MEMORY = NodeKind("LineageMemory", KEY, times=(), identify=_identify)


class Reference(NamedTuple):
    """A column that names a node, and the edge that it makes: by default from that node."""

    column: LiteralString
    noun: LiteralString
    type: LiteralString
    outward: bool = False
    only_if: Callable[[Values], bool] = lambda _: True
    properties: Callable[[Values], Values] = lambda _: {}


def node_key(noun: str, tenant: str, name: object) -> str:
    return keys.join(noun, tenant, str(name))


def scoped(values: Values, column: str) -> str | None:
    """NAMS takes some names to be unique in the whole database."""
    return keys.join(values["tenant_id"], values[column]) if column in values else None


def node_table(
    name: str,
    noun: LiteralString,
    columns: Columns,
    *,
    required: tuple[str, ...],
    key: LiteralString = "id",
    renamed: Mapping[str, LiteralString | None] | None = None,
    references: Sequence[Reference] = (),
    derived: Callable[[Values], Values] = lambda _: {},
    labels: Callable[[Values], list[str]] = lambda _: [],
    searched: Callable[[Values], Sequence[str | None]] | None = None,
) -> Table:
    """A column becomes the property of its name, unless it is a reference or `renamed`."""
    columns = {"tenant_id": "id", key: "id", **columns}
    columns = {**{reference.column: "id" for reference in references}, **columns}
    required = ("tenant_id", key, *required)
    names = {**dict.fromkeys(one.column for one in references), **(renamed or {})}
    edge_key: LiteralString = f"{noun}_key"

    def project(row: Row) -> Element:
        values = checked_values(row, columns, required)
        tenant, own = values["tenant_id"], node_key(noun, values["tenant_id"], values[key])
        properties = _properties(values, names, derived) | {KEY: own, MARKER: True}
        if searched:
            properties |= search.properties(tenant, noun, searched(values))
        attached = {}
        for one in references:
            if one.column in values and one.only_if(values):
                ends = node_key(one.noun, tenant, values[one.column]), own
                source, target = reversed(ends) if one.outward else ends
                at = f"{own}:{one.type}"
                known = {edge_key: at, "tenant_id": tenant} | one.properties(values)
                attached[at] = Element(known, (one.type, source, target))
        worn = sorted({MEMORY.label, LABELS[noun], *labels(values)})
        return Element(properties, labels=worn, attached=attached)

    # Nodes whose key is damaged have to show in some table's comparison.
    others = tuple(other for other in LABELS if other != noun) if noun == "entity" else ()
    kind = NodeKind(MEMORY.label, KEY, _times(columns, names), _identify, noun=noun, unless=others)
    types = tuple(reference.type for reference in references)
    return Table(
        name,
        ("tenant_id", key),
        dict(columns),
        required,
        (kind,),
        project,
        key_prefix=noun,
        attached=EdgeKind(types, edge_key, (), MEMORY) if types else None,
        must_be_sent=_owner_column(columns),
    )


def edge_table(
    name: str,
    noun: LiteralString,
    type_: LiteralString,
    ends: Mapping[LiteralString, str],
    columns: Columns,
    *,
    renamed: Mapping[str, LiteralString | None] | None = None,
    derived: Callable[[Values], Values] = lambda _: {},
) -> Table:
    """`ends` has the columns of the source and the target, each with the noun of its node."""
    columns = {"tenant_id": "id", "id": "id", **dict.fromkeys(ends, "id"), **columns}
    required = ("tenant_id", "id", *ends)
    names = {**dict.fromkeys(ends), **(renamed or {})}
    kind = EdgeKind((type_,), f"{noun}_key", _times(columns, names), MEMORY)

    def project(row: Row) -> Element:
        values = checked_values(row, columns, required)
        tenant = values["tenant_id"]
        source, target = (node_key(end, tenant, values[column]) for column, end in ends.items())
        own = {kind.key: node_key(noun, tenant, values["id"])}
        return Element(_properties(values, names, derived) | own, (type_, source, target))

    return Table(
        name,
        ("tenant_id", "id"),
        dict(columns),
        required,
        (kind,),
        project,
        key_prefix=noun,
        must_be_sent=_owner_column(columns),
    )


def _times(
    columns: Columns, names: Mapping[str, LiteralString | None]
) -> tuple[LiteralString, ...]:
    stored = (names.get(column, column) for column, type_ in columns.items() if type_ == "time")
    return tuple(name for name in stored if name)


def checked_values(row: Row, columns: Columns, required: tuple[str, ...]) -> Values:
    """The mapping has given each value its type already."""
    values: Values = {name: row[name] for name in columns if row.get(name) is not None}
    for name, type_ in columns.items():
        value = values.get(name)
        if type(value) is Unreadable:
            raise value.error(name)
        if value is None and name in required:
            code = "no-tenant" if name == "tenant_id" else "missing-value"
            raise BadRecord(code, f"The row has no {name}.")
        items = {"id": [value or ""], "list": value or []}.get(type_, [])
        if any(len(item) > NAME_CHARACTERS for item in items):
            raise BadRecord(
                "too-large", f"{name} is over the limit of {NAME_CHARACTERS} characters."
            )
    if "embedding" in values:
        values["embedding"] = search.vector(values["embedding"])
    return values


def _owner_column(columns: Columns) -> str | None:
    """Without it, a user's row would pass for a shared one."""
    return "user_id" if "user_id" in columns else None


def _properties(
    values: Values, names: Mapping[str, str | None], derived: Callable[[Values], Values]
) -> Values:
    named = {names.get(column, column): value for column, value in values.items()}
    return {k: v for k, v in (named | derived(values)).items() if k is not None and v is not None}
