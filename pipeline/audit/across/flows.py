"""Finds a tenant's flows, latest first, which is how people get to an id."""

from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Any

from pydantic import Field, model_validator

from pipeline.audit.across import matching, rulings, scanning
from pipeline.audit.across.listing import KEY, MEMBERS, Flow, Key, described
from pipeline.audit.across.matching import MEETS, Match
from pipeline.audit.across.paging import MOST, UNDATED, Name, Page, Paged, Period, Place
from pipeline.audit.across.scanning import IN_PERIOD, TIME
from pipeline.audit.flow.recovery import OPEN, FlowResult
from pipeline.audit.reading import Reading
from pipeline.changes import keys
from pipeline.postgres.payloads import says
from pipeline.record.statuses import Result

_FIRST_PART, _LARGEST_PART = 1_000, 64_000  # outcomes
# After which part the indexes are asked, and for how many times the first part's size. One of
# their hits costs as much as 15 outcomes of a part.
_FEW = {0: 1, 5: 4, 8: 16}
_MOST_AT_ONCE = 200  # flows
_SOURCES = ("source", "agent", "tool", "model")
# A flow with such a result has an outcome with one of these.
_SIGNS: dict[FlowResult, tuple[Result, ...]] = {
    "failed": ("failure",),
    "recovered": ("failure",),
    "unfinished": ("unfinished",),
    "waiting": OPEN,
}

_HITS = f""", $matches[0] AS m WHERE {MEETS} AND {IN_PERIOD}
    RETURN collect([{TIME}, {KEY}, n.outcome_id])"""
_IN_THEIR_FLOWS = f"WITH DISTINCT {KEY} AS key {MEMBERS} UNWIND members AS n WITH n {_HITS}"
_CHECKED = f"""UNWIND $keys AS key {MEMBERS}
    WHERE all(m IN $matches[1..] WHERE any(n IN members WHERE {MEETS}))
    WITH key, members, $matches[0] AS m
    RETURN collect([key, [n IN members WHERE {MEETS} AND {IN_PERIOD} | [{TIME}, n.outcome_id]],
        CASE WHEN $ids_too THEN [n IN members | n.outcome_id] END])"""


class FlowFilter(Period, Paged):
    """Different outcomes of a flow may meet different filters."""

    search: str | None = Field(
        None,
        max_length=1024,
        description="Words in any order, in summaries, sources, statuses or the flow's id.",
    )
    workflow: Name | None = Field(None, description="Only flows of this workflow.")
    source: Name | None = Field(None, description="Only flows in which this ran, whatever it is.")
    agent: Name | None = Field(None, description="Only flows with this agent.")
    tool: Name | None = Field(None, description="Only flows with this tool.")
    model: Name | None = Field(None, description="Only flows with this model.")
    version: Name | None = Field(None, description="Of the source, agent, tool or model.")
    session: Name | None = Field(None, description="Only flows of this session.")
    user: Name | None = Field(None, description="Only flows of this user.")
    where: list[Name] = Field([], max_length=20, description="NAME=VALUE of a mapped property.")
    failed: bool = Field(False, description="Flows with a failure that stands.")
    recovered: bool = Field(False, description="Flows that overcame their failures.")
    unfinished: bool = Field(False, description="Flows that have not ended.")
    waiting: bool = Field(False, description="Flows that wait for someone's answer.")
    verdicts: bool = Field(False, description="Also audit each flow that is listed.")
    limit: int = Field(50, ge=1, le=MOST, description="The most to list.")

    @model_validator(mode="after")
    def _version_of_one(self) -> "FlowFilter":
        if self.version and len(self.sources) != 1:
            raise ValueError("version goes with just one of source, agent, tool or model")
        return self

    @property
    def sources(self) -> dict[str, str]:
        return {kind: name for kind in _SOURCES if (name := getattr(self, kind))}

    @property
    def results(self) -> list[FlowResult]:
        return [result for result in _SIGNS if getattr(self, result)]


class Flows(Page):
    listed = "flows"
    columns = tuple(Flow.model_fields)

    flows: list[Flow]


def find_flows(reading: Reading, asked: FlowFilter) -> Flows:
    reading.note_all_letters()
    flows, cursor = asked.page(matching_flows(reading, asked))
    reading.cut("flows", cursor)
    searched = (asked.search or "").strip()
    for node in reading.store.of_ids([searched] if searched else []):
        for flow in flows:
            if flow.correlation_id and flow.correlation_id == node.correlation_id:
                flow.outcome_id = searched
    lone = [flow.outcome_id for flow in flows if not flow.correlation_id and flow.outcome_id]
    reading.note_amendments((flow.correlation_id for flow in flows), lone)
    if asked.verdicts:
        rulings.add_verdicts(reading, flows)
    return Flows(**dict(reading.honest), flows=flows, next_cursor=cursor)


