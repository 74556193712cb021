"""The last verify of the whole graph. It is kept in that graph, and is lost with it."""

from typing import NamedTuple

from pipeline.bookkeeping.formats import require_readable
from pipeline.graph.connection import Graph
from pipeline.projections.kinds import MARKER

FORMAT = 1


class Verification(NamedTuple):
    ended_at: int  # microseconds since 1970
    drift: int


def record(graph: Graph, drift: int) -> None:
    # Two first verifies may each create a node. That is harmless, since the newer one is read.
    graph.write(
        lambda tx: tx.run(
            f"""MERGE (v:LineageVerification {{{MARKER}: true}})
            SET v.format = $format, v.ended_at = timestamp() * 1000, v.drift = $drift""",
            format=FORMAT,
            drift=drift,
        ).consume()
    )


def last(graph: Graph) -> Verification | None:
    rows = graph.read(
        f"""MATCH (v:LineageVerification) WHERE v.{MARKER} AND v.ended_at IS NOT NULL
        RETURN v.format AS format, v.ended_at AS at, v.drift AS drift ORDER BY at DESC LIMIT 1"""
    )
    if not rows:
        return None
    require_readable(rows[0], FORMAT, "verifications")
    return Verification(rows[0]["at"], rows[0]["drift"])
