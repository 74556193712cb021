"""Reasoning traces, their steps, and the tools that those called."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NotRequired
from uuid import UUID

from pydantic import BeforeValidator, ConfigDict, Field, with_config
from typing_extensions import TypedDict

from pipeline.memory.arguments import (
    PARTS,
    Count,
    Json,
    JsonObject,
    LongName,
    Name,
    Text,
    UserIdentifier,
    Words,
    lower,
)
from pipeline.memory.curator.base import Calls, Stored, write
from pipeline.memory.curator.conversations import session_user
from pipeline.memory.curator.rows import Rows, fingerprint
from pipeline.memory.traits import Traits

Status = Annotated[
    Literal["pending", "success", "failure", "error", "timeout", "cancelled"],
    BeforeValidator(lower),
]


@with_config(ConfigDict(extra="forbid"))
class NewCall(TypedDict):
    tool_name: Name
    arguments: NotRequired[JsonObject | None]
    result: NotRequired[Json]
    status: NotRequired[Status]
    duration_ms: NotRequired[Count | None]
    error: NotRequired[Text | None]


@with_config(ConfigDict(extra="forbid"))
class NewStep(TypedDict, total=False):
    thought: Text | None
    action: Text | None
    observation: Text | None
    outcome_id: LongName | None
    metadata: JsonObject | None
    tool_calls: Annotated[list[NewCall], Field(max_length=PARTS)]


class StoredTrace(Stored):
    step_ids: list[UUID]


class ReasoningCalls(Calls):
    @write
    @Traits(repeat_adds=True)
    def add_trace(
        self,
        *,
        session_id: Name,
        task: Words,
        user_identifier: UserIdentifier | None = None,
        message_id: UUID | None = None,
        steps: Annotated[Sequence[NewStep], Field(max_length=PARTS)] = (),
        outcome: Text | None = None,
        success: bool | None = None,
        metadata: JsonObject | None = None,
        key: Name | None = None,
    ) -> StoredTrace:
        """Begin a trace, or with `success` store a whole one. It is its session's user's."""
        values = {"session_id": session_id, "task": task, "message_id": message_id}
        ending = {"outcome": outcome, "success": success, "metadata": metadata}
        request = fingerprint(values, ending, user_identifier, list(steps))
        embedding, vectors = self._vector(task), [self._step_vector(step) for step in steps]
        with self._rows() as rows:
            user = _owner(rows, user_identifier, session_id, message_id)
            earlier, id_ = rows.repeated("traces", request, key, user)
            if earlier:
                found = rows.query(
                    """SELECT id FROM lineage.memory_steps WHERE tenant_id = %(tenant)s
                    AND trace_id = %(id)s AND step_number <= %(count)s ORDER BY step_number""",
                    id=earlier["id"],
                    count=len(steps),
                )
                return StoredTrace(id=earlier["id"], merged=True, step_ids=[r["id"] for r in found])
            rows.insert(
                "traces",
                id=id_,
                user_id=user,
                embedding=embedding,
                request=request,
                completed_at=None if success is None else rows.now,
                **values,
                **ending,
            )
            step_ids = [
                _insert_step(rows, step, trace_id=id_, step_number=number, embedding=vector)
                for number, (step, vector) in enumerate(zip(steps, vectors, strict=True), 1)
            ]
        return StoredTrace(id=id_, merged=False, step_ids=step_ids)

    @write
    @Traits(repeat_adds=True)
    def add_step(
        self,
        *,
        trace_id: UUID,
        thought: Text | None = None,
        action: Text | None = None,
        observation: Text | None = None,
        outcome_id: LongName | None = None,
        metadata: JsonObject | None = None,
        key: Name | None = None,
    ) -> Stored:
        """Append a step. `outcome_id` names the lineage outcome that it served."""
        step = NewStep(
            thought=thought,
            action=action,
            observation=observation,
            outcome_id=outcome_id,
            metadata=metadata,
        )
        request, embedding = fingerprint(trace_id, step), self._step_vector(step)
        with self._rows() as rows:
            user = rows.need("traces", "trace_id", trace_id)["user_id"]
            earlier, id_ = rows.repeated("steps", request, key, user, trace_id=trace_id)
            if earlier:
                return Stored(id=earlier["id"], merged=True)
            [place] = rows.query(
                """SELECT coalesce(max(step_number), 0) + 1 AS step_number
                FROM lineage.memory_steps WHERE tenant_id = %(tenant)s AND trace_id = %(id)s""",
                id=trace_id,
            )
            _insert_step(
                rows, step, id=id_, trace_id=trace_id, embedding=embedding, request=request, **place
            )
        return Stored(id=id_, merged=False)

    @write
    @Traits(repeat_adds=True)
    def record_tool_call(
        self,
        *,
        step_id: UUID,
        tool_name: Name,
        arguments: JsonObject | None = None,
        result: Json = None,
        status: Status = "success",
        duration_ms: Count | None = None,
        error: Text | None = None,
        message_id: UUID | None = None,
        key: Name | None = None,
    ) -> Stored:
        """A step called a tool."""
        values = {
            "step_id": step_id,
            "tool_name": tool_name,
            "arguments": arguments,
            "result": result,
            "status": status,
            "duration_ms": duration_ms,
            "error": error,
            "message_id": message_id,
        }
        request = fingerprint(values)
        with self._rows() as rows:
            trace_id = rows.need("steps", "step_id", step_id)["trace_id"]
            user = rows.need("traces", "step_id", trace_id)["user_id"]
            rows.known("messages", "message_id", message_id)
            earlier, id_ = rows.repeated("tool_calls", request, key, user, step_id=step_id)
            row = earlier or rows.insert("tool_calls", id=id_, request=request, **values)
        return Stored(id=row["id"], merged=bool(earlier))

    @write
    def finish_tool_call(
        self,
        *,
        call_id: UUID,
        status: Status,
        result: Json = None,
        duration_ms: Count | None = None,
        error: Text | None = None,
    ) -> Stored:
        """The end of a call that was recorded as pending."""
        with self._rows() as rows:
            row = rows.need("tool_calls", "call_id", call_id)
            rows.change(
                "tool_calls",
                row,
                status=status,
                result=result,
                duration_ms=duration_ms,
                error=error,
            )
        return Stored(id=call_id, merged=True)

    @write
    def complete_trace(
        self,
        *,
        trace_id: UUID,
        success: bool,
        outcome: Text | None = None,
        error_kind: Name | None = None,
        metrics: JsonObject | None = None,
    ) -> Stored:
        """How a trace ended."""
        with self._rows() as rows:
            row = rows.need("traces", "trace_id", trace_id)
            rows.change(
                "traces",
                row,
                success=success,
                outcome=outcome,
                error_kind=error_kind,
                metrics=metrics,
                completed_at=row["completed_at"] or rows.now,
            )
        return Stored(id=trace_id, merged=True)

    def _step_vector(self, step: NewStep) -> str | None:
        return self._vector(step.get("thought"), step.get("action"), step.get("observation"))


def _owner(
    rows: Rows, user_identifier: str | None, session_id: str, message_id: UUID | None
) -> str | None:
    message = rows.need("messages", "message_id", message_id) if message_id else None
    answered = message and rows.find("conversations", id=message["conversation_id"])
    return session_user(rows, session_id, rows.owner(user_identifier, False, message_id=answered))


def _insert_step(rows: Rows, step: Mapping[str, Any], **values: Any) -> UUID:
    own = {name: value for name, value in step.items() if name != "tool_calls"}
    id_: UUID = rows.insert("steps", **own, **values)["id"]
    for call in step.get("tool_calls", ()):
        rows.insert("tool_calls", step_id=id_, **{"status": "success", **call})
    return id_
