"""`impact`: all that is downstream of something, in any flow and to any depth."""

from collections import Counter
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Self

from pydantic import Field, model_validator

from pipeline.audit.across import matching, scanning
from pipeline.audit.across.agents import agents_of
from pipeline.audit.across.downstream import Downstream
from pipeline.audit.across.paging import UNDATED, Name, Page, Paged, Period, page_of
from pipeline.audit.across.scanning import IN_PERIOD
from pipeline.audit.contract import MAX_PATH, Evidence, Node
from pipeline.audit.flow.paths import Paths
from pipeline.audit.reading import Reading
from pipeline.spans.dataflow.lookup import Lookup

_LISTED = 100
_DAY = 86_400_000_000
_KINDS = ("outcome", "source", "value", "document", "fact")


class Origin(Period, Paged):
    """The period chooses where it starts. What followed is listed whenever it happened."""

    outcome: Name | None = Field(None, description="Start at this outcome.")
    source: Name | None = Field(None, description="Start wherever this tool, model or agent ran.")
    version: Name | None = Field(None, description="Only this version of the source.")
    value: Name | None = Field(None, description="Start wherever this was, such as an order's id.")
    document: Name | None = Field(None, description="Start wherever this id was retrieved.")
    fact: Name | None = Field(None, description="Start wherever this id was read from memory.")
    only: Name | None = Field(None, description="List only this source_type, such as tool.")

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError("Give exactly one of outcome, source, value, document or fact")
        if self.version and not self.source:
            raise ValueError("version goes with source")
        return self


class Affected(Node):
    """Its `depth` is the length of its path."""

    agent: str | None = Field(description="The agent or workflow within which it ran.")
    path: list[str] = Field(description="From where it starts, by the strongest evidence.")
    evidence: Evidence = Field(description="The weakest on the path.")


class Impact(Page):
    """The counts are of all pages."""

    listed = "affected"
    columns = tuple(name for name in Affected.model_fields if name != "placeholder")

    origins: int = Field(description="How many outcomes it starts at.")
    total: int
    flows: int
    by_agent: dict[str, int] = Field(description="What ran in no agent is left out.")
    by_day: dict[date, int] = Field(description="In UTC. What has no time is left out.")
    affected: list[Affected] = Field(description="In order of time.")
    placeholders: list[str] = Field(description=f"The first {_LISTED} affected that have no row.")


def impact(reading: Reading, asked: Origin) -> Impact:
    reading.note_all_letters()
    starts = sorted({id_ for some in _starts(reading, asked) for id_ in some})
    found = Downstream(reading, starts)
    if asked.value:  # these were the first that it touched
        found.add_rows(starts)
    if asked.fact:
        found.spare_what_ended_before(starts)
    paths = Paths(starts, lambda id_: found.effects.get(id_, ()))
    reached = {*paths.reached(), *(starts if asked.value else ())}
    found.rows = {id_: row for id_, row in found.rows.items() if id_ in reached}
    rows = {id_: row for id_, row in found.rows.items() if row and asked.only in (None, row[2])}
    agents = agents_of(reading, rows, found.places())
    places = sorted((UNDATED if row[0] is None else row[0], id_) for id_, row in rows.items())
    ids, cursor = asked.page((place, place[1]) for place in places)

    nodes = {node.outcome_id: node for node in reading.store.of_ids(ids)}
    affected = []
    for id_ in filter(nodes.__contains__, ids):
        path = paths.to(id_)
        told = {"depth": path.links, "path": path.ids, "evidence": path.evidence}
        affected.append(Affected(**dict(nodes[id_]) | told, agent=agents[id_]))
        reading.cut("paths", path.links >= MAX_PATH)
    reading.cut("text", reading.store.shortened)
    reading.note_amendments(ids=reached)
    days = Counter(time // _DAY for time, _ in places if time != UNDATED)
    return Impact(
        **page_of(reading, cursor),
        origins=len(starts),
        total=len(rows),
        flows=len({row[1] for row in rows.values()} - {None}),
        by_agent=dict(Counter(filter(None, agents.values())).most_common()),
        by_day={date(1970, 1, 1) + timedelta(day): count for day, count in days.items()},
        affected=affected,
        placeholders=sorted(id_ for id_, row in found.rows.items() if not row)[:_LISTED],
    )


def _starts(reading: Reading, asked: Origin) -> Iterator[list[str]]:
    if asked.outcome:
        if (node := reading.store.find(asked.outcome)) is None:
            reading.note_amendments(ids=[asked.outcome])
            raise reading.missing(f"outcome {asked.outcome}")
        whole = asked.is_all_time  # a placeholder has no time
        yield [node.outcome_id] if whole else _in_period(reading, [node.outcome_id], asked)
    elif asked.source:
        if asked.version:
            reading.payloads.require("version")
        for ids in scanning.meeting(reading, matching.source(asked.source), asked):
            yield reading.payloads.of_version(ids, asked.version) if asked.version else ids
    elif asked.fact:
        name = asked.fact.strip().lower()
        match = matching.source(name if ":" in name else f"fact:{name}", "memory")
        yield from scanning.meeting(reading, match, asked)
    elif asked.document:
        yield _in_period(reading, reading.payloads.retrieving(asked.document), asked)
    elif asked.value:
        yield from _holding(reading, asked.value.strip(), asked)


def _holding(reading: Reading, value: str, period: Period) -> Iterator[list[str]]:
    for match in matching.value(reading.settings, value):
        yield from scanning.meeting(reading, match, period)
    if reading.settings.has_postgres:
        spans = Lookup(reading.postgres, reading.tenant).holding(value)
        yield _in_period(reading, spans + reading.payloads.holding(value), period)


def _in_period(reading: Reading, ids: list[str], period: Period) -> list[str]:
    rest, given = f"WHERE {IN_PERIOD} RETURN collect(n.outcome_id)", scanning.given_of(period)
    return [
        id_
        for some in scanning.chunks(ids)
        for id_ in scanning.these(reading, some).ask(rest, **given)
    ]
