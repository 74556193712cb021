"""Writes the nodes of one kind, for the writer."""

from collections.abc import Iterable, Mapping
from typing import LiteralString

from neo4j import Transaction
from neo4j.exceptions import ConstraintError

from pipeline.graph.connection import require_present, scalar
from pipeline.graph.cypher import STEADY, lock, node_at
from pipeline.graph.parameters import Columns, Rows, comparable, holds, typed
from pipeline.projections.edits import Authority
from pipeline.projections.kinds import Element, NodeKind

Drops = set[tuple[str, str | None]]

_SHED: LiteralString = """WITH n, node UNWIND [worn IN labels(n) WHERE NOT worn IN node[1]] AS worn
    REMOVE n:$(worn)"""


def present(tx: Transaction, kind: NodeKind, keys: list[str]) -> dict[str, bool]:
    """The keys that have a node, each with whether that is a row's rather than a placeholder."""
    held: dict[str, bool] = {}
    for one, some in kind.by_label(keys):
        query = f"""{STEADY} UNWIND $keys AS key {node_at(one, "key")}
            RETURN collect(key), collect(CASE WHEN n.placeholder = true THEN key END)"""
        found, placeholders = tx.run(query, keys=Rows(some)).single(strict=True)
        held |= dict.fromkeys(found, True) | dict.fromkeys(placeholders, False)
    return held


def unchanged(tx: Transaction, kind: NodeKind, puts: Mapping[str, Element]) -> set[str]:
    """Those that the graph has already. They need no lock, since a tenant has one writer."""
    same: set[str] = set()
    for one, keys in kind.by_label(puts):
        query = f"""{STEADY} UNWIND $rows AS row {node_at(one, f"row.{kind.key}")}
            WHERE {holds(kind, "n", "row")} RETURN collect(row.{kind.key})"""
        wanted = (puts[key].properties for key in keys)
        if rows := Rows(row for row in wanted if comparable(kind, row)):
            same.update(scalar(tx, query, rows=rows))
    return same


def create(tx: Transaction, kind: NodeKind, puts: Mapping[str, Element]) -> None:
    """For keys that were not present. If one has come since, the transaction starts again."""
    try:
        for one, keys in kind.by_label(sorted(puts)):
            rows = [puts[key].properties for key in keys]
            columns = Columns(kind, rows)
            tx.run(
                f"""{STEADY} WITH $given AS given UNWIND range(0, $count - 1) AS i
                {columns.creating(f"(new:{one.label}", ")")}""",
                given=columns.given(rows),
                count=len(rows),
            ).consume()
    except ConstraintError as error:
        ours = f"`{kind.key}`" in (error.message or "").partition(" = ")[0]
        require_present(not ours)
        raise


def dress(tx: Transaction, kind: NodeKind, keys: Iterable[str]) -> None:
    """Give nodes the label that their key implies, and placeholders that and nothing else."""
    for one, known in kind.by_label(sorted(filter(kind.identify, keys))) if kind.identify else ():
        tx.run(
            f"""{STEADY} UNWIND $nodes AS node {node_at(one, "node[0]")}
            SET n:$(node[1]) WITH n, node WHERE n.placeholder = true SET n = node[2]
            {_SHED}""",
            nodes=Rows((key, kind.labels(key), kind.placeholder(key)) for key in known),
        )


def label(tx: Transaction, kind: NodeKind, puts: Mapping[str, Element]) -> None:
    """For rows that name their own labels."""
    if labelled := Rows((key, put.labels) for key, put in puts.items() if put.labels):
        tx.run(
            f"""{STEADY} UNWIND $nodes AS node {node_at(kind, "node[0]")}
            SET n:$(node[1]) {_SHED}""",
            nodes=labelled,
        )


def drop(tx: Transaction, kind: NodeKind, drops: Drops, authority: Authority) -> None:
    """A dropped node becomes a placeholder, which costs the same however many edges it has."""
    for one, keys in kind.by_label({key for key, _ in drops}):
        own = set(keys)
        tx.run(
            f"""{STEADY} UNWIND $drops AS drop
            {node_at(one, "drop[0]")} {lock("n")}
            WITH n, drop WHERE $authority = 'key' OR n.tenant_id = drop[1]
            SET n = {{{kind.key}: drop[0], placeholder: true}}""",
            drops=sorted((drop for drop in drops if drop[0] in own), key=lambda drop: drop[0]),
            authority=authority,
        )


def merge(
    tx: Transaction, kind: NodeKind, puts: Mapping[str, Element], authority: Authority
) -> list[str]:
    """Returns the keys under which another tenant's row was found."""
    return [
        contested
        for one, keys in kind.by_label(sorted(puts))
        for contested in _merge(tx, one, [puts[key] for key in keys], authority)
    ]


def _merge(tx: Transaction, kind: NodeKind, puts: list[Element], authority: Authority) -> list[str]:
    # A node that exists is locked before its tenant is read, or two tenants could both take it.
    # One with neither the lock's trace nor a tenant was a placeholder that has gone meanwhile.
    contested, gone = tx.run(
        f"""{STEADY} UNWIND $rows AS sent WITH {typed(kind, "sent")} AS row
        MERGE (n:{kind.label} {{{kind.key}: row.{kind.key}}})
        ON CREATE SET n += row
        ON MATCH SET n._lock = true
        WITH n, row, n._lock AS locked WHERE locked OR n.tenant_id IS NULL
        REMOVE n._lock
        WITH n, row, locked,
            $authority = 'key' OR coalesce(n.tenant_id = row.tenant_id, true) AS allowed
        FOREACH (_ IN CASE WHEN allowed THEN [1] ELSE [] END | SET n = row)
        RETURN collect(CASE WHEN NOT allowed THEN row.{kind.key} END), count(*) - count(locked)""",
        rows=Rows(put.properties for put in puts),
        authority=authority,
    ).single(strict=True)
    require_present(not gone)
    return list(contested)


def remove_orphans(tx: Transaction, kind: NodeKind, keys: set[str]) -> None:
    """Never detaches: an edge that is someone else's keeps its placeholder alive."""
    for one, some in kind.by_label(sorted(keys)):
        tx.run(
            f"""{STEADY} UNWIND $keys AS key {node_at(one, "key")}
            WHERE n.placeholder = true AND COUNT {{ (n)--() }} = 0
            DELETE n""",
            keys=some,
        )
