"""Writes the edges of one kind, for the writer."""

from collections.abc import Mapping
from itertools import islice
from typing import Any, LiteralString, NamedTuple

from neo4j import Transaction

from pipeline.errors import TryLater
from pipeline.graph import nodes
from pipeline.graph.connection import scalar
from pipeline.graph.cypher import STEADY, edges_by_key, end_key, from_stored, lock
from pipeline.graph.parameters import Columns, Rows, comparable, holds, typed
from pipeline.projections.edits import Authority
from pipeline.projections.kinds import EdgeKind, Element, NodeKind

_FEW = 200


class Found(NamedTuple):
    key: str
    element_id: str
    tenant: Any
    shape: tuple[Any, ...]  # type, source key, target key
    properties: dict[str, Any] | None = None


class Written(NamedTuple):
    contested: list[str]  # keys under which another tenant's row was found
    loosened: set[str]  # nodes that lost an edge
    created: dict[str, Element]


def find(tx: Transaction, kind: EdgeKind, keys: list[str], *, whole: bool = False) -> list[Found]:
    """Of any type. Only `whole` ones have their properties."""
    query = f"""{STEADY} {edges_by_key(kind)}
        RETURN collect([r.{kind.key}, elementId(r), r.tenant_id,
                        [type(r), {end_key(kind, "a")}, {end_key(kind, "b")}],
                        {from_stored(kind, "r") if whole else "null"}])"""
    edges = scalar(tx, query, keys=sorted(keys)) if keys else []
    return [Found(key, id_, tenant, tuple(shape), rest) for key, id_, tenant, shape, rest in edges]


def compare(tx: Transaction, kind: EdgeKind, puts: Mapping[str, Element]) -> dict[str, bool]:
    """The keys that have an edge of their put's own type, each with whether it equals the put."""
    if len(puts) > _FEW and not _some_of(tx, kind, dict(islice(puts.items(), 0, None, _FEW))):
        puts = {key: puts[key] for key in _some_of(tx, kind, puts)}  # keys cost less than rows
    by_type = {type_: Rows() for type_ in kind.types}
    for put in puts.values():
        if put.edge and put.edge[0] in by_type:
            row = put.properties
            by_type[put.edge[0]].append([row, put.edge[1], put.edge[2], comparable(kind, row)])
    if not any(by_type.values()):
        return {}
    seeks = " UNION ALL ".join(
        f"""UNWIND $edges.`{type_}` AS edge WITH edge, edge[0].{kind.key} AS key
        MATCH (a)-[r:`{type_}` {{{kind.key}: key}}]->(b) USING INDEX SEEK r:`{type_}`({kind.key})
        RETURN key, edge, a, r, b"""
        for type_ in kind.types
    )
    # Outside the union, since Neo4j would plan the comparison again for each type.
    found, differing = tx.run(
        f"""{STEADY} CALL () {{ {seeks} }} WITH *, edge[0] AS row
        WITH key, edge[3] AND {holds(kind, "r", "row")}
            AND a.{kind.ends.key} = edge[1] AND b.{kind.ends.key} = edge[2] AS same
        RETURN collect(key), collect(CASE WHEN same THEN null ELSE key END)""",
        edges=by_type,
    ).single(strict=True)
    return dict.fromkeys(found, True) | dict.fromkeys(differing, False)


def _some_of(tx: Transaction, kind: EdgeKind, puts: Mapping[str, Element]) -> list[str]:
    """The keys that have an edge of their put's own type."""
    by_type = {type_: Rows() for type_ in kind.types}
    for key, put in puts.items():
        if put.edge and put.edge[0] in by_type:
            by_type[put.edge[0]].append(key)
    if not any(by_type.values()):
        return []
    seeks = " UNION ALL ".join(
        f"""MATCH ()-[r:`{type_}`]->() USING INDEX SEEK r:`{type_}`({kind.key})
        WHERE r.{kind.key} IN $keys.`{type_}` RETURN r.{kind.key} AS key"""
        for type_ in kind.types
    )
    return list(scalar(tx, f"{STEADY} CALL () {{ {seeks} }} RETURN collect(key)", keys=by_type))


