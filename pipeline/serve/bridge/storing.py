"""The bridge's six kinds of data, and the curator's call for each."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any
from uuid import UUID

from fastapi import HTTPException
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from pipeline.errors import BadInput, NotFound
from pipeline.memory import Curator, Stored
from pipeline.memory.arguments import (
    PARTS,
    Count,
    Json,
    JsonObject,
    Kind,
    LongName,
    Name,
    Text,
    Unset,
    Words,
)
from pipeline.memory.curator.conversations import Speaker
from pipeline.memory.curator.entities import Relationship
from pipeline.memory.curator.reasoning import NewCall, NewStep
from pipeline.memory.curator.rows import fingerprint
from pipeline.projections.memory.knowledge import SUBTYPES
from pipeline.text import problems

Label = Annotated[Kind, AfterValidator(lambda label: label if label in SUBTYPES else "OBJECT")]


class Envelope(BaseModel):
    type: Name
    data: JsonObject
    session_id: Annotated[Name | None, Unset] = None
    channel: Annotated[Name | None, Unset] = None
    message_id: Annotated[LongName | None, Unset] = None

    @property
    def session(self) -> str:
        """Made from the content when there is none, so that a retry gets the same."""
        return self.session_id or f"session-{fingerprint(self.type, self.data).hex()[:12]}"


class _Sent(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="allow")


class _Data(_Sent):
    @abstractmethod
    def store(self, curator: Curator, envelope: Envelope) -> Stored: ...


class _Described(BaseModel):
    model_config = ConfigDict(extra="allow")

    description: Text | None = None

    def with_name(self, name: str) -> dict[str, Any]:
        attributes = {k: v for k, v in (self.model_extra or {}).items() if k != "name"}
        return {"name": name, "description": self.description, "attributes": attributes}


class _Named(_Described):
    name: Name


class _Link(_Sent):
    type: Kind = "RELATED_TO"
    target_label: Label = "OBJECT"
    target_name: Name
    target_properties: _Described = _Described()


class _Entity(_Data):
    label: Label = "OBJECT"
    properties: _Named
    relationships: list[_Link] = Field([], max_length=PARTS)

    def store(self, curator: Curator, envelope: Envelope) -> Stored:
        return curator.upsert_entity(
            entity_type=self.label,
            properties=self.properties.with_name(self.properties.name),
            relationships=[
                Relationship(
                    type=link.type,
                    target_type=link.target_label,
                    target=link.target_properties.with_name(link.target_name),
                )
                for link in self.relationships
            ],
        )


class _Message(_Data):
    role: Speaker = "user"
    content: Words
    timestamp: Json = None

    def store(self, curator: Curator, envelope: Envelope) -> Stored:
        metadata = {"channel": envelope.channel, "timestamp": self.timestamp}
        return curator.add_message(
            session_id=envelope.session,
            role=self.role,
            content=self.content,
            metadata={name: value for name, value in metadata.items() if value} or None,
            repeats=False,  # a retry can come after the next message
        )


class _Observation(_Data):
    content: Words
    subject: Annotated[Name | None, Unset] = None

    def store(self, curator: Curator, envelope: Envelope) -> Stored:
        if self.subject:
            return curator.add_fact(subject=self.subject, predicate="observed", object=self.content)
        digest = fingerprint(self.content).hex()
        names = {"name": f"observation-{digest[:8]}", "entity_ref": f"observation-{digest}"}
        return curator.upsert_entity(
            entity_type="OBJECT", properties=names | {"description": self.content}
        )


class _Traced(_Data):
    def _store(
        self, curator: Curator, envelope: Envelope, task: str, step: NewStep, success: bool | None
    ) -> Stored:
        metadata = {"type": envelope.type, "message_id": envelope.message_id}
        trace: dict[str, Any] = {
            "session_id": envelope.session,
            "task": task,
            "steps": [{**step, "metadata": self.model_extra or None}],
            "success": success,
            "metadata": {name: value for name, value in metadata.items() if value},
        }
        # The client also sends ids of its own here, which name no message.
        with suppress(ValueError, NotFound):
            return curator.add_trace(message_id=UUID(envelope.message_id or ""), **trace)
        return curator.add_trace(**trace)


class _Called(_Traced):
    input: Json = None
    output: Json = None
    description: Annotated[Text | None, Unset] = None
    duration_ms: Annotated[
        Count | None, BeforeValidator(lambda ms: round(ms) if isinstance(ms, float) else ms)
    ] = None

    def _call(self, curator: Curator, envelope: Envelope, tool: str) -> Stored:
        named = self.input is None or isinstance(self.input, dict)
        call = NewCall(
            tool_name=tool,
            arguments=self.input if named else {"input": self.input},
            result=self.output,
            duration_ms=self.duration_ms,
        )
        step = NewStep(action=tool, thought=self.description, tool_calls=[call])
        return self._store(curator, envelope, self.description or tool, step, True)


class _ToolCall(_Called):
    tool: Name

    def store(self, curator: Curator, envelope: Envelope) -> Stored:
        return self._call(curator, envelope, self.tool)


class _Skill(_Called):
    skill: Name

    def store(self, curator: Curator, envelope: Envelope) -> Stored:
        return self._call(curator, envelope, self.skill)


class _Reasoning(_Traced):
    content: Words
    step_type: Name = "inference"

    def store(self, curator: Curator, envelope: Envelope) -> Stored:
        step = NewStep(thought=self.content, action=self.step_type)
        return self._store(curator, envelope, self.content, step, None)


STORED: Mapping[str, type[_Data]] = {
    "entity": _Entity,
    "message": _Message,
    "observation": _Observation,
}
TRACED: Mapping[str, type[_Data]] = {
    "tool_call": _ToolCall,
    "reasoning_step": _Reasoning,
    "skill_invocation": _Skill,
}


def store(curator: Curator, envelope: Envelope, kinds: Mapping[str, type[_Data]]) -> Stored:
    if (kind := kinds.get(envelope.type.lower())) is None:
        raise HTTPException(400, f"type: must be one of {', '.join(kinds)}.")
    try:
        data = kind.model_validate({k: v for k, v in envelope.data.items() if v is not None})
    except ValidationError as error:
        raise BadInput(problems(error.errors(), "data")) from None
    return data.store(curator, envelope)
