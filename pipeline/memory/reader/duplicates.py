"""Entities that may be the same, with the evidence."""

import time
from collections import defaultdict
from typing import NamedTuple
from uuid import UUID

from pipeline.memory.reader.answers import Brief, Duplicates, Pair
from pipeline.memory.reader.lookups import Lookups, step_visible, visible
from pipeline.memory.reader.similar import similar_pairs
from pipeline.projections.memory import search

SECONDS = 120
CANDIDATES = 5_000  # the most alike by name, which are then ranked with their neighbourhoods
_STEPS, _ENTITIES = 100, 200  # of one neighbourhood
_SHOWN = 10


class _Neighbourhood(NamedTuple):
    steps: frozenset[str]
    entities: frozenset[str]


def find(lookups: Lookups, type_: str | None, limit: int) -> Duplicates:
    deadline = time.monotonic() + SECONDS
    entities: dict[str, tuple[str, str]] = {}
    by_type: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    accepted: set[tuple[str, str]] = set()
    for id_, own_type, name, owner, same in lookups.run(
        f"""MATCH (e:LineageMemory {{_scope: $scope}}) USING INDEX e:LineageMemory(_scope)
        WHERE {visible("e")} AND coalesce(e.type = $type, true)
        RETURN e.id AS id, e.type, e.name, e._owner,
            [(e)-[:SAME_AS {{status: 'confirmed'}}]->(other) | other.id] ORDER BY id""",
        scope=search.scope(lookups.tenant, "entity"),
        type=type_,
    ):
        entities[id_] = own_type, name
        # Two users' entities are never one.
        by_type[own_type, owner if lookups.all_users else None].append(id_)
        accepted.update((id_, other) for other in same)

    compared = len(entities)
    candidates: list[tuple[float, str, str]] = []
    for ids in by_type.values():
        names = [entities[id_][1].lower() for id_ in ids]
        for similarity, a, b in similar_pairs(names, CANDIDATES + 1 + len(accepted), deadline):
            if (ids[a], ids[b]) not in accepted:
                candidates.append((similarity, ids[a], ids[b]))
    candidates.sort(key=lambda one: (-one[0], one[1:]))
    total, candidates = len(candidates), candidates[:CANDIDATES]
    around = _neighbourhoods(lookups, {id_ for one in candidates for id_ in one[1:]}, entities)

    def brief(id_: str) -> Brief:
        return Brief(id=UUID(id_), type=entities[id_][0], name=entities[id_][1])

    def pair(similarity: float, first: str, second: str) -> Pair:
        a, b = around[first], around[second]
        steps, shared = a.steps & b.steps, (a.entities & b.entities) - {first, second}
        either = len(a.steps | b.steps) + len((a.entities | b.entities) - {first, second})
        overlap = (len(steps) + len(shared)) / either if either else 0
        return Pair(
            first=brief(first),
            second=brief(second),
            score=round(0.75 * similarity + 0.25 * overlap, 6),
            similarity=round(similarity, 6),
            overlap=round(overlap, 6),
            shared_steps=[UUID(step) for step in sorted(steps)[:_SHOWN]],
            shared_entities=[brief(id_) for id_ in sorted(shared)[:_SHOWN]],
        )

    pairs = sorted((pair(*one) for one in candidates), key=lambda one: -one.score)
    return Duplicates(pairs=pairs[:limit], entities_compared=compared, truncated=total > limit)


def _neighbourhoods(
    lookups: Lookups, ids: set[str], entities: dict[str, tuple[str, str]]
) -> dict[str, _Neighbourhood]:
    """The latest steps that touched each entity, and the others that they touched."""
    around = dict.fromkeys(ids, _Neighbourhood(frozenset(), frozenset()))
    for id_, steps, others in lookups.run(
        f"""UNWIND $keys AS key MATCH (e:LineageMemory {{memory_key: key}})
        WITH e, COLLECT {{
            MATCH (e)<-[r:TOUCHED]-(s:ReasoningStep) WHERE {step_visible("s")}
            RETURN s ORDER BY r.recorded_at DESC, s.id LIMIT $steps
        }} AS steps WHERE steps <> [] AND e:Entity
        RETURN e.id, [s IN steps | s.id], COLLECT {{
            UNWIND steps AS s MATCH (s)-[:TOUCHED]->(o:Entity) WHERE {visible("o")}
            WITH DISTINCT o ORDER BY o.id LIMIT $entities RETURN [o.id, o.type, o.name]
        }}""",
        keys=[lookups.key("entity", id_) for id_ in ids],
        steps=_STEPS,
        entities=_ENTITIES,
    ):
        around[id_] = _Neighbourhood(frozenset(steps), frozenset(one[0] for one in others))
        entities.update((other, (type_, name)) for other, type_, name in others)
    return around
