"""Lists the graph's keys a few at a time, in the order of an index."""

from typing import LiteralString

from pipeline.graph.connection import Graph, scalar
from pipeline.graph.cypher import all_edges, any_type, findable, is_ours, owned
from pipeline.graph.stored import STRAY
from pipeline.projections.kinds import Kind, NodeKind

_SCAN_SECONDS = 3600


def indexes(kind: Kind) -> tuple[LiteralString, ...]:
    """The labels or types whose indexes, taken together, have all keys of this kind."""
    return kind.family or (kind.label,) if isinstance(kind, NodeKind) else kind.types


def after(
    graph: Graph, kind: Kind, index: LiteralString, place: str | None, count: int
) -> tuple[list[str], str | None]:
    """The keys among the next `count` of the index, and the place to go on from, if there is more.

    A place is an element's id, so it can be stored without keeping anything of a row. If that
    element has gone, the index is read from its start.
    """
    if isinstance(kind, NodeKind):
        x, match, ours = "n", f"MATCH (n:{index})", owned(kind, "n")
        hint, ends = f"n:{index}({kind.key})", ""
    else:
        x, match, ours = "r", f"MATCH (a)-[r:`{index}`]->(b)", is_ours(kind)
        hint, ends = f"r:`{index}`({kind.key})", "a, b, "
    key = f"{x}.{kind.key}"
    with graph.reading() as tx:
        last = place and scalar(tx, f"{match} WHERE elementId({x}) = $id RETURN {key}", id=place)
        keys, seen, place = tx.run(
            f"""{match} USING INDEX {hint} WHERE {key} > $last
            WITH {ends}{x} ORDER BY {key} LIMIT $count
            RETURN collect(CASE WHEN {ours} THEN {key} END), count(*),
                last(collect(elementId({x})))""",
            last=last if isinstance(last, str) else "",
            count=count,
        ).single(strict=True)
    return keys, place if seen == count else None


def strays(graph: Graph, kind: Kind, count: int) -> list[str]:
    """Some of what no index leads to, because it has lost its key or its type."""
    if isinstance(kind, NodeKind):
        x, match = "n", f"MATCH (n:{kind.label}) WHERE {owned(kind, 'n')}"
        sound = findable(kind, "n")
    else:
        x, match = "r", all_edges(kind)
        sound = f"r.{kind.key} IS :: STRING NOT NULL AND r:{any_type(kind)}"
    # Given a plain NOT, Neo4j scans the key's index, which has none of these.
    query = f"""{match} AND CASE WHEN {sound} THEN false ELSE true END
        WITH {x} LIMIT $count RETURN collect(elementId({x}))"""
    with graph.reading(_SCAN_SECONDS) as tx:
        ids = scalar(tx, query, count=count)
    return [STRAY + id_ for id_ in ids]