def matching_flows(reading: Reading, asked: FlowFilter) -> Iterator[tuple[Place, Flow]]:
    """Each stands at the latest of its outcomes in the period that meets the first filter."""
    search, wanted, at_once = _Search(reading, asked), asked.results, asked.limit + 1
    candidates = search.candidates()
    while some := dict(islice(candidates, at_once)):
        found = search.checked(some)
        flows = described(
            reading, {key: -at if at != UNDATED else None for key, (at, _) in found.items()}
        )
        for place, flow in zip(found.values(), flows, strict=True):
            if flow and (flow.result in wanted or not wanted):
                yield place, flow
        at_once = max(min(2 * at_once, _MOST_AT_ONCE), at_once)


class _Search:
    """Goes back in time, which finds what is common. Between two parts it asks the indexes
    whether a filter is so rare that they can give all the rest."""

    def __init__(self, reading: Reading, asked: FlowFilter) -> None:
        self._reading, self._asked = reading, asked
        self._after = asked.after or (-UNDATED, "")
        self._matches = _matches(reading, asked)
        self._whose = {name: one for name in ("session", "user") if (one := getattr(asked, name))}
        matches = [one.given for one in self._matches or [matching.ANY]]
        self._given = scanning.given_of(asked) | {"matches": matches}
        for name in *self._whose, *["version"] * bool(asked.version):
            reading.payloads.require(name)

    def candidates(self) -> Iterator[tuple[Key, Place]]:
        """In order, each once."""
        after, seen = self._after, set()
        lists_lone_outcomes = bool(self._matches or self._whose)
        for hits in self._hits(-after[0]):
            kept = self._of_the_version(id_ for *_, id_ in hits)
            placed = [(_place(time, *key), tuple(key)) for time, key, id_ in hits if id_ in kept]
            for place, key in sorted(placed):
                if place > after and key not in seen and (key[0] or lists_lone_outcomes):
                    seen.add(key)
                    yield key, place

    def checked(self, places: dict[Key, Place]) -> dict[Key, Place]:
        """Those that meet all filters, and did not stand on an earlier page."""
        given = self._given | {"keys": [*places], "ids_too": bool(self._whose)}
        rows = self._reading.ask(_CHECKED, **given)
        kept = self._of_the_version(id_ for _, hits, _ in rows for _, id_ in hits)
        members = [id_ for *_, ids in rows for id_ in ids or ()]
        facts = self._reading.payloads.facts(members, [*self._whose]) if members else {}
        now_at = {}
        for key, hits, ids in rows:
            said = [facts[id_] for id_ in ids or () if id_ in facts]
            own = (
                any(says(one[at], value) for one in said)
                for at, value in enumerate(self._whose.values())
            )
            if all(own) and (latest := [_place(time, *key) for time, id_ in hits if id_ in kept]):
                now_at[tuple(key)] = min(latest)  # a running flow may have moved on meanwhile
        return {key: at for key, at in places.items() if now_at.get(key, self._after) > self._after}

    def _hits(self, start: int) -> Iterator[list[Any]]:
        """Outcomes that meet the first filter. A later list has only earlier flows, or repeats."""
        reading, asked = self._reading, self._asked
        sizes = (min(_FIRST_PART << doubled, _LARGEST_PART) for doubled in count())
        parts = enumerate(scanning.by_time(reading, asked, start=start, backward=True, sizes=sizes))
        rest = self._few(_FIRST_PART, [])
        for number, part in parts if rest is None else ():
            yield part.ask(_HITS, **self._given)
            if number in _FEW and (rest := self._few(_FEW[number] * _FIRST_PART, self._matches)):
                break
        if rest is not None:
            ids, meet_the_first = rest
            query = _HITS if meet_the_first else _IN_THEIR_FLOWS
            yield scanning.these(reading, ids).ask(query, **self._given)

    def _few(self, most: int, matches: list[Match]) -> tuple[list[str], bool] | None:
        """All outcomes that may meet some one filter, and whether that is the first."""
        for name, value in self._whose.items():
            if len(ids := self._reading.payloads.where(name, value, most + 1)) <= most:
                return ids, False
        for at, match in enumerate(matches):
            if (found := scanning.few(self._reading, match, most)) is not None:
                return found, at == 0
        return None

    def _of_the_version(self, ids: Iterable[str]) -> set[str]:
        version = self._asked.version
        return {*(self._reading.payloads.of_version([*ids], version) if version else ids)}


def _place(time: int | None, flow: str | None, lone: str | None) -> Place:
    return UNDATED if time is None else -time, keys.join(flow or "", lone or "")


def _matches(reading: Reading, asked: FlowFilter) -> list[Match]:
    """Those that the indexes answer quickest come first, and of the words the longest."""
    settings, signs = reading.settings, {sign for one in asked.results for sign in _SIGNS[one]}
    return [
        *(matching.source(name, None if k == "source" else k) for k, name in asked.sources.items()),
        *([matching.workflow(asked.workflow)] if asked.workflow else []),
        *([matching.results(settings, *signs, unanswered=asked.waiting)] if signs else []),
        *matching.words(asked.search or ""),
        *(matching.property_is(settings, condition) for condition in asked.where),
    ]
