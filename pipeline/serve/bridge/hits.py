"""Memory in the shapes that the bridge's clients read."""

import re
from collections.abc import Sequence
from typing import Any

from pipeline.memory.reader.answers import Fact, Item, Neighbour
from pipeline.memory.reader.context import as_text, describe, relation
from pipeline.projections.memory.knowledge import SUBTYPES


def hit(item: Item, neighbours: Sequence[Neighbour] = (), *, brief: bool = False) -> dict[str, Any]:
    """What is no entity takes an entity's shape, so that a client can show it."""
    if item.kind == "trace":
        ending = {"outcome": item.outcome, "success": item.success}
        return {"_type": "reasoning_trace", "id": str(item.id), "task": item.task, **ending}
    attributes: dict[str, Any] = {}
    description: str | None
    type_, labels = item.kind.upper(), [item.kind.title()]
    match item.kind:
        case "entity":
            name, description, attributes = item.name, item.description, item.attributes
            type_, labels = item.type, _labels(item.type)
        case "fact":
            name, description = item.subject, item.object
        case "preference":
            name, description = item.category, item.preference
        case "message":
            name, description = item.role, item.content
    return {name: value for name, value in attributes.items() if not name.startswith("_")} | {
        "id": str(item.id),
        "graph_id": str(item.id),
        "name": name,
        "entity_type": type_,
        "description": description,
        "attributes": attributes,
        "_labels": labels,
        "_relationships": [_relationship(one, brief) for one in neighbours],
    }


def path(item: Item) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", hit(item).get("name", "").lower()).strip("-")
    return f"neo4j/entity/{item.id}-{slug[:60] or item.kind}"


def page(item: Item, neighbours: Sequence[Neighbour], facts: Sequence[Fact]) -> list[str]:
    if item.kind != "entity":
        return describe(item).splitlines()
    lines = [f"# {item.name}", f"Type: {item.type}", *(item.description or "").splitlines()]
    for heading, entries in {
        "Attributes": [f"{name}: {as_text(value)}" for name, value in item.attributes.items()],
        "Relationships": [relation(one) for one in neighbours],
        "Facts": [f"{fact.predicate}: {fact.object}" for fact in facts],
    }.items():
        if entries:
            lines += ["", f"## {heading}", *(f"- {' '.join(one.split())}" for one in entries)]
    return lines


def _labels(type_: str) -> list[str]:
    return ["Entity", type_.title()] if type_ in SUBTYPES else ["Entity"]


def _relationship(one: Neighbour, brief: bool) -> dict[str, Any]:
    own = {"type": one.relation, "direction": "out" if one.outward else "in"}
    if brief:
        return own | {"target": one.entity.name}
    return own | {"target_labels": _labels(one.entity.type), "target_name": one.entity.name}
