"""Finds what a text is about, by its words and by its vector."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial
from typing import LiteralString

from pipeline.memory import words
from pipeline.memory.reader.answers import ITEMS, Hit, Noun
from pipeline.memory.reader.lookups import HOLDS, ITEM_VISIBLE, Lookups
from pipeline.projections.memory import search
from pipeline.projections.memory.indexes import FULL_TEXT

NEIGHBOURS = 10
EXACT_VECTORS = 2_000
_NEAREST = 200
_CROWD = 20  # the index returns fewer than asked where many vectors are equal
_NEAR = 0.65  # on Neo4j's scale, where a cosine of 0 is 0.5
_FUSION = 60  # the usual constant of reciprocal rank fusion

_VECTORS = {noun: (f"{noun}_embedding_idx", "embedding") for noun in ITEMS} | {
    "trace": ("task_embedding_idx", "task_embedding")
}
_WANTED: LiteralString = f"{HOLDS} AND {ITEM_VISIBLE}"


class Recall:
    def __init__(self, lookups: Lookups, nouns: Sequence[Noun]) -> None:
        self._lookups = lookups
        self._scopes = {noun: search.scope(lookups.tenant, noun) for noun in nouns}

    def hits(self, text: str, vector: list[float] | None, limit: int) -> tuple[list[Hit], bool]:
        """With whether a limit cut them, or their neighbours."""
        rankings = [self._by_words(text, limit + 1)]
        if vector:
            rankings.append(self._by_vector(vector, limit + 1))
        fused: dict[str, float] = {}
        for ranking in rankings:
            for rank, key in enumerate(ranking):
                fused[key] = fused.get(key, 0) + 1 / (_FUSION + rank)
        items = self._lookups.items(sorted(fused, key=lambda key: -fused[key])[:limit])
        entities = [item for item in items if item.kind == "entity"]
        neighbours = self._lookups.neighbours(entities, NEIGHBOURS + 1)
        cut = len(fused) > limit or words.too_many(text)
        cut |= any(len(own) > NEIGHBOURS for own in neighbours.values())
        return [Hit(item=i, neighbours=neighbours.get(i.id, [])[:NEIGHBOURS]) for i in items], cut

    def _by_words(self, text: str, limit: int) -> list[str]:
        named = names(text) if "entity" in self._scopes else []
        ranked = partial(self._ranked, named=named, limit=limit)
        return words.find(self._lookups.run, FULL_TEXT, self._scopes.values(), text, limit, ranked)

    def _ranked(self, queries: Sequence[object], named: Sequence[object], limit: int) -> list[str]:
        found = self._lookups.run(
            f"""CALL () {{
                {words.WEIGHED}
                UNION ALL
                UNWIND $names AS name
                MATCH (node:Entity) USING INDEX node:Entity(name_key) WHERE node.name_key = name[0]
                RETURN node, name[1] AS weight
            }}
            WITH node, sum(weight) AS score WHERE {_WANTED}
            RETURN node.memory_key AS key
            ORDER BY score DESC, size(node._words), key LIMIT $limit""",
            index=FULL_TEXT,
            queries=queries,
            names=named,
            limit=limit,
        )
        return [key for (key,) in found]

    def _by_vector(self, vector: list[float], limit: int) -> list[str]:
        counted = self._lookups.run(
            """UNWIND $scopes AS scope CALL (scope) {
                MATCH (n:LineageMemory {_scope: scope}) WITH n LIMIT $most RETURN count(*) AS nodes
            } RETURN nodes""",
            scopes=list(self._scopes.values()),
            most=EXACT_VECTORS + 1,
        )
        near: list[tuple[float, str]] = []
        for noun, (nodes,) in zip(self._scopes, counted, strict=True):
            found = self._indexed(noun, vector, limit) if nodes > EXACT_VECTORS else None
            near += self._scanned(noun, vector, limit) if found is None and nodes else found or []
        return [key for _, key in sorted(near, key=lambda one: (-one[0], one[1]))[:limit]]

    def _indexed(
        self, noun: Noun, vector: list[float], limit: int
    ) -> list[tuple[float, str]] | None:
        """None if other tenants' nodes, which share the index, may have crowded ours out."""
        index = _VECTORS[noun][0]
        nearest = (
            f"""MATCH (node) SEARCH node IN (VECTOR INDEX {index} FOR $vector LIMIT $nearest)
            SCORE AS score"""
            if self._has_search_clause
            else "CALL db.index.vector.queryNodes($index, $nearest, $vector) YIELD node, score"
        )
        found = self._lookups.run(
            f"""{nearest}
            WITH node, score WHERE score >= $near
            RETURN score, CASE WHEN {_WANTED} THEN node.memory_key END""",
            index=index,
            nearest=_NEAREST,
            vector=vector,
            near=_NEAR,
        )
        ours = [(score, key) for score, key in found if key]
        return ours if len(ours) >= limit or len(found) - len(ours) < _CROWD else None

    @cached_property
    def _has_search_clause(self) -> bool:
        """Cypher 5 has only the procedure. Where that is deprecated or gone, SEARCH replaces it."""
        return not self._lookups.run(
            """SHOW PROCEDURES YIELD name, isDeprecated
            WHERE name = 'db.index.vector.queryNodes' AND NOT isDeprecated RETURN name"""
        )

    def _scanned(self, noun: Noun, vector: list[float], limit: int) -> list[tuple[float, str]]:
        found = self._lookups.run(
            f"""MATCH (node:LineageMemory {{_scope: $scope}}) WITH node, node[$property] AS own
            WITH node, CASE size(own) WHEN size($vector) THEN vector.similarity.cosine(own, $vector)
                END AS score
            WHERE score >= $near AND {_WANTED}
            RETURN score, node.memory_key AS key ORDER BY score DESC, key LIMIT $limit""",
            scope=self._scopes[noun],
            property=_VECTORS[noun][1],
            vector=vector,
            near=_NEAR,
            limit=limit,
        )
        return [(score, key) for score, key in found]


def names(text: str) -> list[list[str | int]]:
    """Runs of words that may be an entity's name, each with what a match is worth."""
    parts = [word.strip(".,;:!?\"'()") for word in text.lower().split()[:100]]
    runs = Counter({text.strip().lower()[:256]: 1_000})
    for length in range(1, 5):
        for at in range(len(parts) - length + 1):
            runs.setdefault(" ".join(parts[at : at + length]).removesuffix("'s"), 20 * length)
    return [[name, weight] for name, weight in runs.items()]
