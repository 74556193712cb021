"""The auditor's tools."""

from typing import Annotated

from pydantic import Field

from pipeline.audit import Auditor, AuditRequest, Options, TimeRange
from pipeline.audit.across.escalation import Escalation
from pipeline.audit.auditor import AnyAnswer
from pipeline.audit.contract import DEPTH, Direction, Id, QueryType
from pipeline.errors import BadInput
from pipeline.memory.arguments import Unset, checked
from pipeline.memory.raw import REPLY_CHARACTERS

TOOLS = ("lineage_trace", "decision_explanation", "policy_audit", "run_summary", "escalation")
_EDGES = 500

Flow = Annotated[Id, Field(description="The flow: the id that all outcomes of one run share.")]
Outcome = Annotated[Id | None, Unset, Field(description="An outcome's id.")]
Workflow = Annotated[Id | None, Unset, Field(description="Only outcomes of this workflow.")]
Depth = Annotated[int, Field(ge=0, le=1_000, description="How many links to follow.")]
Wait = Annotated[
    float | None, Field(ge=0, le=30, description="Seconds to wait for what was just recorded.")
]


class Auditing:
    def __init__(self, auditor: Auditor) -> None:
        self._auditor = auditor

    @checked
    def lineage_trace(
        self,
        *,
        correlation_id: Flow,
        entity_id: Outcome = None,
        workflow_id: Workflow = None,
        time_range: TimeRange | None = None,
        direction: Direction = "upstream",
        depth: Depth = DEPTH,
        all_flows: Annotated[bool, Field(description="Follow links into other flows.")] = False,
        wait: Wait = None,
    ) -> AnyAnswer:
        """What led to an outcome (upstream) or followed from it (downstream), as `subgraph_nodes`
        and `edges` from cause to effect. Without `entity_id`, the whole flow."""
        options = Options(direction=direction, depth=depth, all_flows=all_flows, wait=wait)
        scope = correlation_id, entity_id, workflow_id, time_range
        return self._ask("lineage_trace", *scope, options)

    @checked
    def decision_explanation(
        self,
        *,
        correlation_id: Flow,
        entity_id: Outcome = None,
        workflow_id: Workflow = None,
        time_range: TimeRange | None = None,
        depth: Depth = DEPTH,
        wait: Wait = None,
    ) -> AnyAnswer:
        """Why an outcome happened: its root causes, policies and escalations, also told as
        `sentences`. Without `entity_id`, the outcome at which the flow ended."""
        scope = correlation_id, entity_id, workflow_id, time_range
        return self._ask("decision_explanation", *scope, Options(depth=depth, wait=wait))

    @checked
    def policy_audit(
        self,
        *,
        correlation_id: Annotated[Id | None, Unset, Field(description="The flow to audit.")] = None,
        entity_id: Outcome = None,
        workflow_id: Annotated[
            Id | None, Unset, Field(description="Audit this workflow, in all flows.")
        ] = None,
        time_range: TimeRange | None = None,
        wait: Wait = None,
    ) -> AnyAnswer:
        """The `verdict` on a flow or workflow: violation, cannot_tell or clean. It comes with the
        `violations`, the `doubts`, what is `to_review`, and what a policy `governed`."""
        if not (correlation_id or workflow_id):
            raise BadInput("correlation_id, workflow_id: give one of the two.")
        scope = correlation_id, entity_id, workflow_id, time_range
        return self._ask("policy_audit", *scope, Options(wait=wait))

    @checked
    def run_summary(
        self,
        *,
        correlation_id: Flow,
        entity_id: Outcome = None,
        workflow_id: Workflow = None,
        time_range: TimeRange | None = None,
        wait: Wait = None,
    ) -> AnyAnswer:
        """A flow at a glance: counts, duration, critical path, and the `first_failure` with what
        it affected. Begin here if you have only the flow's id."""
        scope = correlation_id, entity_id, workflow_id, time_range
        return self._ask("run_summary", *scope, Options(wait=wait))

    @checked
    def escalation(self, *, wait: Wait = None) -> Escalation:
        """Whether each agent's escalation path is broken, sound or walked, and the escalations
        that happened though nobody declared them."""
        return self._auditor.escalation(wait=wait)

    def _ask(
        self,
        kind: QueryType,
        flow: str | None,
        outcome: str | None,
        workflow: str | None,
        time_range: TimeRange | None,
        options: Options,
    ) -> AnyAnswer:
        request = AuditRequest(
            query_type=kind,
            correlation_id=flow,
            entity_id=outcome,
            workflow_id=workflow,
            time_range=time_range,
        )
        # A smaller walk gives an answer that hangs together, which a cut one would not.
        edges = _EDGES
        while True:
            answer = self._auditor.answer(request, options.model_copy(update={"max_edges": edges}))
            if edges < 10 or len(answer.model_dump_json()) <= REPLY_CHARACTERS:
                return answer
            edges = min(edges, max(len(answer.edges), len(answer.subgraph_nodes))) // 2 + 1
            if answer.caught_up is False:  # it has waited once
                options = options.model_copy(update={"wait": 0})
