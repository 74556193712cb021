"""What depends on an agent, workflow, tool or policy, and what replaced it."""

from typing import Any, Literal, LiteralString

from neo4j import Transaction
from pydantic import BaseModel, Field

from pipeline.audit.contract import Honest
from pipeline.changes import keys
from pipeline.graph.connection import scalar
from pipeline.projections.registry import LABELS, entry_key

EntryType = Literal["agent", "workflow", "tool", "policy"]


def _level(pattern: LiteralString) -> LiteralString:
    return f"""UNWIND $keys AS key MATCH {pattern} USING INDEX near:LineageEntry(entry_id)
        WHERE near.entry_id = key AND r.tenant_id = $tenant AND far.tenant_id = $tenant
        RETURN DISTINCT key, toStringOrNull(far.entry_id) AS reached ORDER BY reached, key"""


DEPENDENTS = _level("(near:LineageEntry)<-[r:`depends-on`]-(far)")
REPLACEMENTS = _level("(near:LineageEntry)-[r:`replaced-by`]->(far)")


class Entry(BaseModel):
    type: EntryType
    id: str


class Reached(Entry):
    depth: int
    through: Entry = Field(description="The entry that it depends on, or replaced.")


class Dependencies(Honest):
    entry: Entry
    dependents: list[Reached]
    replacements: list[Reached]


def exists(tx: Transaction, tenant: str, entry: Entry) -> bool:
    key = entry_key(entry.type, tenant, entry.id)
    return bool(scalar(tx, "RETURN EXISTS { (:LineageEntry {entry_id: $key}) }", key=key))


def follow(
    tx: Transaction, query: LiteralString, tenant: str, entry: Entry, limit: int
) -> list[Reached]:
    """Nearest first, and no more than `limit`."""
    frontier = [entry_key(entry.type, tenant, entry.id)]
    seen, depth = set(frontier), 1
    reached: list[Reached] = []
    while frontier and len(reached) < limit:
        found, frontier = list(tx.run(query, keys=frontier, tenant=tenant)), []
        for near, far in found:
            if far not in seen and (named := _named(far)):
                seen.add(far)
                frontier.append(far)
                reached.append(Reached(**named, depth=depth, through=Entry(**_named(near))))
        depth += 1
    return reached[:limit]


def _named(key: str | None) -> dict[str, Any]:
    parts = keys.split(key or "", 3)
    return {"type": parts[0], "id": parts[2]} if parts and parts[0] in LABELS else {}
