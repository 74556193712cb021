"""An outcome in the making: its times, how it ended, and the step that it runs within."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, TypedDict, Unpack

from pipeline.record.outcomes import Cause, Outcome, Relation

_RUNNING: ContextVar["Step | None"] = ContextVar("step", default=None)


class About(TypedDict, total=False):
    tenant_id: str
    source_type: str
    outcome_id: str
    correlation_id: str
    workflow_id: str
    summary: str
    payload: Any
    causes: Iterable[Cause]


class Step:
    """Set `status`, `summary` or `payload` on it while it runs."""

    def __init__(self, source_id: str, **about: Unpack[About]) -> None:
        if unknown := about.keys() - About.__annotations__.keys():
            raise TypeError(f"A step takes no {', '.join(sorted(unknown))}.")
        parent = _RUNNING.get()
        tenant = about.get("tenant_id") or (parent.tenant_id if parent else None)
        if not tenant:
            raise ValueError("The outermost step needs a tenant_id.")
        if parent and parent.tenant_id != tenant:
            parent = None
        self.tenant_id: str = tenant
        self.source_id, self.source_type = source_id, about.get("source_type", "agent")
        self.outcome_id: str = about.get("outcome_id") or str(uuid.uuid4())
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

    def caused_by(self, cause: "Step | str", relation: Relation = "contributed-to") -> None:
        """Another step, or any outcome's id."""
        self.causes.append(Cause(cause.outcome_id if isinstance(cause, Step) else cause, relation))

    def outcome(self) -> Outcome:
        return Outcome(
            self.outcome_id,
            self.tenant_id,
            correlation_id=self.correlation_id,
            causation_id=self._invoker,
            source_type=self.source_type,
            source_id=self.source_id,
            status=self.status or "success",
            workflow_id=self.workflow_id,
            summary=self.summary,
            payload=self.payload,
            created_at=self._began,
            ended_at=datetime.now(UTC),
        )


@contextmanager
def running(step: Step) -> Iterator[Step]:
    outer = _RUNNING.get()
    _RUNNING.set(step)
    try:
        yield step
    except BaseException as error:
        step.status = step.status or ("failed" if isinstance(error, Exception) else "cancelled")
        step.summary = step.summary or type(error).__name__  # its message may be private
        raise
    finally:
        _RUNNING.set(outer)  # a token would not do where a generator ends in another context


@contextmanager
def without_hiding(error: BaseException, what: str) -> Iterator[None]:
    """For recording something that raised. Its own error is what the caller has to see."""
    try:
        yield
    except Exception as failure:
        error.add_note(f"{what} could not be recorded: {failure}")
