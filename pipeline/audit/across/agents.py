"""The agent within which an outcome ran."""

from collections.abc import Collection
from typing import LiteralString

from pipeline.audit.across import scanning
from pipeline.audit.flow.reliance import NAMELESS
from pipeline.audit.reading import Reading

_DEPTH = 100

# Its own name, if it is an agent or a workflow, and the id of the outcome that it ran for. A graph
# runs tools in a node of their own, so a tool goes by the model that asked for it.
_INVOKER: LiteralString = """COLLECT { MATCH (n)<-[invoking:invoked]-(invoker)
    WHERE invoking.tenant_id = $tenant
        AND (n.causation_id IS NULL OR invoking.context CONTAINS '"call"')
    RETURN invoker.outcome_id ORDER BY invoker.outcome_id LIMIT 1 }[0]"""
PLACE: LiteralString = f"""CASE WHEN n.source_type IN ['agent', 'workflow']
        THEN toStringOrNull(n.source_id) END,
    coalesce(CASE WHEN n.causation_id IS NULL OR n.source_type = 'tool' THEN {_INVOKER} END,
        toStringOrNull(n.causation_id))"""
Places = dict[str, tuple[str | None, str | None]]


def agents_of(reading: Reading, ids: Collection[str], known: Places) -> dict[str, str | None]:
    """The nearest with a name of its own, else the nearest. It adds what it reads to `known`."""
    frontier = set(ids)
    for _ in range(_DEPTH):
        if unread := frontier - known.keys():
            known |= dict.fromkeys(unread, (None, None))
            rows = scanning.these(reading, unread).ask(f"RETURN collect([n.outcome_id, {PLACE}])")
            known |= {id_: (name, around) for id_, name, around in rows}
        places = (known[id_] for id_ in frontier)
        if not (frontier := {around for name, around in places if around and not _is_own(name)}):
            break

    def agent(id_: str | None) -> str | None:
        nearest = None
        for _ in range(_DEPTH):
            name, id_ = known.get(id_ or "", (None, None))
            if _is_own(name) or not id_:
                return name if _is_own(name) else nearest or name
            nearest = nearest or name
        return nearest

    return {id_: agent(id_) for id_ in ids}


def _is_own(name: str | None) -> bool:
    return name is not None and name not in NAMELESS
