"""Finds a tenant's flows, latest first, which is how people get to an id."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from pydantic import Field, model_validator

from pipeline.audit.across import matching, scanning
from pipeline.audit.across.listing import KEY, MEMBERS, Flow, Key, described
from pipeline.audit.across.matching import MEETS, Match
from pipeline.audit.across.paging import MOST, UNDATED, Name, Page, Paged, Period, Place
from pipeline.audit.across.scanning import IN_PERIOD, TIME
from pipeline.audit.flow.recovery import FlowResult
from pipeline.audit.reading import Reading
from pipeline.changes import keys
from pipeline.record.statuses import Result

_FIRST_PART, _LARGEST_PART = 1_000, 64_000  # outcomes
_SOURCES = ("source", "agent", "tool", "model")
# A flow with such a result has an outcome with one of these.
_SIGNS: dict[FlowResult, tuple[Result, ...]] = {
    "failed": ("failure",),
    "recovered": ("failure",),
    "unfinished": ("unfinished",),
    "waiting": ("unfinished", "paused"),
}

_MEETS_ANY = f"any(m IN $matches WHERE {MEETS})"
_PLACED = f"""WITH DISTINCT {KEY} AS key
    {MEMBERS} WHERE all(m IN $matches WHERE any(n IN members WHERE {MEETS}))
    UNWIND members AS n WITH key, members, n WHERE {IN_PERIOD} AND {_MEETS_ANY}
    WITH key, members, n ORDER BY n.created_at IS NULL, n.created_at DESC
    WITH key, members, head(collect(n)) AS n
    RETURN collect([{TIME}, key, CASE WHEN $ids_too THEN
        [n IN members | [n.outcome_id, n.source_id]] END])"""


class Finding(Period, Paged):
    """Each filter may be met by another of a flow's outcomes."""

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
    limit: int = Field(50, ge=1, le=MOST, description="The most to list.")

    @model_validator(mode="after")
    def _version_of_one(self) -> "Finding":
        if self.version and len(self.sources) != 1:
            raise ValueError("version goes with just one of source, agent, tool or model")
        return self

    @property
    def sources(self) -> dict[str, str]:
        return {kind: name for kind in _SOURCES if (name := getattr(self, kind))}

    @property
    def results(self) -> list[FlowResult]:
        return [result for result in _SIGNS if getattr(self, result)]

    @property
    def facts(self) -> dict[str, str]:
        """Those that only Postgres has."""
        return {
            name: one for name in ("session", "user", "version") if (one := getattr(self, name))
        }


class Flows(Page):
    listed = "flows"
    columns = tuple(Flow.model_fields)

    flows: list[Flow]


def find_flows(reading: Reading, asked: Finding) -> Flows:
    reading.note_all_letters()
    flows, cursor = asked.page(matching_flows(reading, asked))
    reading.cut("flows", cursor)
    return Flows(**dict(reading.honest), flows=flows, next_cursor=cursor)


def matching_flows(reading: Reading, asked: Finding) -> Iterator[tuple[Place, Flow]]:
    """Each stands at the latest of its outcomes in the period that meets a filter."""
    wanted, at_once = asked.results, asked.limit + 1
    for placed in _Search(reading, asked).batches():
        while some := placed[:at_once]:
            flows = described(reading, {key: time for _, key, time in some})
            for (place, *_), flow in zip(some, flows, strict=True):
                if flow and (flow.result in wanted or not wanted):
                    yield place, flow
            placed, at_once = placed[at_once:], min(2 * at_once, max(at_once, 500))


class _Search:
    """Goes back in time, which finds what is common. Between two parts it asks the indexes
    whether a filter is so rare that they can give all the rest."""

    def __init__(self, reading: Reading, asked: Finding) -> None:
        self._reading, self._asked = reading, asked
        self._matches = _matches(reading, asked)
        self._after = asked.after or (-UNDATED, "")
        self._given = scanning.given_of(asked) | {
            "matches": [one.given for one in self._matches or [matching.ANY]],
            "ids_too": bool(asked.facts),
        }
        for name in asked.facts:
            reading.payloads.require(name)

    def batches(self) -> Iterator[list[tuple[Place, Key, int | None]]]:
        sizes = (min(_FIRST_PART * 4**round_, _LARGEST_PART) for round_ in count())
        most, start = _FIRST_PART, -self._after[0]
        rest = self._few(most, indexed=False)
        parts = scanning.by_time(
            self._reading, self._asked, start=start, backward=True, sizes=sizes
        )
        while rest is None and (part := next(parts, None)):
            end = UNDATED if part.first == UNDATED else -part.first
            yield self._in_order(part.ask(f"WHERE {_MEETS_ANY} {_PLACED}", **self._given), end)
            self._after = max(self._after, (end + 1, ""))
            if most < _LARGEST_PART and part.first != UNDATED:
                rest, most = self._few(most, indexed=True), most * 4
        if rest:
            rows = scanning.these(self._reading, rest).ask(_PLACED, **self._given)
            yield self._in_order(rows, UNDATED)

    def _few(self, most: int, *, indexed: bool) -> list[str] | None:
        """An outcome of each flow that can meet some one filter."""
        for name, value in self._asked.facts.items():
            if name != "version":
                ids = self._reading.payloads.where(name, value, most + 1)
                if len(ids) <= most:
                    return ids
        found = (scanning.few(self._reading, match, most) for match in self._matches if indexed)
        return next((ids for ids in found if ids is not None), None)

    def _in_order(self, rows: list[Any], end: int) -> list[tuple[Place, Key, int | None]]:
        """A flow that stands later has been listed, and one that stands earlier will be."""
        plain = not (self._matches or self._asked.facts)
        placed = []
        for time, (flow, lone), members in rows:
            place = UNDATED if time is None else -time, keys.join(flow or "", lone or "")
            if self._after < place and place[0] <= end and (flow or not plain):
                placed.append((place, (flow, lone), time, members))
        return sorted(one[:3] for one in self._with_facts(placed))

    def _with_facts(self, placed: list[Any]) -> Iterator[Any]:
        wanted, named = self._asked.facts, self._asked.sources.values()
        ids = [id_ for *_, members in placed for id_, _ in members or ()]
        facts = self._reading.payloads.facts(ids, [*wanted]) if wanted else {}
        for one in placed:
            met = {
                name
                for id_, source in one[-1] or ()
                for name, value in zip(wanted, facts.get(id_, ()), strict=False)
                if value is not None and str(value) == wanted[name]
                if name != "version" or source in named
            }
            if len(met) == len(wanted):
                yield one


def _matches(reading: Reading, asked: Finding) -> list[Match]:
    """Those that the indexes answer quickest come first."""
    settings, signs = reading.settings, {sign for one in asked.results for sign in _SIGNS[one]}
    return [
        *(matching.source(name, None if k == "source" else k) for k, name in asked.sources.items()),
        *([matching.workflow(asked.workflow)] if asked.workflow else []),
        *([matching.results(settings, *signs, unanswered=asked.waiting)] if signs else []),
        *matching.words(asked.search or ""),
        *(matching.property_is(settings, condition) for condition in asked.where),
    ]
