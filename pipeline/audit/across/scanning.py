"""Goes through a tenant's outcomes a part at a time: by their time, or the few that match."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any, LiteralString, NamedTuple

from pipeline.audit.across.matching import MEETS, Match
from pipeline.audit.across.paging import Period
from pipeline.audit.reading import Reading
from pipeline.changes.times import to_datetime
from pipeline.errors import CannotRun
from pipeline.graph.connection import Refused
from pipeline.projections.lineage import WORDS_INDEX

_OUTCOMES_AT_ONCE = 20_000
_SHORT = 2  # parts
_FEW = 20_000
_ESCALATIONS_PER_HIT = 20  # that can be looked at in the time that a hit takes


def time_of(column: LiteralString) -> LiteralString:
    """In microseconds. It is quicker than `cypher.microseconds`, and null for what is no time."""
    return f"""CASE WHEN n.{column} IS :: ZONED DATETIME
    THEN n.{column}.epochMillis * 1000 + n.{column}.microsecond % 1000 END"""


TIME: LiteralString = time_of("created_at")
IN_PERIOD: LiteralString = "($all_time OR $since <= n.created_at <= $until)"

_DATED: LiteralString = """MATCH (n:Outcome) USING INDEX n:Outcome(tenant_id, created_at)
    WHERE n.tenant_id = $tenant AND n.created_at >= $first AND n.created_at <= $last"""
_UNDATED: LiteralString = """MATCH (n:Outcome) USING INDEX n:Outcome(tenant_id)
    WHERE n.tenant_id = $tenant AND n.created_at IS NULL"""
_THESE: LiteralString = """UNWIND $ids AS id MATCH (n:Outcome) USING INDEX n:Outcome(outcome_id)
    WHERE n.outcome_id = id AND n.tenant_id = $tenant"""
_FORWARD = f"""{_DATED} WITH n ORDER BY n.tenant_id, n.created_at SKIP $size LIMIT 1
    RETURN {TIME}"""
_BACKWARD = f"""{_DATED} WITH n ORDER BY n.tenant_id DESC, n.created_at DESC SKIP $size LIMIT 1
    RETURN {TIME}"""
_HITS = f"""CALL db.index.fulltext.queryNodes('{WORDS_INDEX}', $query, {{limit: $most + 1}})
    YIELD node WITH collect(node) AS hits, $match AS m
    RETURN CASE WHEN size(hits) <= $most
        THEN [n IN hits WHERE n.tenant_id = $tenant AND {MEETS} | n.outcome_id] END"""
_MEETING = f", $match AS m WHERE {MEETS} AND {IN_PERIOD} RETURN collect(n.outcome_id)"
_UNANSWERED = """MATCH ()-[any:`escalated-to`]->() WITH count(any) AS edges WHERE edges <= $most
    RETURN COLLECT { MATCH (n)-[asking:`escalated-to`]->(asked) WHERE asking.tenant_id = $tenant
        AND NOT coalesce(asked.tenant_id = $tenant, false) RETURN n.outcome_id }"""


class Part(NamedTuple):
    """Some of the tenant's outcomes."""

    reading: Reading
    clause: LiteralString  # binds `n`
    given: dict[str, Any]

    def ask(self, rest: LiteralString, **given: Any) -> Any:
        """The one value of a query that goes on from each outcome `n`."""
        return self.reading.ask(f"{self.clause} WITH n {rest}", **self.given | given)


def by_time(
    reading: Reading,
    period: Period,
    *,
    start: int | None = None,
    backward: bool = False,
    sizes: Iterable[int] | None = None,
) -> Iterator[Part]:
    """From the time `start` on. Those without a time come last, in either direction."""
    first, last = period.ends
    if start is not None:
        first, last = (first, min(last, start)) if backward else (max(first, start), last)
    for size in sizes or repeat(_OUTCOMES_AT_ONCE):
        if first > last:
            break
        far = reading.ask(_BACKWARD if backward else _FORWARD, **_times(first, last), size=size)
        if backward:
            ends = first if far is None else far, last
            last = ends[0] - 1
        else:
            ends = first, last if far is None else far
            first = ends[1] + 1
        yield Part(reading, _DATED, _times(*ends))
    if period.is_all_time:
        yield Part(reading, _UNDATED, {})


def these(reading: Reading, ids: Iterable[str]) -> Part:
    return Part(reading, _THESE, {"ids": [*ids]})


def chunks(ids: list[str]) -> Iterator[list[str]]:
    return (ids[at : at + _OUTCOMES_AT_ONCE] for at in range(0, len(ids), _OUTCOMES_AT_ONCE))


def few(reading: Reading, match: Match, most: int) -> list[str] | None:
    """The ids of all outcomes that may meet it, or None if the indexes give too many."""
    if not match.query:
        return None
    try:
        found = reading.ask(_HITS, query=match.query, match=match.given, most=most)
    except Refused as error:
        raise CannotRun(f"{error} Run `lineage setup`, which creates the indexes.") from error
    if found is not None and match.given.get("unanswered"):
        more = reading.ask(_UNANSWERED, most=most * _ESCALATIONS_PER_HIT)
        found = None if more is None else found + more
    return None if found is None else [*{*found, *match.given.get("ids", ())}]


def meeting(reading: Reading, match: Match, period: Period) -> Iterator[list[str]]:
    """The ids of the outcomes that meet it, in no order."""
    given, seen = given_of(period) | {"match": match.given}, set[str]()
    for number, part in enumerate(by_time(reading, period)):
        # The index covers all history, so a short period is quicker without it.
        if number == _SHORT and (ids := few(reading, match, _FEW)) is not None:
            yield these(reading, {*ids} - seen).ask(_MEETING, **given)
            return
        found = part.ask(_MEETING, **given)
        seen.update(found if number < _SHORT else ())
        yield found


def given_of(period: Period) -> dict[str, Any]:
    """The parameters of IN_PERIOD."""
    first, last = period.ends
    if last < first:  # it is empty, and may lie at the very start of time
        first, last = 1, 0
    return {"all_time": period.is_all_time, "since": to_datetime(first), "until": to_datetime(last)}


def _times(first: int, last: int) -> dict[str, Any]:
    return {"first": to_datetime(first), "last": to_datetime(last)}
