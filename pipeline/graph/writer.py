"""Applies folded edits to the graph, inside the caller's transaction."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from neo4j import Transaction

from pipeline.errors import TryLater
from pipeline.graph import escalations
from pipeline.graph.connection import require_present, scalar
from pipeline.graph.cypher import edges_by_key, end_key, lock, to_stored
from pipeline.projections import TABLES
from pipeline.projections.edits import Edits
from pipeline.projections.keys import fits_index
from pipeline.projections.lineage import LINK
from pipeline.projections.registry import ESCALATION
from pipeline.projections.shapes import EdgeKind, Element, NodeKind, Table

Drops = set[tuple[str, str | None]]


class _Found(NamedTuple):
    key: str
    element_id: str
    tenant: Any
    shape: tuple[Any, ...]  # type, source key, target key


def write(
    tx: Transaction, edits: Edits, *, overrule: bool = False, derive: bool = True
) -> dict[Table, list[str]]:
    """Apply the edits, and return the keys under which another tenant's row was found.

    Such a row is left alone, unless `overrule` says that the edits are the present truth for
    their keys. Only a caller that shuts out all other writers can know that. A caller that
    turns `derive` off has to recount the escalations afterwards.
    """
    found = _find_edges(tx, edits)
    held = [edge.key for edge in found[LINK] if edge.shape[0] == escalations.RELATION]
    difference = escalations.Difference(tx, edits, held, overrule) if derive else None
    contested: defaultdict[Table, list[str]] = defaultdict(list)
    loosened: defaultdict[NodeKind, set[str]] = defaultdict(set)
    for table in TABLES.values():
        puts = edits.puts[table]
        drops = {row for row in edits.drops[table] if overrule or fits_index(row[0])}
        for kind in table.kinds if puts or drops else ():
            if isinstance(kind, NodeKind):
                _drop_nodes(tx, kind, drops, overrule)
                contested[table] += _put_nodes(tx, kind, puts, overrule)
                dress(tx, kind, edits.keys(table))
                loosened[kind] |= {key for key, _ in drops}
            else:
                keys, ends = _write_edges(tx, kind, found[kind], puts, drops, overrule)
                contested[table] += keys
                loosened[kind.ends] |= ends
    if difference:
        set_edges(tx, ESCALATION, difference.changes())
    for kind, nodes in loosened.items():
        remove_orphans(tx, kind, nodes)
    return {table: keys for table, keys in contested.items() if keys}


def set_edges(tx: Transaction, kind: EdgeKind, edges: Mapping[str, Element | None]) -> None:
    """Make these the only edges under their keys."""
    if edges:
        puts = {key: element for key, element in edges.items() if element}
        found = _edges_under(tx, kind, list(edges))
        _, ends = _write_edges(tx, kind, found, puts, set(), overrule=True)
        remove_orphans(tx, kind.ends, ends)


def dress(tx: Transaction, kind: NodeKind, keys: Iterable[str]) -> None:
    """Give nodes the label that their key implies, and placeholders their properties."""
    if kind.identify and (known := [key for key in sorted(keys) if kind.identify(key)]):
        tx.run(
            f"""UNWIND $nodes AS node MATCH (n:{kind.label} {{{kind.key}: node[0]}})
            SET n:$(node[1]) WITH n, node WHERE n.placeholder = true SET n = node[2]""",
            nodes=[(key, kind.labels(key), kind.placeholder(key)) for key in known],
        )


def _drop_nodes(tx: Transaction, kind: NodeKind, drops: Drops, overrule: bool) -> None:
    """A dropped node becomes a placeholder, which costs the same however many edges it has."""
    if drops:
        tx.run(
            f"""UNWIND $drops AS drop
            MATCH (n:{kind.label} {{{kind.key}: drop[0]}}) {lock("n")}
            WITH n, drop WHERE $overrule OR n.tenant_id = drop[1]
            SET n = {{{kind.key}: drop[0], placeholder: true}}""",
            drops=sorted(drops, key=lambda drop: drop[0]),
            overrule=overrule,
        )


def _put_nodes(
    tx: Transaction, kind: NodeKind, puts: dict[str, Element], overrule: bool
) -> list[str]:
    if not puts:
        return []
    # A node that exists is locked before its tenant is read, or two tenants could both take it.
    # One with neither the lock's trace nor a tenant was a placeholder that has gone meanwhile.
    contested, gone = tx.run(
        f"""UNWIND $rows AS row
        WITH {to_stored(kind, "row")} AS row
        MERGE (n:{kind.label} {{{kind.key}: row.{kind.key}}})
        ON CREATE SET n += row
        ON MATCH SET n._lock = true
        WITH n, row, n._lock AS locked WHERE locked OR n.tenant_id IS NULL
        REMOVE n._lock
        WITH n, row, locked, $overrule OR coalesce(n.tenant_id = row.tenant_id, true) AS allowed
        FOREACH (_ IN CASE WHEN allowed THEN [1] ELSE [] END | SET n = row)
        RETURN collect(CASE WHEN NOT allowed THEN row.{kind.key} END), count(*) - count(locked)""",
        rows=[puts[key].properties for key in sorted(puts)],
        overrule=overrule,
    ).single(strict=True)
    require_present(not gone)
    return list(contested)


def _find_edges(tx: Transaction, edits: Edits) -> dict[EdgeKind, list[_Found]]:
    return {
        kind: _edges_under(tx, kind, edits.keys(table))
        for table in TABLES.values()
        for kind in table.kinds
        if isinstance(kind, EdgeKind)
    }


def _edges_under(tx: Transaction, kind: EdgeKind, keys: list[str]) -> list[_Found]:
    query = f"""{edges_by_key(kind)}
        RETURN collect([r.{kind.key}, elementId(r), r.tenant_id, type(r),
                        {end_key(kind, "a")}, {end_key(kind, "b")}])"""
    edges = scalar(tx, query, keys=sorted(keys)) if keys else []
    return [_Found(key, id_, tenant, tuple(shape)) for key, id_, tenant, *shape in edges]


def _write_edges(
    tx: Transaction,
    kind: EdgeKind,
    found: list[_Found],
    puts: dict[str, Element],
    drops: Drops,
    overrule: bool,
) -> tuple[list[str], set[str]]:
    """Returns the contested keys, and the nodes that lost an edge.

    A put of another kind's type still replaces an edge of this kind.
    """
    new = {key: put for key, put in puts.items() if put.edge and put.edge[0] in kind.types}
    kept, stale, contested, ends = [], [], [], set()
    for key, edge_id, tenant, shape in found:
        put = puts.get(key)
        replaced = overrule or (put is not None and put.properties["tenant_id"] == tenant)
        if replaced and key in new and new[key].edge == shape:
            kept.append((edge_id, new.pop(key).properties))
        elif replaced or (isinstance(tenant, str) and (key, tenant) in drops):
            stale.append(edge_id)
            ends |= {end for end in shape[1:] if isinstance(end, str)}
        elif put:
            contested.append(key)
    if stale:
        delete_edges(tx, kind, stale, ends)
    if kept:
        tx.run(
            f"""UNWIND $edges AS edge
            MATCH ()-[r]->() WHERE elementId(r) = edge[0]
            WITH r, edge[1] AS row SET r = {to_stored(kind, "row")}""",
            edges=kept,
        )
    if new:
        _create_edges(tx, kind, new.values())
    return contested, ends


def _create_edges(tx: Transaction, kind: EdgeKind, elements: Iterable[Element]) -> None:
    """Merges each end once and addresses it by position. MERGE on an edge would walk a hub."""
    edges = [(*element.edge, element.properties) for element in elements if element.edge]
    ends = sorted({edge[1] for edge in edges} | {edge[2] for edge in edges})
    position = {key: index for index, key in enumerate(ends)}
    by_type: dict[str, list[Any]] = {type_: [] for type_ in kind.types}
    for type_, source, target, properties in edges:
        by_type[type_].append((position[source], position[target], properties))
    creates = " ".join(
        f"""CALL (ends) {{
            UNWIND $edges.`{type_}` AS edge
            WITH ends[edge[0]] AS a, ends[edge[1]] AS b, edge[2] AS row
            CREATE (a)-[r:`{type_}`]->(b) SET r += {to_stored(kind, "row")} }}"""
        for type_ in kind.types
    )
    merged = scalar(
        tx,
        f"""UNWIND $ends AS key
        MERGE (n:{kind.ends.label} {{{kind.ends.key}: key}}) ON CREATE SET n.placeholder = true
        WITH collect(n) AS ends {creates} RETURN size(ends)""",
        ends=ends,
        edges=by_type,
    )
    if merged != len(ends):
        raise TryLater("The graph holds duplicate nodes. Run `lineage verify --repair`.")
    dress(tx, kind.ends, ends)


def delete_edges(tx: Transaction, kind: EdgeKind, edge_ids: list[str], ends: set[str]) -> None:
    """Locks the ends first: two writers that each remove one of the last two edges of a
    placeholder must not both see the other's edge."""
    tx.run(
        f"UNWIND $keys AS key MATCH (n:{kind.ends.label} {{{kind.ends.key}: key}}) {lock('n')}",
        keys=sorted(ends),
    )
    tx.run("UNWIND $ids AS id MATCH ()-[r]->() WHERE elementId(r) = id DELETE r", ids=edge_ids)


def remove_orphans(tx: Transaction, kind: NodeKind, keys: set[str]) -> None:
    """Never detaches: an edge that is someone else's keeps its placeholder alive."""
    if keys:
        tx.run(
            f"""UNWIND $keys AS key MATCH (n:{kind.label} {{{kind.key}: key}})
            WHERE n.placeholder = true AND COUNT {{ (n)--() }} = 0
            DELETE n""",
            keys=sorted(keys),
        )
