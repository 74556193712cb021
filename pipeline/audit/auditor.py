"""The one way to ask, behind the command line, HTTP and Python."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from pipeline.audit.across import dependencies, escalation
from pipeline.audit.across.activity import Activity, activity
from pipeline.audit.across.comparison import Comparison, Pair, compare
from pipeline.audit.across.court import ruling_on
from pipeline.audit.across.dependencies import Dependencies, Entry
from pipeline.audit.across.escalation import Escalation
from pipeline.audit.across.failed import Failed, Failing, failed
from pipeline.audit.across.failures import Counting, Failures, failures
from pipeline.audit.across.flows import FlowFilter, Flows, find_flows
from pipeline.audit.across.impact import Impact, Origin, impact
from pipeline.audit.across.paging import Page, Period
from pipeline.audit.across.violations import Checking, Violations, violations
from pipeline.audit.across.waiting import Unanswered, Waiting, waiting
from pipeline.audit.contract import (
    MAX_EDGES,
    Answer,
    AuditRequest,
    Honest,
    Limit,
    Options,
)
from pipeline.audit.flow.details import Details, details
from pipeline.audit.flow.explanation import Explanation
from pipeline.audit.flow.policy import PolicyAudit
from pipeline.audit.flow.queries import Queries
from pipeline.audit.flow.store import Scope
from pipeline.audit.flow.story import QUERIES, Story, Viewing, story
from pipeline.audit.flow.summary import RunSummary
from pipeline.audit.flow.trace import Trace
from pipeline.audit.reading import Reading, begin, standby_of
from pipeline.bookkeeping.waiting import wait_until_projected
from pipeline.errors import BadInput
from pipeline.graph.connection import Graph
from pipeline.postgres.history import await_sealer
from pipeline.projections.registry import AGENTS
from pipeline.settings import Settings
from pipeline.telemetry import metrics
from pipeline.text import problems

AnyAnswer = Trace | Explanation | PolicyAudit | RunSummary
A = TypeVar("A", bound=Answer)
H = TypeVar("H", bound=Honest)
M = TypeVar("M", bound=BaseModel)

_DEFAULTS = Options()


class Auditor:
    """Answers for one tenant. Each is read in one READ transaction, under a timeout.

    Raises NotFound for what the tenant does not have, whether or not another tenant has it.
    """

    def __init__(self, settings: Settings, graph: Graph, tenant: str) -> None:
        self._settings = settings
        self._graph = graph
        self.tenant = tenant

    def answer(self, request: AuditRequest, options: Options = _DEFAULTS) -> AnyAnswer:
        kind = request.query_type
        scope = Scope(request.correlation_id, request.workflow_id, request.time_range)
        if kind == "policy_audit" and request.workflow_id is not None:
            scope = replace(scope, flow=None)
        with self._reading(kind, options.wait) as reading:
            if request.entity_id and not request.correlation_id and kind != "policy_audit":
                scope = replace(scope, flow=_flow_of(reading, request.entity_id))
            queries = Queries(reading, scope, options, request.entity_id)
            if kind == "lineage_trace":
                return _measured(queries.trace())
            if kind == "decision_explanation":
                why = queries.explanation()
                why.sentences += ruling_on(reading, why.outcome)
                return _measured(why)
            if kind == "run_summary":
                return _measured(queries.summary())
            judge = queries.audit()
            reading.tx.commit()  # judging a large workflow must not count against the query's time
            return _measured(judge())

    def trace(self, outcome_id: str, options: Options = _DEFAULTS) -> Trace:
        """A trace within the outcome's own flow, for a caller that does not know it."""
        with self._reading("lineage_trace", options.wait) as reading:
            scope = Scope(_flow_of(reading, outcome_id))
            return _measured(Queries(reading, scope, options, outcome_id).trace())

    def story(self, asked: Viewing, max_edges: int = MAX_EDGES, wait: float | None = None) -> Story:
        with self._reading("story", wait, QUERIES * self._settings.query_timeout) as reading:
            return story(reading, asked, max_edges)

    def flows(self, search: str | None = None, **asked: Any) -> Flows:
        """This and the next five take their command's flags, such as `since`, `limit` or `wait`."""
        return self._across("flows", find_flows, FlowFilter, search=search, **asked)

    def impact(self, **asked: Any) -> Impact:
        return self._across("impact", impact, Origin, **asked)

    def violations(self, **asked: Any) -> Violations:
        return self._across("violations", violations, Checking, **asked)

    def failures(self, **asked: Any) -> Failures:
        return self._across("failures", failures, Counting, **asked)

    def compare(self, flow: str, other: str | None = None, **asked: Any) -> Comparison:
        return self._across("compare", compare, Pair, flow=flow, other=other, **asked)

    def waiting(self, **asked: Any) -> Waiting:
        return self._across("waiting", waiting, Unanswered, **asked)

    def activity(self, **asked: Any) -> Activity:
        return self._across("activity", activity, Period, **asked)

    def failed(self, **asked: Any) -> Failed:
        return self._across("failed", failed, Failing, **asked)

    def details(self, outcome_id: str, *, wait: float | None = None) -> Details:
        with self._reading("details", wait) as reading:
            node = Queries(reading, Scope(), _DEFAULTS, outcome_id).entity()
            reading.note_amendments(ids=[outcome_id])
            return details(reading, node)

    def escalation(self, *, wait: float | None = None) -> Escalation:
        terminals = self._settings.escalation_terminals
        with self._reading("escalation", wait) as reading:
            names, hops = escalation.read_registry(reading.tx, self.tenant, MAX_EDGES)
            reading.note_letters(tables=[AGENTS.name])
            return Escalation(
                **_cut(reading, "edges", MAX_EDGES in (len(names), len(hops))),
                terminals=sorted(terminals),
                agents=escalation.judge(names, hops, terminals),
                hops=hops,
                undeclared=[hop for hop in hops if not hop.declared],
            )

    def dependencies(self, entry: Entry, *, wait: float | None = None) -> Dependencies:
        with self._reading("dependencies", wait) as reading:
            if not dependencies.exists(reading.tx, self.tenant, entry):
                raise reading.missing(f"{entry.type} {entry.id} in its registry")
            dependents, replacements = (
                dependencies.follow(reading.tx, query, self.tenant, entry, MAX_EDGES)
                for query in (dependencies.DEPENDENTS, dependencies.REPLACEMENTS)
            )
            names = [entry.id, *(found.id for found in dependents + replacements)]
            reading.note_letters(outcomes=names)
            return Dependencies(
                **_cut(reading, "nodes", MAX_EDGES in (len(dependents), len(replacements))),
                entry=entry,
                dependents=dependents,
                replacements=replacements,
            )

    def _across(
        self, name: str, answer: Callable[[Reading, M], H], model: type[M], /, **given: Any
    ) -> H:
        wait = given.pop("wait", None)
        try:
            asked = model(**given)
        except ValidationError as error:
            raise BadInput(problems(error.errors())) from None
        with self._reading(name, wait, self._settings.scan_timeout) as reading:
            found = answer(reading, asked)
            if isinstance(found, Page) and not getattr(found, found.listed):
                found.no_outcomes = (
                    not (reading.is_filling or found.dead_letters) and reading.is_empty
                )
            return found

    @contextmanager
    def _reading(self, query: str, wait: float | None, timeout: float = 0) -> Iterator[Reading]:
        settings, caught_up = self._settings, None
        if wait is not None:
            deadline = time.monotonic() + wait
            fresh = wait_until_projected(settings, self._graph, timeout=wait)
            if (caught_up := bool(fresh)) and fresh and settings.log.ours:
                past = standby_of(settings, self._graph)
                await_sealer(past, fresh.through, deadline - time.monotonic())
        with (
            metrics.QUERY_SECONDS.labels(query).time(),
            begin(settings, self._graph, self.tenant, timeout or settings.query_timeout) as read,
        ):
            read.honest.caught_up = caught_up
            yield read


def _flow_of(reading: Reading, outcome_id: str) -> str | None:
    node = reading.store.find(outcome_id)
    return node.correlation_id if node else None


def _cut(reading: Reading, limit: Limit, reached: bool) -> dict[str, Any]:
    reading.cut(limit, reached)
    return dict(reading.honest)


def _measured(answer: A) -> A:
    metrics.QUERY_NODES.labels(answer.query_type).observe(len(answer.subgraph_nodes))
    for limit in answer.truncated_by:
        metrics.QUERY_TRUNCATED.labels(answer.query_type, limit).inc()
    return answer
