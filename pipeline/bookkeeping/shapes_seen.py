"""With someone else's topics there are no marks, so the graph keeps each table's last shape."""

from typing import Any

import orjson
from neo4j import Transaction

from pipeline.bookkeeping.formats import whole
from pipeline.graph.connection import Graph
from pipeline.projections.kinds import MARKER

FORMAT = 1


def read(graph: Graph) -> dict[str, tuple[dict[str, Any], int]]:
    """By our name for the table: its shape, and when it was seen."""
    rows = graph.read(
        f"MATCH (s:LineageShape) WHERE s.{MARKER} RETURN properties(s) AS s ORDER BY s.seen_at"
    )
    return {
        node["table"]: (orjson.loads(node["shape"]), node["seen_at"])
        for node in (row["s"] for row in rows)
        if whole(node, ("table", "shape", "seen_at"), FORMAT, "tables' shapes")
    }


def record(tx: Transaction, table: str, shape: dict[str, Any], seen_at: int) -> None:
    tx.run(
        f"""MERGE (s:LineageShape {{{MARKER}: true, table: $table}})
        SET s.format = $format, s.shape = $shape, s.seen_at = $seen_at""",
        table=table,
        format=FORMAT,
        shape=orjson.dumps(shape).decode(),
        seen_at=seen_at,
    )
