"""`failures`: what fails most, and since when. A failure counts where it began."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, Literal, LiteralString, TypeVar

from pydantic import Field

from pipeline.audit.across import batches, rates, scanning
from pipeline.audit.across.agents import agents_of
from pipeline.audit.across.paging import MOST, Name, Page, Paged, Period, in_places, page_of
from pipeline.audit.across.rates import Onset, Run, Tally
from pipeline.audit.across.scanning import TIME, Part, time_of
from pipeline.audit.contract import Node
from pipeline.audit.flow.order import ALWAYS
from pipeline.audit.flow.recovery import Recovery
from pipeline.audit.reading import Reading
from pipeline.changes import keys
from pipeline.changes.times import to_datetime
from pipeline.record.statuses import result_of, word

K = TypeVar("K")

LIMIT = 2_000_000  # the latest runs that are counted
_STEPS = {"hour": 3_600_000_000, "day": 86_400_000_000}
_ALWAYS_LISTED = ("agent", "tool", "model", "policy", "retriever", "workflow")
_EXAMPLES = 5
_FACTS = ("input_tokens", "output_tokens", "version", "error_type")
_EXCEPTION = re.compile(r"([a-z_]\w*\.)*[A-Z]\w*(Error|Exception|Timeout|Exceeded)\b")

CHOSEN: LiteralString = """coalesce(n.source_type = $type, $type IS NULL)
    AND coalesce(n.source_id = $source, $source IS NULL)
    AND coalesce(n.workflow_id = $workflow, $workflow IS NULL)"""
_RUNS = f"""WHERE {CHOSEN}
    WITH toStringOrNull(n.source_type) AS type, toStringOrNull(n.source_id) AS source,
        toStringOrNull(n.status) AS status, collect([n.outcome_id, {TIME},
            {time_of("ended_at")}]) AS runs
    RETURN collect([type, source, status, runs])"""


class Choice(Period):
    type: Name | None = Field(None, description="Only this source_type, such as agent or tool.")
    source: Name | None = Field(None, description="Only this agent, tool or model.")
    workflow: Name | None = Field(None, description="Only outcomes with this workflow_id.")

    @property
    def given(self) -> dict[str, Any]:
        """The parameters of CHOSEN."""
        return {"type": self.type, "source": self.source, "workflow": self.workflow}


class Counting(Choice, Paged):
    step: Literal["hour", "day"] = Field("day", description="Of the counts over time.")
    limit: int = Field(50, ge=1, le=MOST, description="The most to list.")


class Step(Tally):
    start: datetime | None = Field(description="Null for the runs that have no time.")
    errors: dict[str, int]


class Version(Tally, Onset):
    version: str


class Source(Onset, Tally):
    source_type: str | None
    source_id: str | None
    failed_with: int = Field(description="How often it failed because something else had.")
    retried: int = Field(description="Of its own failures, those that a later try overcame.")
    errors: dict[str, int] = Field(description="Its own failures, by their kind.")
    examples: list[str] = Field(description="The latest of them.")
    versions: list[Version]
    over_time: list[Step]


class Failures(Page):
    listed = "sources"
    columns = ("source_type", "source_id", "start", *Tally.model_fields, "errors", "since")

    total: int
    by_error: dict[str, int]
    by_agent: dict[str, int] = Field(description="By the agent within which they began.")
    sources: list[Source] = Field(description="The one that failed most comes first.")

    def lines(self) -> Iterator[dict[str, Any]]:
        return (dict(one) | dict(step) for one in self.sources for step in one.over_time)


def failures(reading: Reading, asked: Counting) -> Failures:
    reading.note_all_letters()
    seen = _Seen(reading)
    for part in scanning.by_time(reading, asked, backward=True):
        if sum(map(len, seen.runs.values())) >= LIMIT:
            reading.cut("nodes")
            break
        seen.add(part, asked)
    counts = {key: Counter(bool(r.error) for r in runs) for key, runs in seen.runs.items()}
    listed = (
        key
        for key, runs in seen.runs.items()
        if key[0] in (*_ALWAYS_LISTED, asked.type)
        or asked.source
        or any(r.error or r.failed_with for r in runs)
    )
    page, cursor = asked.page(
        in_places(listed, lambda key: (-counts[key][True], keys.join(key[0] or "", key[1] or "")))
    )
    errors = rates.errors_of([run for runs in seen.runs.values() for run in runs if run.error])
    return Failures(
        **page_of(reading, cursor),
        total=sum(errors.values()),
        by_error=errors,
        by_agent=dict(seen.by_agent.most_common()),
        sources=[seen.source(key, _STEPS[asked.step]) for key in page],
    )


Key = tuple[str | None, str | None]


class _Seen:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self.runs: dict[Key, list[Run]] = defaultdict(list)
        self.by_agent: Counter[str] = Counter()
        self._retried: Counter[Key] = Counter()
        self._examples: dict[Key, list[str]] = defaultdict(list)

    def add(self, part: Part, asked: Counting) -> None:
        reading, results = self._reading, self._reading.settings.results
        groups = part.ask(_RUNS, **asked.given)
        failed = [
            run[0]
            for _, _, status, runs in groups
            if result_of(status, results) == "failure"
            for run in runs
        ]
        origins, failed_ids = self._origins(failed), set(failed)
        facts = {}
        if groups and reading.settings.has_postgres:
            facts = reading.payloads.facts([run[0] for *_, runs in groups for run in runs], _FACTS)
        for type_, source, _, runs in groups:
            for id_, began, ended in runs:
                taken, given, version, error = facts.get(id_, (0, 0, None, None))
                origin = origins.get(id_)
                self.runs[type_, source].append(
                    Run(
                        began,
                        None if began is None or ended is None or ended < began else ended - began,
                        taken if type(taken) is int else 0,
                        given if type(given) is int else 0,
                        None if version is None else str(version),
                        kind_of(origin, error) if origin else None,
                        origin is None and id_ in failed_ids,
                    )
                )

    def _origins(self, failed: list[str]) -> dict[str, Node]:
        found = {}
        for nodes, grounds in batches.with_flows(self._reading, failed):
            recovery = Recovery(grounds.store)
            for node in filter(recovery.is_origin, nodes):
                found[node.outcome_id] = node
                self._retried[node.source_type, node.source_id] += (
                    node.outcome_id in recovery.retried
                )
        for node in sorted(found.values(), key=lambda n: n.created_at or ALWAYS, reverse=True):
            examples = self._examples[node.source_type, node.source_id]
            examples += [node.outcome_id] * (len(examples) < _EXAMPLES)
        self.by_agent.update(filter(None, agents_of(self._reading, found, {}).values()))
        return found

    def source(self, key: Key, step: int) -> Source:
        runs = self.runs[key]
        versions = _grouped(runs, lambda run: run.version)
        steps = _grouped(runs, lambda run: None if run.time is None else run.time - run.time % step)
        return Source(
            source_type=key[0],
            source_id=key[1],
            **dict(rates.tally(runs)),
            **dict(rates.onset(runs)),
            failed_with=sum(run.failed_with for run in runs),
            retried=self._retried[key],
            errors=rates.errors_of(runs),
            examples=self._examples[key],
            versions=[
                Version(version=name, **dict(rates.tally(own)), **dict(rates.onset(own)))
                for name, own in sorted(versions.items(), key=lambda one: one[0] or "")
                if name is not None
            ],
            over_time=[
                Step(
                    start=None if start is None else to_datetime(start),
                    errors=rates.errors_of(own),
                    **dict(rates.tally(own)),
                )
                for start, own in sorted(
                    steps.items(), key=lambda one: (one[0] is None, one[0] or 0)
                )
            ],
        )


def kind_of(failure: Node, recorded: object) -> str:
    """The recorder gives an exception's type as the summary."""
    if isinstance(recorded, str) and recorded:
        return recorded[:200]
    named = _EXCEPTION.match((failure.summary or "")[:200])
    return named[0] if named else word(failure.status)


def _grouped(runs: Sequence[Run], key: Callable[[Run], K]) -> dict[K, list[Run]]:
    found = defaultdict(list)
    for run in runs:
        found[key(run)].append(run)
    return found
