"""How far the self-check has got, and who is doing it. It is lost with the graph that it is of."""

from dataclasses import asdict, dataclass, fields
from typing import Any, LiteralString

from neo4j import Transaction

from pipeline.bookkeeping.formats import require_readable
from pipeline.graph.connection import Graph, scalar
from pipeline.graph.cypher import lock
from pipeline.projections.kinds import MARKER

FORMAT = 1
LEASE_SECONDS = 30

_NODE: LiteralString = f"(s:LineageSelfCheck {{{MARKER}: true}})"
# Two workers may each create one at first. Everyone uses the same of them.
_THE_ONE: LiteralString = "WITH s ORDER BY elementId(s) LIMIT 1"


@dataclass
class State:
    """Times are microseconds since 1970."""

    walk: str | None = None  # the part of the round that is under way
    place: str | None = None  # where that goes on
    compared: int = 0
    differences: int = 0
    compared_at: int | None = None
    difference_at: int | None = None
    round_at: int | None = None  # when the last whole round ended
    error: str | None = None


def hold(tx: Transaction, owner: str, state: State | None, seconds: int) -> State | None:
    """Take or renew the lease, storing `state` if we had it. None if someone else has it."""
    node = scalar(
        tx,
        f"""MERGE {_NODE} ON CREATE SET s.format = $format, s.lease_until = 0
        {_THE_ONE} {lock("s")}
        WITH s WHERE s.owner = $owner OR coalesce(s.lease_until, 0) < timestamp()
        SET s += CASE WHEN s.owner = $owner THEN $state ELSE {{}} END
        SET s.owner = $owner, s.lease_until = timestamp() + $seconds * 1000
        RETURN properties(s)""",
        format=FORMAT,
        owner=owner,
        state=asdict(state) if state else {},
        seconds=seconds,
    )
    return _parse(node) if node else None


def read(graph: Graph) -> tuple[State, bool] | None:
    """With whether a worker is at it. None if none ever was."""
    rows = graph.read(
        f"MATCH {_NODE} {_THE_ONE} RETURN properties(s) AS s, s.lease_until > timestamp() AS held"
    )
    return (_parse(rows[0]["s"]), bool(rows[0]["held"])) if rows else None


def _parse(node: dict[str, Any]) -> State:
    require_readable(node, FORMAT, "self-checks")
    return State(**{f.name: node[f.name] for f in fields(State) if f.name in node})
