"""Mends what the writer cannot reach by key: strays, duplicates, labels, counts, or everything.

Each function works in the caller's transaction, and none touches a node or an edge that is
someone else's.
"""

from bisect import bisect_left
from collections import Counter
from itertools import accumulate
from typing import LiteralString

from neo4j import Transaction

from pipeline.graph import edges, escalations, stored
from pipeline.graph.connection import Graph, scalar
from pipeline.graph.cypher import all_edges, end_key, is_ours, owned
from pipeline.graph.nodes import dress, remove_orphans
from pipeline.graph.writer import set_edges
from pipeline.projections.kinds import EdgeKind, Element, Kind, NodeKind
from pipeline.projections.registry import ESCALATION

CHUNK = 5_000
_CHUNK_CHARACTERS = 4_000_000


def remove_extra_labels(tx: Transaction, kind: NodeKind, keys: list[str]) -> None:
    """The writer puts back a label that the key implies."""
    for one, some in kind.by_label(keys):
        tx.run(
            f"""MATCH (n:{one.label}) WHERE n.{kind.key} IN $keys AND size(labels(n)) > 1
            UNWIND [label IN labels(n) WHERE label <> $ours] AS label
            REMOVE n:$(label)""",
            keys=some,
            ours=one.label,
        )


def remove_edges(tx: Transaction, kind: EdgeKind, element_ids: list[str]) -> None:
    found = scalar(
        tx,
        f"""UNWIND $ids AS id MATCH (a)-[r]->(b) WHERE elementId(r) = id
        WITH a, r, b WHERE {is_ours(kind)}
        RETURN collect([elementId(r), {end_key(kind, "a")}, {end_key(kind, "b")}])""",
        ids=element_ids,
    )
    ends = {end for _, *both in found for end in both if isinstance(end, str)}
    edges.delete(tx, kind, [edge[0] for edge in found], ends)
    remove_orphans(tx, kind.ends, ends)


def edges_of(tx: Transaction, kind: EdgeKind, node_ids: list[str]) -> list[str]:
    """Some of our edges at these nodes."""
    found: list[str] = scalar(
        tx,
        f"""UNWIND $ids AS id MATCH (a) WHERE elementId(a) = id
        MATCH (a)-[r]-(b) WHERE {is_ours(kind)}
        WITH DISTINCT r LIMIT $chunk RETURN collect(elementId(r))""",
        ids=node_ids,
        chunk=CHUNK,
    )
    return found


def remove_nodes(tx: Transaction, kind: NodeKind, element_ids: list[str]) -> None:
    """A node that someone else's edge holds on to stays, as an empty node that is not ours."""
    tx.run(
        f"""UNWIND $ids AS id MATCH (n:{kind.label}) WHERE elementId(n) = id
        SET n = {{}} REMOVE n:{kind.label.replace("|", ":")}
        WITH n WHERE COUNT {{ (n)--() }} = 0 DELETE n""",
        ids=element_ids,
    )


def duplicates(graph: Graph, kind: NodeKind) -> list[str]:
    """The element ids of some nodes whose key another has too. The best connected one stays."""
    with graph.reading(timeout=3600) as tx:
        found: list[str] = scalar(
            tx,
            f"""MATCH (n:{kind.label}) WHERE n.{kind.key} IS NOT NULL
            WITH n.{kind.key} AS key, count(*) AS copies WHERE copies > 1
            WITH key LIMIT $chunk WITH collect(key) AS keys
            MATCH (n:{kind.label}) WHERE n.{kind.key} IN keys
            WITH n ORDER BY COUNT {{ (n)--() }} DESC
            WITH n.{kind.key} AS key, collect(elementId(n)) AS ids
            UNWIND ids[1..] AS id RETURN collect(id)""",
            chunk=CHUNK,
        )
    return found


def recount_escalations(tx: Transaction, tenant: str | None) -> None:
    """Set the derived edges right from the start, since a batch only adds its own difference."""
    wanted = escalations.count_all(tx, tenant)
    held = list(stored.scan_in(tx, ESCALATION, tenant))
    keys, strays = stored.split_strays([edge.key for edge in held])
    copies = Counter(keys)
    right = {
        edge.key
        for edge in held
        if copies[edge.key] == 1 and edge.key in wanted and _same(edge, wanted[edge.key])
    }
    remove_edges(tx, ESCALATION, strays)
    set_edges(tx, ESCALATION, {key: wanted.get(key) for key in {*wanted, *keys} - right})


def _same(held: stored.Stored, wanted: Element) -> bool:
    # By repr, because Python takes 1, 1.0 and True for equal.
    same_properties = repr(sorted(held.properties.items())) == repr(
        sorted(wanted.properties.items())
    )
    return same_properties and tuple(held.shape or ()) == wanted.edge


def tenants(graph: Graph, kind: Kind) -> set[str]:
    if isinstance(kind, NodeKind):
        query = f"MATCH (n:{kind.label}) WHERE {owned(kind, 'n')} RETURN DISTINCT n.tenant_id"
    else:
        query = f"{all_edges(kind)} RETURN DISTINCT r.tenant_id"
    with graph.reading(timeout=3600) as tx:
        return {tenant for (tenant,) in tx.run(query) if isinstance(tenant, str)}


def wipe_chunk(tx: Transaction, kind: Kind, only: list[str] | None, most: int) -> tuple[int, bool]:
    """Remove up to `most`, or fewer if they are large. Returns how many, and if more may follow."""
    if isinstance(kind, EdgeKind):
        match = f"{all_edges(kind)} AND ($only IS NULL OR r.tenant_id IN $only) WITH r AS x"
        ids, more = _fitting(tx, match, only, most)
        tx.run("UNWIND $ids AS id MATCH ()-[r]->() WHERE elementId(r) = id DELETE r", ids=ids)
        return len(ids), more
    match = f"""MATCH (n:{kind.label}) WHERE {owned(kind, "n")}
        AND CASE WHEN n.placeholder = true THEN COUNT {{ (n)--() }} = 0
            ELSE $only IS NULL OR n.tenant_id IN $only END WITH n AS x"""
    ids, more = _fitting(tx, match, only, most)
    kept = scalar(
        tx,
        f"""UNWIND $ids AS id MATCH (n) WHERE elementId(n) = id
        WITH n, n.{kind.key} AS key
        SET n = {{{kind.key}: key, placeholder: true}}
        WITH n, key, COUNT {{ (n)--() }} = 0 AS free
        FOREACH (_ IN CASE WHEN free THEN [1] ELSE [] END | DELETE n)
        RETURN collect(CASE WHEN NOT free THEN toStringOrNull(key) END)""",
        ids=ids,
    )
    dress(tx, kind, kept)
    return len(ids), more


def _fitting(
    tx: Transaction, match: LiteralString, only: list[str] | None, most: int
) -> tuple[list[str], bool]:
    """The element ids of the first `x`s. A commit loads all the text that it removes, outside
    Neo4j's limits on memory, so too much of it would end the server."""
    ids, sizes = tx.run(
        f"""{match} LIMIT $most RETURN collect(elementId(x)), collect(reduce(total = 0,
            name IN keys(x) | total + reduce(own = 0, item IN [] + x[name] |
                own + CASE WHEN item IS :: STRING THEN size(item) ELSE 8 END)))""",
        only=only,
        most=most,
    ).single(strict=True)
    fitting = bisect_left(list(accumulate(sizes)), _CHUNK_CHARACTERS) + 1
    return ids[:fitting], len(ids) == most or len(ids) > fitting