def write(
    tx: Transaction,
    kind: EdgeKind,
    found: list[Found],
    puts: Mapping[str, Element],
    drops: nodes.Drops,
    authority: Authority,
) -> Written:
    """A put of another kind's type still replaces an edge of this kind."""
    new = {key: put for key, put in puts.items() if put.edge and put.edge[0] in kind.types}
    kept, stale, contested, ends = [], [], [], set()
    for key, edge_id, tenant, shape, _ in found:
        put = puts.get(key)
        replaced = authority == "key" or (put is not None and put.properties["tenant_id"] == tenant)
        if replaced and key in new and new[key].edge == shape:
            kept.append([edge_id, new.pop(key).properties])
        elif replaced or (isinstance(tenant, str) and (key, tenant) in drops):
            stale.append(edge_id)
            ends |= {end for end in shape[1:] if isinstance(end, str)}
        elif put:
            contested.append(key)
    if stale:
        delete(tx, kind, stale, ends)
    if kept:
        tx.run(
            f"""UNWIND $edges AS edge MATCH ()-[r]->() WHERE elementId(r) = edge[0]
            WITH r, edge[1] AS row SET r = {typed(kind, "row")}""",
            edges=Rows(kept),
        )
    if new:
        _create(tx, kind, new)
    return Written(contested, ends, new)


def _create(tx: Transaction, kind: EdgeKind, puts: Mapping[str, Element]) -> None:
    """Merges each end once and addresses it by position. MERGE on an edge would walk a hub."""
    edges = [(*put.edge, put.properties) for put in puts.values() if put.edge]
    groups = kind.ends.by_label(sorted({edge[1] for edge in edges} | {edge[2] for edge in edges}))
    ends = [key for _, keys in groups for key in keys]
    position = {key: index for index, key in enumerate(ends)}
    rows = [edge[3] for edge in edges]
    columns = Columns(kind, rows)
    sent = columns.given(rows) | {
        "types": Rows([kind.types.index(edge[0]) for edge in edges]),
        "sources": Rows([position[edge[1]] for edge in edges]),
        "targets": Rows([position[edge[2]] for edge in edges]),
    }
    # One clause for all types, since Neo4j takes long to plan each.
    creates = f"""CALL (ends) {{
        WITH $edges AS given UNWIND range(0, size(given.sources) - 1) AS i
        WITH ends[given.sources[i]] AS a, ends[given.targets[i]] AS b, given, i
        {columns.creating("(a)-[new:$($types[given.types[i]])", "]->(b)")} }}"""
    merging, given = _merging(kind.ends), ends
    if kind.ends.family:  # one query for all labels would need a plan for each mix of them
        merging = "UNWIND $ends AS id MATCH (n) WHERE elementId(n) = id"
        given = [
            element_id
            for one, keys in groups
            for element_id in scalar(
                tx, f"{STEADY} {_merging(one)} RETURN collect(elementId(n))", ends=keys
            )
        ]
    bare = (
        f"[n IN ends WHERE n.placeholder = true | n.{kind.ends.key}]"
        if kind.ends.identify
        else "[]"
    )
    query = f"{STEADY} {merging} WITH collect(n) AS ends {creates} RETURN [size(ends), {bare}]"
    merged, placeholders = scalar(tx, query, ends=Rows(given), edges=sent, types=kind.types)
    if merged != len(ends):
        raise TryLater("The graph holds duplicate nodes. Run `lineage verify --repair`.")
    nodes.dress(tx, kind.ends, placeholders)


def _merging(kind: NodeKind) -> LiteralString:
    return f"""UNWIND $ends AS key
        MERGE (n:{kind.label} {{{kind.key}: key}}) ON CREATE SET n.placeholder = true"""


def delete(tx: Transaction, kind: EdgeKind, edge_ids: list[str], ends: set[str]) -> None:
    """Locks the ends first: two writers that each remove one of the last two edges of a
    placeholder must not both see the other's edge."""
    for one, keys in kind.ends.by_label(sorted(ends)):
        query = f"UNWIND $keys AS key MATCH (n:{one.label} {{{one.key}: key}}) {lock('n')}"
        tx.run(query, keys=keys)
    tx.run("UNWIND $ids AS id MATCH ()-[r]->() WHERE elementId(r) = id DELETE r", ids=edge_ids)
