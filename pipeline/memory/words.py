"""Full-text search within a tenant.

Lucene's scores depend on other tenants' words and on deleted nodes. So the index only says which
nodes have a word, and the ranking is ours: it is the same after a rebuild.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import LiteralString, TypeVar

from neo4j import Record

from pipeline.projections.memory import analysis

T = TypeVar("T")

WORDS, RUNS = 32, 96  # of a query
COMMON = 1_000  # a word in more nodes than this is not counted further
# Binds `node` and `weight` once for each word that a node has.
WEIGHED: LiteralString = """UNWIND $queries AS query
    CALL db.index.fulltext.queryNodes($index, query[0]) YIELD node
    RETURN node, query[1] AS weight"""


def find(
    run: Callable[..., list[Record]],
    index: str,
    scopes: Iterable[str],
    text: str,
    limit: int,
    ranked: Callable[[Sequence[object]], list[T]],
) -> list[T]:
    """`ranked` is given the `$queries` for WEIGHED, and returns the best `limit` hits."""
    scope = f"+({' '.join(f'_scope:{one}' for one in scopes)})"
    # The second clause matches nothing. Without it a stop word would match everything.
    words, runs = analysis.terms(text)
    clauses = [f'(_words:"{term}" _scope:none)' for term in (*words[:WORDS], *runs[:RUNS])]
    counted = run(
        """UNWIND $clauses AS clause CALL (clause) {
            CALL db.index.fulltext.queryNodes($index, $scope + ' +' + clause, {limit: $most})
            YIELD node RETURN count(*) AS nodes
        } RETURN clause, nodes""",
        index=index,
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
    found: list[T] = []
    for narrowing in narrowings or [""]:
        found = ranked([[f"{scope} {narrowing} +{c}", weight] for c, weight in weights.items()])
        if len(found) == limit or (found and rare):
            break
    return found


def too_many(text: str) -> bool:
    words, runs = analysis.terms(text)
    return len(words) > WORDS or len(runs) > RUNS


def _weight(nodes: int) -> int:
    """Whole numbers, whose sum does not depend on their order."""
    return 1 if nodes > COMMON else round(10 * math.log2(2 * COMMON / nodes))
