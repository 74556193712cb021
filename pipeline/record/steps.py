"""An outcome in the making: its times, and how it ended."""

import uuid
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, TypedDict, Unpack, get_args

from pipeline.record import storable, values, verdicts
from pipeline.record.outcomes import Cause, Outcome, Relation
from pipeline.record.reads import Reads
from pipeline.record.statuses import result_of


class About(TypedDict, total=False):
    tenant_id: str
    source_type: str
    outcome_id: str
    correlation_id: str
    workflow_id: str
    summary: str
    payload: Any
    arguments: Any
    causes: Iterable[Cause]


class Step:
    """Set `status`, `summary`, `payload` or `result` on it while it runs.

    Its `arguments` and its `result` are not stored. They link it to other steps of its flow.
    """

    def __init__(self, source_id: str, parent: "Step | None", /, **about: Unpack[About]) -> None:
        if unknown := about.keys() - About.__annotations__.keys():
            raise TypeError(f"A step takes no {', '.join(sorted(unknown))}.")
        tenant = about.get("tenant_id") or (parent.tenant_id if parent else None)
        if not tenant:
            raise ValueError("A step needs a tenant_id, unless it is within one that still runs.")
        if parent and parent.tenant_id != tenant:
            parent = None
        self.tenant_id: str = tenant
        self.source_id, self.source_type = source_id, about.get("source_type", "agent")
        self.outcome_id: str = about.get("outcome_id") or str(uuid.uuid4())
        self.may_repeat = bool(about.get("outcome_id"))
        self.correlation_id: str = about.get("correlation_id") or (
            parent.correlation_id if parent else self.outcome_id
        )
        self.workflow_id: str | None = about.get(
            "workflow_id", parent.workflow_id if parent else None
        )
        self.status: str | None = None
        self.summary, self.payload = about.get("summary"), about.get("payload")
        self._invoker = parent.outcome_id if parent else None
        self.causes = [*([Cause(parent.outcome_id)] if parent else []), *about.get("causes", ())]
        self._began = datetime.now(UTC)
        self.result: Any = None
        self.reads = Reads()
        self._took = values.in_arguments(storable.json(about.get("arguments")))
        # A step sees what steps beside it gave, and beside those around it.
        self._scopes: list[values.Holders] = [values.Holders(), *(parent._scopes if parent else ())]
        self.causes += [
            Cause(holder, "contributed-to", {"evidence": "observed", "via": "value"})
            for holder in self._scopes[0].of(self._took, *self._scopes[1:])
        ]

    def offer(self) -> None:
        """Once it is recorded, later steps can be linked to its result."""
        if self.result is not None and len(self._scopes) > 1:
            gave = values.in_result(storable.json(self.result)).without(self._took)
            self._scopes[1].add(self.outcome_id, gave)

    def caused_by(self, cause: "Step | str", relation: Relation = "contributed-to") -> None:
        """Another step, or any outcome's id."""
        if relation not in get_args(Relation):
            raise ValueError(f"A relation is one of {', '.join(get_args(Relation))}.")
        self.causes.append(Cause(cause.outcome_id if isinstance(cause, Step) else cause, relation))

    def raised(self, error: BaseException) -> None:
        """A denial may be raised, so that stands. A success does not."""
        kinds = {kind.__name__ for kind in type(error).__mro__}
        if "GraphBubbleUp" in kinds:  # how LangGraph pauses a node, or leaves it by a Command
            self.status = self.status if "ParentCommand" in kinds else "interrupted"
            return
        if result_of(self.outcome().status) not in ("failure", "denial"):
            self.status = "failed" if isinstance(error, Exception) else "cancelled"
        self.summary = self.summary or type(error).__name__  # its message may be private

    def outcome(self) -> Outcome:
        # That a policy ran does not say what it decided.
        usual = None if self.source_type == "policy" else "success"
        if self.result is not None and self.source_type in ("policy", "tool"):
            result = storable.json(self.result)
            said = (
                verdicts.of_result(result, self.source_id) if usual else verdicts.of_policy(result)
            )
            usual = said or usual
        return Outcome(
            self.outcome_id,
            self.tenant_id,
            correlation_id=self.correlation_id,
            causation_id=self._invoker,
            source_type=self.source_type,
            source_id=self.source_id,
            status=_status(self.status) or usual,
            workflow_id=self.workflow_id,
            summary=self.summary,
            payload=self.payload,
            created_at=self._began,
            ended_at=datetime.now(UTC),
        )


def _status(given: object) -> str | None:
    if isinstance(given, bool):
        return "allowed" if given else "denied"
    return None if given is None else storable.text(given)
