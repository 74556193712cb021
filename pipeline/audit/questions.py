"""Every question, declared once. Its command, route, MCP tool and JSON Schema follow from this.

To add one, give `Auditor` a method that answers it, declare it here, and list it in QUESTIONS.
Its fields are the flags, the query's parameters and the tool's arguments. The first paragraph of
its docstring is the command's help, and all of it describes the route and the tool. Text for the
terminal is optional, and goes in `cli/answers.py`.
"""

from abc import abstractmethod
from typing import ClassVar, Self

from pydantic import BaseModel, Field, model_validator

from pipeline.audit.across.comparison import Comparison, Pair
from pipeline.audit.across.dependencies import Dependencies, Entry, EntryType
from pipeline.audit.across.escalation import Escalation
from pipeline.audit.across.failures import Counting, Failures
from pipeline.audit.across.flows import FlowFilter, Flows
from pipeline.audit.across.impact import Impact, Origin
from pipeline.audit.across.violations import Checking, Violations
from pipeline.audit.across.waiting import Unanswered, Waiting
from pipeline.audit.auditor import Auditor
from pipeline.audit.contract import (
    DEPTH,
    MAX_EDGES,
    STRICT,
    AllFlows,
    AuditRequest,
    Depth,
    Direction,
    Honest,
    Id,
    Options,
    TimeRange,
    Wait,
)
from pipeline.audit.flow.details import Details
from pipeline.audit.flow.explanation import Explanation
from pipeline.audit.flow.policy import PolicyAudit
from pipeline.audit.flow.summary import RunSummary
from pipeline.audit.flow.trace import Trace


class Question(BaseModel):
    model_config = STRICT
    name: ClassVar[str]
    answer: ClassVar[type[Honest]]
    positional: ClassVar[tuple[str, ...]] = ()  # the command takes these without a flag
    finding: ClassVar[str] = ""  # when the command exits with 1, for its help

    wait: Wait = None

    @abstractmethod
    def ask(self, auditor: Auditor, max_edges: int = MAX_EDGES) -> Honest:
        """`max_edges` is how many links the caller has room for."""


class OfFlow(Question):
    """One of the four queries of `AuditRequest`, which share the route `POST /v1/audit`.

    A new question about a flow is a plain `Question`, and so gets a route of its own.
    """

    entity_id: Id | None = Field(None, description="The outcome.")
    workflow_id: Id | None = Field(None, description="Only outcomes of this workflow.")
    time_range: TimeRange | None = Field(None, description="Only outcomes created in this range.")
    depth: Depth = DEPTH
    all_flows: AllFlows = False

    def ask(self, auditor: Auditor, max_edges: int = MAX_EDGES) -> Honest:
        given = dict(self) | {"query_type": self.name, "max_edges": max_edges}
        request, options = (
            {name: value for name, value in given.items() if name in model.model_fields}
            for model in (AuditRequest, Options)
        )
        return auditor.answer(AuditRequest(**request), Options(**options))


class OfOutcome(OfFlow):
    correlation_id: Id | None = Field(None, description="The flow. An outcome needs none.")

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if not (self.correlation_id or self.entity_id):
            raise ValueError("Give correlation_id or entity_id")
        return self


class TraceFlow(OfOutcome):
    """What led to an outcome or followed from it; without one, the whole flow.

    The answer has `subgraph_nodes`, and `edges` from cause to effect."""

    name = "lineage_trace"
    answer = Trace
    direction: Direction = Field("upstream", description="Causes, effects, or both.")


class Explain(OfOutcome):
    """Why an outcome happened; without one, the flow's failure or last action.

    The answer has its root causes, policies and escalations, also told as `sentences`."""

    name = "decision_explanation"
    answer = Explanation


class AuditPolicies(OfFlow):
    """Whether anything in a flow or a workflow went against a policy.

    The `verdict` is violation, cannot_tell or clean. It comes with the `violations`, the `doubts`,
    what is `to_review`, and what a policy `governed`."""

    name = "policy_audit"
    answer = PolicyAudit
    finding = "on a violation"
    correlation_id: Id | None = Field(None, description="The flow.")
    workflow_id: Id | None = Field(None, description="Audit this workflow, in all flows.")

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if not (self.correlation_id or self.workflow_id):
            raise ValueError("Give correlation_id or workflow_id")
        return self


class Summarise(OfFlow):
    """Counts, duration, critical path and first failure of a flow.

    Begin here if you have only the flow's id."""

    name = "run_summary"
    answer = RunSummary
    correlation_id: Id = Field(description="The flow: the id that all outcomes of one run share.")


class ShowDetails(Question):
    """A span's version, session, user, tokens, documents and kind of error.

    Where the operator keeps content, the answer also has its input, output and error text."""

    name = "details"
    answer = Details
    positional = ("id",)
    id: Id = Field(description="The outcome.")

    def ask(self, auditor: Auditor, max_edges: int = MAX_EDGES) -> Details:
        return auditor.details(self.id, wait=self.wait)


class Across(Question):
    """A question whose fields are the arguments of the `Auditor`'s method of the same name."""

    def ask(self, auditor: Auditor, max_edges: int = MAX_EDGES) -> Honest:
        answer: Honest = getattr(auditor, self.name)(**dict(self))
        return answer


class ListFlows(Across, FlowFilter):
    """Find the tenant's flows, latest first.

    A flow has to meet every filter, but just one of failed, recovered, unfinished and waiting."""

    name = "flows"
    answer = Flows


class FollowImpact(Across, Origin):
    """All that followed from an outcome, a source, a value, a document or a fact.

    Give one of them. The `affected` may be in any flow, and come with their paths."""

    name = "impact"
    answer = Impact


class FindViolations(Across, Checking):
    """The actions that broke a rule.

    The `verdict` is violation, cannot_tell or clean. The `doubts` say what could hide one."""

    name = "violations"
    answer = Violations
    finding = "on a violation"


class CountFailures(Across, Counting):
    """What fails most and since when, with rates, tokens and durations.

    A failure counts where it began, and not for all that failed with it."""

    name = "failures"
    answer = Failures


class CompareFlows(Across, Pair):
    """The steps that a flow added, missed or did otherwise than another."""

    name = "compare"
    answer = Comparison
    positional = ("flow", "other")


class ListWaiting(Across, Unanswered):
    """The escalations and pauses that nobody has answered, oldest first."""

    name = "waiting"
    answer = Waiting


class FollowEscalation(Question):
    """Whether each agent's escalation path is broken, sound or walked.

    The answer also has the escalations that happened though nobody declared them."""

    name = "escalation"
    answer = Escalation
    finding = "if one is broken"

    def ask(self, auditor: Auditor, max_edges: int = MAX_EDGES) -> Escalation:
        return auditor.escalation(wait=self.wait)


class FindDependents(Question):
    """What depends on an agent, workflow, tool or policy, and what replaced it."""

    name = "dependencies"
    answer = Dependencies
    positional = ("type", "id")
    type: EntryType = Field(description="agent, workflow, tool or policy.")
    id: Id = Field(description="Its id.")

    def ask(self, auditor: Auditor, max_edges: int = MAX_EDGES) -> Dependencies:
        return auditor.dependencies(Entry(type=self.type, id=self.id), wait=self.wait)


QUESTIONS: tuple[type[Question], ...] = (
    TraceFlow,
    Explain,
    AuditPolicies,
    Summarise,
    ShowDetails,
    ListFlows,
    FollowImpact,
    FindViolations,
    CountFailures,
    CompareFlows,
    ListWaiting,
    FollowEscalation,
    FindDependents,
)
