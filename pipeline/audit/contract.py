"""What an auditor asks, and what all answers have in common."""

from collections import Counter
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    computed_field,
    model_validator,
)

from pipeline.audit.amendments import Amendment
from pipeline.changes.times import to_datetime, to_microseconds
from pipeline.limits import ID_CHARACTERS
from pipeline.record.statuses import Result
from pipeline.text import moment, plural

DEPTH = 20
MAX_EDGES = 50_000
MAX_BRANCHES = 1_000
MAX_TEXT = 2_000
MAX_LETTERS = MAX_AMENDMENTS = 100
MAX_PATH = 1_000

QueryType = Literal["lineage_trace", "decision_explanation", "policy_audit", "run_summary"]
Direction = Literal["upstream", "downstream", "both"]
Limit = Literal[
    "depth",
    "edges",
    "nodes",
    "branches",
    "text",
    "dead_letters",
    "flows",
    "page",
    "paths",
    "amendments",
]
Bound = Literal["flow", "workflow", "time"]
Evidence = Literal["declared", "observed", "inferred"]
Properties = dict[str, str | bool | int | float | list[str | int]]

STRENGTH: dict[Evidence, int] = {"declared": 2, "observed": 1, "inferred": 0}
LIMIT_MEANINGS: dict[Limit, str] = {
    "depth": "there is more beyond this depth",
    "edges": "there are more links than one answer holds",
    "nodes": "there are more outcomes than one answer holds",
    "branches": f"all paths are counted, but only {MAX_BRANCHES:,} are listed",
    "text": f"a summary or context is cut at {MAX_TEXT:,} characters",
    "dead_letters": f"only {MAX_LETTERS} dead letters are listed",
    "flows": "there are earlier flows",
    "page": "there is a further page",
    "paths": f"a path of over {MAX_PATH:,} outcomes is shown without its middle",
    "amendments": f"only {MAX_AMENDMENTS} amendments are listed",
}

Id = Annotated[str, StringConstraints(min_length=1, max_length=ID_CHARACTERS)]
Moment = Annotated[datetime, AfterValidator(lambda time: to_datetime(to_microseconds(time)))]
Depth = Annotated[int, Field(ge=0, le=10_000, description="How many links to follow.")]
AllFlows = Annotated[bool, Field(description="Follow links into other flows too.")]
Wait = Annotated[
    float | None,
    Field(
        ge=0,
        allow_inf_nan=False,
        description="Seconds to wait until all committed rows are in the graph.",
    ),
]
STRICT = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class TimeRange(BaseModel):
    """From `start` up to, and not including, `end`. A time without a zone is in UTC."""

    model_config = STRICT

    start: Moment | None = None
    end: Moment | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.start and self.end and self.end < self.start:
            raise ValueError("the range ends before it starts")
        return self

    def holds(self, time: datetime) -> bool:
        return not (self.start and time < self.start) and not (self.end and time >= self.end)


class AuditRequest(BaseModel):
    """The audit contract. The tenant is the caller's, and no part of a request."""

    model_config = STRICT

    query_type: QueryType
    entity_id: Id | None = Field(None, description="The outcome that is asked about.")
    workflow_id: Id | None = Field(
        None, description="Only this workflow. A policy audit then covers it in all flows."
    )
    correlation_id: Id | None = Field(
        None,
        description="The flow. The trace or explanation of an outcome needs none, nor does the "
        "policy audit of a workflow.",
    )
    time_range: TimeRange | None = Field(None, description="Only outcomes created in this range.")

    @model_validator(mode="after")
    def _names_a_flow(self) -> Self:
        if self.query_type == "policy_audit":
            instead, hint = self.workflow_id, ", or else workflow_id"
        elif self.query_type == "run_summary":
            instead, hint = None, ""
        else:
            instead, hint = self.entity_id, ", or else entity_id"
        if not (self.correlation_id or instead):
            raise ValueError(f"correlation_id is required{hint}")
        return self


class Options(BaseModel):
    """How far to look, and how long to wait."""

    model_config = STRICT

    direction: Direction = Field("upstream", description="Of a trace from one outcome.")
    depth: Depth = DEPTH
    all_flows: AllFlows = False
    max_edges: int = Field(MAX_EDGES, ge=1, le=MAX_EDGES, description="Also bounds the outcomes.")
    wait: Wait = None


