"""The queue of repairs. One stays here until it is done, and holds `complete_through` back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from neo4j import Transaction

from pipeline.bookkeeping.formats import whole
from pipeline.changes.marks import Repair
from pipeline.graph.connection import Graph, require_present, scalar
from pipeline.graph.cypher import lock
from pipeline.projections.kinds import MARKER

FORMAT = 1
LEASE_SECONDS = 10

_EACH = f"UNWIND $each AS one MATCH (r:LineageRepair {{id: one.id}}) {lock('r')} WITH r, one"
_DAMAGED = f"""r.{MARKER} AND coalesce(r.format, 0) <= $format AND any(value IN [r.id, r.repair,
    r.requests, r.due, r.unstamped, r.held_at, r.lease_until] WHERE value IS NULL)"""


@dataclass(frozen=True)
class Queued:
    repair: Repair
    requests: int  # how often it was asked for: a request that comes mid-run needs another run
    due: int | None  # its mark, which every partition must pass first; None until it is stamped
    leased: bool
    error: str | None

    @property
    def running(self) -> bool:
        return self.leased and self.error is None


def enqueue(tx: Transaction, repair: Repair, *, held_at: int, due: int | None) -> None:
    """Queue a repair, or merge it with an equal one. With no `due` it still needs its mark."""
    queued = scalar(
        tx,
        f"""MERGE (r:LineageRepair {{id: $id}})
        ON CREATE SET r.format = $format, r.repair = $repair, r.requests = 0,
            r.held_at = $held_at, r.due = 0, r.unstamped = 0, r.lease_until = 0
        {lock("r")}
        SET r.{MARKER} = true, r.requests = r.requests + 1,
            r.held_at = CASE WHEN $held_at < r.held_at THEN $held_at ELSE r.held_at END,
            r.due = CASE WHEN $due > r.due THEN $due ELSE r.due END
        SET r.unstamped = CASE WHEN $due IS NULL THEN r.requests ELSE r.unstamped END
        RETURN r.repair IS NOT NULL""",
        id=repair.id,
        format=FORMAT,
        repair=repair.model_dump_json(),
        held_at=held_at,
        due=due,
    )
    require_present(queued)


def replace_damaged(tx: Transaction) -> None:
    """One that has lost properties would never run. Its rows are unknown, so all are repaired."""
    # Looking again under the lock tells it from one that was only being deleted.
    query = f"""MATCH (r:LineageRepair) WHERE {_DAMAGED} {lock("r")}
        WITH r WHERE {_DAMAGED} DELETE r RETURN count(*)"""
    if scalar(tx, query, format=FORMAT):
        enqueue(tx, Repair(reason="a queued repair was damaged"), held_at=0, due=None)


def pending(graph: Graph, limit: int = 500) -> list[Queued]:
    """The oldest repairs, those that still need their mark first."""
    rows = graph.read(
        f"""MATCH (r:LineageRepair) WHERE r.{MARKER}
        RETURN properties(r) AS node, r.lease_until > timestamp() AS leased
        ORDER BY leased, r.unstamped = 0, r.due LIMIT $limit""",
        limit=limit,
    )
    return [_parse(row["node"], row["leased"]) for row in rows if _whole(row["node"])]


def count(graph: Graph) -> int:
    rows = graph.read(f"MATCH (r:LineageRepair) WHERE r.{MARKER} RETURN count(r) AS queued")
    return int(rows[0]["queued"])


def _whole(node: dict[str, Any]) -> bool:
    return whole(node, ("repair", "requests", "due", "unstamped"), FORMAT, "queued repairs")


def _parse(node: dict[str, Any], leased: bool) -> Queued:
    repair = Repair.model_validate_json(node["repair"])
    due = None if node["unstamped"] else node["due"]
    return Queued(repair, node["requests"], due, leased, node.get("error"))


def lease(
    tx: Transaction, repairs: Sequence[Repair], owner: str, *, steal: bool = False
) -> list[Queued]:
    """Take or renew the leases that nobody else holds. They only save work: locks give safety."""
    nodes = scalar(
        tx,
        f"""{_EACH} WHERE $steal OR r.owner = $owner OR r.lease_until < timestamp()
        SET r.owner = $owner, r.lease_until = timestamp() + $seconds * 1000
        RETURN collect(properties(r))""",
        each=[{"id": repair.id} for repair in repairs],
        owner=owner,
        steal=steal,
        seconds=LEASE_SECONDS,
    )
    return [_parse(node, leased=True) for node in nodes if _whole(node)]


def renew(tx: Transaction, repairs: Sequence[Repair], owner: str) -> None:
    tx.run(
        f"{_EACH} WHERE r.owner = $owner SET r.lease_until = timestamp() + $seconds * 1000",
        each=[{"id": repair.id} for repair in repairs],
        owner=owner,
        seconds=LEASE_SECONDS,
    )


def stamped(tx: Transaction, taken: Sequence[Queued], owner: str, due: int) -> None:
    """Record the mark of the requests that had been seen when the repairs were taken."""
    tx.run(
        f"""{_EACH} WHERE r.owner = $owner
        SET r.due = CASE WHEN $due > r.due THEN $due ELSE r.due END,
            r.unstamped = CASE WHEN r.unstamped > one.requests THEN r.unstamped ELSE 0 END""",
        each=_seen(taken),
        owner=owner,
        due=due,
    )


def finish(tx: Transaction, taken: Sequence[Queued], owner: str) -> None:
    """Remove the repairs, except those that were asked for again since they were taken."""
    tx.run(
        f"""{_EACH} WHERE r.owner = $owner AND r.requests = one.requests AND r.unstamped = 0
        DELETE r""",
        each=_seen(taken),
        owner=owner,
    )


def release(tx: Transaction, repairs: Sequence[Repair], owner: str, error: str | None) -> None:
    """Give the leases up. After an error nobody takes them for a moment."""
    tx.run(
        f"""{_EACH} WHERE r.owner = $owner
        SET r.owner = null, r.error = $error,
            r.lease_until = CASE WHEN $error IS NULL THEN 0 ELSE timestamp() + 2000 END""",
        each=[{"id": repair.id} for repair in repairs],
        owner=owner,
        error=error,
    )


def _seen(taken: Sequence[Queued]) -> list[dict[str, Any]]:
    return [{"id": queued.repair.id, "requests": queued.requests} for queued in taken]
