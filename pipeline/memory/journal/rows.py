"""The journal's nodes and edges as rows."""

from typing import Any
from uuid import UUID

from pipeline.memory.curator.rows import Row, Rows

NODES, EDGES = "journal_nodes", "journal_edges"


def node(rows: Rows, type_: str, name: str) -> Row | None:
    return rows.find(NODES, type=type_, name=name)


def named(rows: Rows, name: str) -> list[Row]:
    """Nodes of several types can share a name."""
    return rows.query(
        """SELECT type, name, genesis FROM lineage.memory_journal_nodes
        WHERE tenant_id = %(tenant)s AND name = %(name)s ORDER BY type""",
        name=name,
    )


def edge_id(rows: Rows, source: Row, type_: str, target: Row) -> UUID:
    ends = (end[column] for end in (source, target) for column in ("type", "name"))
    return rows.id_for(EDGES, type_, *ends)


def edge(source: Row, type_: str, target: Row) -> Row:
    return {
        "type": type_,
        "source_type": source["type"],
        "source_name": source["name"],
        "target_type": target["type"],
        "target_name": target["name"],
    }


def join(rows: Rows, source: Row, type_: str, target: Row, **values: Any) -> Row:
    ends = source, type_, target
    return rows.insert(EDGES, id=edge_id(rows, *ends), **edge(*ends), **values)