class Node(BaseModel):
    """An outcome. A placeholder has only its id: the tenant has no row for it in the graph."""

    outcome_id: str
    placeholder: bool = False
    depth: int = 0  # the fewest links to what was asked about
    correlation_id: str | None = None
    causation_id: str | None = None
    source_type: str | None = None
    source_id: str | None = None
    status: str | None = None
    result: Result = "unknown"
    workflow_id: str | None = None
    summary: str | None = None
    created_at: datetime | None = None
    ended_at: datetime | None = None
    properties: Properties = Field(default_factory=dict, description="Those that the mapping adds.")

    def by(self, source_type: str) -> str | None:
        return self.source_id if self.source_type == source_type else None

    @property
    def who(self) -> str:
        return " ".join(part for part in (self.source_type, self.source_id) if part)

    @property
    def finished_at(self) -> datetime | None:
        return self.ended_at or self.created_at


class Edge(BaseModel):
    """A link, from cause to effect."""

    link_id: str
    source: str
    target: str
    relation: str
    evidence: Evidence = Field(
        "declared",
        description="How it is known: from whoever recorded it, from the same id, message or "
        "value on both sides, or from order alone.",
    )
    via: str = Field("", description="What a derived link was found by, such as `call` or `value`.")
    correlation_id: str | None = None
    context: str | None = None
    created_at: datetime | None = None
    properties: Properties = Field(default_factory=dict, description="Those that the mapping adds.")

    @property
    def label(self) -> str:
        return self.relation if self.evidence == "declared" else f"{self.relation}, {self.evidence}"


class Crossing(Edge):
    """A link that was not followed, because its other end lies outside what was asked about."""

    leaves: Bound
    outside: Node


class OpenLetter(BaseModel):
    """A row that belongs in this answer, and could not be projected."""

    id: str
    table: str | None
    key: str | None
    code: str
    reason: str


class Honest(BaseModel):
    """How far an answer can be trusted."""

    tenant_id: str
    complete_through: datetime | None = Field(
        description="All that Postgres committed before this is in. Null means unknown."
    )
    read_through: datetime | None = Field(
        None, description="Only with external topics: all that Kafka held then is in."
    )
    caught_up: bool | None = Field(None, description="Whether a wait ended in time, if asked for.")
    truncated_by: list[Limit] = []
    dead_letters: list[OpenLetter] = []
    amendments: list[Amendment] | None = Field(
        [],
        description="Its rows that were changed or deleted afterwards, where history is kept. "
        "Null if Postgres could not be asked.",
    )
    history_behind: bool = Field(False, description="Then recent amendments may be missing.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def truncated(self) -> bool:
        return bool(self.truncated_by)

    def is_finding(self, *, strict: bool = False) -> bool:
        """Whether a command that gives this answer exits with 1."""
        return self.caught_up is False

    def caveats(self) -> list[str]:
        """All of the above, for a person."""
        said = [f"Complete through: {moment(self.complete_through)}."]
        if self.read_through:
            said.append(f"All that Kafka held at {moment(self.read_through)} is in.")
        if self.caught_up is False:
            said.append("The wait ran out before all committed rows were in.")
        said += [f"Truncated: {LIMIT_MEANINGS[limit]}." for limit in self.truncated_by]
        if self.dead_letters:
            said.append(f"Missing: {plural(len(self.dead_letters), 'row')} with a dead letter.")
        if self.amendments is None:
            said.append("Whether rows were amended is unknown: Postgres could not be asked.")
        if self.history_behind:
            said.append("History is behind, so recent amendments may be missing.")
        for one in self.amendments or ():
            known = ", and acknowledged" * one.acknowledged
            said.append(f"Amended at {moment(one.at)}{known}: {one.reason}")
        return said


class Answer(Honest):
    """Every answer carries the outcomes and links that it rests on."""

    query_type: QueryType
    correlation_id: str | None = Field(description="The flow that it stayed in, if any.")
    workflow_id: str | None
    entity_id: str | None
    subgraph_nodes: list[Node]
    edges: list[Edge]
    crossings: list[Crossing]
    placeholders: list[str]

    def caveats(self) -> list[str]:
        said = super().caveats()
        if self.placeholders:
            said.append(f"Without a row: {plural(len(self.placeholders), 'outcome')}.")
        for bound, count in Counter(link.leaves for link in self.crossings).items():
            where = "time range" if bound == "time" else bound
            said.append(f"Not followed: {plural(count, 'link')} leaving the {where}.")
        return said

    def findings(self) -> dict[str, list[str]]:
        """What this answer says of single outcomes, for the exports."""
        return {}

    def told(self) -> list[str]:
        """What it says in sentences, for the exports."""
        return []
