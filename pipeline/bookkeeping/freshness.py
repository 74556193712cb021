"""How complete the graph is. An answer is read through `reading_fresh`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime

from neo4j import Transaction

from pipeline.changes.times import to_datetime
from pipeline.graph.connection import Graph
from pipeline.projections.kinds import MARKER
from pipeline.settings.guarantees import THEIRS


@dataclass(frozen=True)
class Freshness:
    """Times are microseconds since 1970, and 0 means unknown."""

    streamed_through: int  # the least that the partitions claim
    held_at: int | None  # what was claimed before the oldest unfinished repair
    marked: bool = True  # without marks the claims are about Kafka, and say nothing of Postgres

    @property
    def through(self) -> int:
        if self.held_at is None:
            return self.streamed_through
        return min(self.streamed_through, self.held_at)

    @property
    def complete_through(self) -> datetime | None:
        """Every row that Postgres committed before this moment is in the graph."""
        return to_datetime(self.through) if self.through and self.marked else None

    @property
    def read_through(self) -> datetime | None:
        """Every record that external topics held at this moment is in the graph."""
        return to_datetime(self.through) if self.through and not self.marked else None


@contextmanager
def reading_fresh(
    graph: Graph, timeout: float | None = None
) -> Iterator[tuple[Freshness, Transaction]]:
    """A transaction that has all that the freshness claims.

    A repair is found through an index, which can lag behind the checkpoint of its own commit.
    So the second transaction looks for repairs again.
    """
    with graph.reading_after(read_freshness, timeout) as (first, tx):
        held = [at for at in (first.held_at, read_freshness(tx).held_at) if at is not None]
        yield replace(first, held_at=min(held, default=None)), tx


def read_freshness(tx: Transaction) -> Freshness:
    # Checkpoints are read first: a batch that moves one queues its repair in the same commit.
    streamed, held, marked = tx.run(
        f"""OPTIONAL MATCH (c:LineageCheckpoint) WHERE c.{MARKER}
        WITH NOT coalesce(max(c.topic) ENDS WITH $theirs, false) AS marked,
            CASE WHEN count(c) = max(c.partitions) THEN min(c.complete_through) ELSE 0 END AS claim
        OPTIONAL MATCH (r:LineageRepair) WHERE r.{MARKER}
        RETURN claim, min(r.held_at), marked""",
        theirs=THEIRS,
    ).single(strict=True)
    return Freshness(streamed, held, marked)
