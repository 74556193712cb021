"""Finds what a text is about, by its words and by its vector.

Lucene's scores depend on other tenants' words and on deleted nodes. So the index only says which
nodes have a word, and the ranking is ours: it is the same after a rebuild.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import LiteralString

from pipeline.graph.memory_schema import FULL_TEXT
from pipeline.memory.reader.answers import ITEMS, Hit, Noun
from pipeline.memory.reader.lookups import Lookups
from pipeline.projections.memory import search

TERMS = 32
COMMON = 1_000  # a word in more nodes than this is not counted further
NEIGHBOURS = 10
EXACT_VECTORS = 2_000
_NEAREST = 200
_CROWD = 20  # the index returns fewer than asked where many vectors are equal
_NEAR = 0.65  # on Neo4j's scale, where a cosine of 0 is 0.5
_FUSION = 60  # the usual constant of reciprocal rank fusion

_INSIDE_WORDS = "'\u2019."
_UNSPACED = re.compile("([\u3040-\u309f\u3400-\u9fff]+)")
_VECTORS = {noun: (f"{noun}_embedding_idx", "embedding") for noun in ITEMS} | {
    "trace": ("task_embedding_idx", "task_embedding")
}
# Only what holds now is believed. With a user, other users' own nodes are left out.
_WANTED: LiteralString = """node.tenant_id = $tenant
    AND coalesce(node.valid_until > datetime(), true)
    AND coalesce(node.valid_from <= datetime() OR node.valid_from <= node.created_at, true)
    AND ($user IS NULL OR NOT EXISTS {
        (other:User)-[:HAS_PREFERENCE|HAS_TRACE|HAS_CONVERSATION]->()-[:HAS_MESSAGE]->{0,1}(node)
        WHERE other.memory_key <> $user })"""


class Recall:
    def __init__(self, lookups: Lookups, nouns: Sequence[Noun], subject: str | None) -> None:
        self._lookups = lookups
        self._scopes = {noun: search.scope(lookups.tenant, noun) for noun in nouns}
        self._user = subject and lookups.key("user", subject)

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
        cut = len(fused) > limit or any(len(own) > NEIGHBOURS for own in neighbours.values())
        return [Hit(item=i, neighbours=neighbours.get(i.id, [])[:NEIGHBOURS]) for i in items], cut

    def _by_words(self, text: str, limit: int) -> list[str]:
        scope = f"+({' '.join(f'_scope:{one}' for one in self._scopes.values())})"
        # The second clause matches nothing. Without it a stop word would match everything.
        clauses = [f'(_words:"{term}" _scope:none)' for term in terms(text)]
        counted = self._lookups.run(
            """UNWIND $clauses AS clause CALL (clause) {
                CALL db.index.fulltext.queryNodes($index, $scope + ' +' + clause, {limit: $most})
                YIELD node RETURN count(*) AS nodes
            } RETURN clause, nodes""",
            index=FULL_TEXT,
            scope=scope,
            clauses=clauses,
            most=COMMON + 1,
        )
        weights = {clause: _weight(nodes) for clause, nodes in counted if nodes}
        rare = " ".join(clause for clause, weight in weights.items() if weight > 1)
        common = " ".join(f"+{clause}" for clause, weight in weights.items() if weight == 1)
        # From few candidates to many: a common word is read in full only if nothing else will do.
        narrowings = [f"+({rare})"] if rare else []
        if common:
            narrowings += [f"+({rare} ({common}))"] * (common.count("+(") > 1) + [""]
        found: list[str] = []
        for narrowing in narrowings or [""]:
            queries = [[f"{scope} {narrowing} +{c}", weight] for c, weight in weights.items()]
            found = self._ranked(queries, names(text) if "entity" in self._scopes else [], limit)
            if len(found) == limit or (found and rare):
                break
        return found

    def _ranked(self, queries: Sequence[object], named: Sequence[object], limit: int) -> list[str]:
        found = self._lookups.run(
            f"""CALL () {{
                UNWIND $queries AS query
                CALL db.index.fulltext.queryNodes($index, query[0]) YIELD node
                RETURN node, query[1] AS weight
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
            user=self._user,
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
        found = self._lookups.run(
            f"""CALL db.index.vector.queryNodes($index, $nearest, $vector) YIELD node, score
            WITH node, score WHERE score >= $near
            RETURN score, CASE WHEN {_WANTED} THEN node.memory_key END""",
            index=_VECTORS[noun][0],
            nearest=_NEAREST,
            vector=vector,
            near=_NEAR,
            user=self._user,
        )
        ours = [(score, key) for score, key in found if key]
        return ours if len(ours) >= limit or len(found) - len(ours) < _CROWD else None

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
            user=self._user,
            limit=limit,
        )
        return [(score, key) for score, key in found]


def terms(text: str) -> list[str]:
    """The longest words, which hold nothing that Lucene would read as syntax inside quotes."""
    found: list[str] = []
    spaced = "".join(
        one if one in _INSIDE_WORDS or unicodedata.category(one)[0] in "LMN" else " "
        for one in search.folded(text)
    )
    for word in spaced.split():
        for place, part in enumerate(_UNSPACED.split(word.strip(_INSIDE_WORDS)[:255])):
            # Chinese and Japanese have no spaces, so pairs of characters stand for words.
            pairs = [part[at : at + 2] for at in range(max(len(part) - 1, 1))]
            found += pairs if place % 2 else [part]
    return sorted(dict.fromkeys(filter(None, found)), key=len, reverse=True)[:TERMS]


def names(text: str) -> list[list[str | int]]:
    """Runs of words that may be an entity's name, each with what a match is worth."""
    words = [word.strip(".,;:!?\"'()") for word in text.lower().split()[:100]]
    runs = Counter({text.strip().lower()[:256]: 1_000})
    for length in range(1, 5):
        for at in range(len(words) - length + 1):
            runs.setdefault(" ".join(words[at : at + length]).removesuffix("'s"), 20 * length)
    return [[name, weight] for name, weight in runs.items()]


def _weight(nodes: int) -> int:
    """Whole numbers, whose sum does not depend on their order."""
    return 1 if nodes > COMMON else round(10 * math.log2(2 * COMMON / nodes))
