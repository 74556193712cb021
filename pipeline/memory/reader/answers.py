"""What reads return."""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, LiteralString, Self
from uuid import UUID

from neo4j.time import DateTime
from pydantic import BaseModel, Field
from pydantic.json_schema import SkipJsonSchema

from pipeline.changes import keys


def shown(variable: LiteralString) -> LiteralString:
    """Cypher for a node's properties, without the large ones that only search needs."""
    return f"{variable}{{.*, embedding: null, task_embedding: null, _words: null}}"


class Node(BaseModel):
    id: UUID

    @classmethod
    def of(cls, properties: Mapping[str, Any], **more: Any) -> Self:
        values: dict[str, Any] = {
            name: value.to_native() if isinstance(value, DateTime) else value
            for name, value in properties.items()
            if value is not None
        }
        for name in values.keys() & {"metadata", "arguments", "result"}:
            values[name] = json.loads(values[name])
        if parts := keys.split(values.get("session_id", ""), 2):
            values["session_id"] = parts[1]
        if cls is Entity:
            values |= values.pop("metadata", {})
            if not isinstance(values.get("attributes", {}), dict):
                values["attributes"] = {"value": values["attributes"]}
        return cls.model_validate(values | more)


class Entity(Node):
    kind: Literal["entity"] = "entity"
    type: str
    subtype: str | None = None
    name: str
    entity_ref: str | None = None
    description: str | None = None
    aliases: list[str] = []
    attributes: dict[str, Any] = {}
    confidence: float = 1
    created_at: datetime
    updated_at: datetime | None = None

    def as_seen(self, *layers: "Entity") -> "Entity":
        """With what the layers say, a later one overruling an earlier one."""
        said = {
            "description": next(filter(None, (one.description for one in layers[::-1])), None),
            "aliases": [*{alias: None for one in layers for alias in one.aliases}],
            "attributes": {k: v for one in layers for k, v in one.attributes.items()},
        }
        return self.model_copy(update=said)


class Fact(Node):
    kind: Literal["fact"] = "fact"
    subject: str
    predicate: str
    object: str
    confidence: float = 1
    valid_from: datetime | None = None
    valid_until: datetime | None = None
    metadata: Any = None
    created_at: datetime


class Preference(Node):
    kind: Literal["preference"] = "preference"
    category: str
    preference: str
    context: str | None = None
    confidence: float = 1
    valid_from: datetime
    valid_until: datetime | None = None
    metadata: Any = None


class Message(Node):
    kind: Literal["message"] = "message"
    role: str
    content: str
    metadata: Any = None
    timestamp: datetime


class Trace(Node):
    kind: Literal["trace"] = "trace"
    session_id: str
    task: str
    outcome: str | None = None
    success: bool | None = None
    started_at: datetime
    completed_at: datetime | None = None


class Step(Node):
    step_number: int
    thought: str | None = None
    action: str | None = None
    observation: str | None = None
    outcome_id: str | None = None
    timestamp: datetime


Noun = Literal["entity", "fact", "preference", "message", "trace"]
Item = Entity | Fact | Preference | Message | Trace
ITEMS: dict[str, type[Item]] = {
    "entity": Entity,
    "fact": Fact,
    "preference": Preference,
    "message": Message,
    "trace": Trace,
}


class Brief(BaseModel):
    id: UUID
    type: str
    name: str


class Neighbour(BaseModel):
    relation: str = Field(description="A relation's type, or SAME_AS.")
    outward: bool
    entity: Brief


class Answer(BaseModel):
    tenant_id: str = ""
    complete_through: datetime | None = Field(
        None, description="All that Postgres committed before this moment is in the answer."
    )
    caught_up: bool | None = Field(None, description="Whether the wait ended in time, if any.")
    truncated: bool = False

    def memories(self) -> list[str]:
        """The kind and id of each that it shows."""
        return [f"{item.kind}:{item.id}" for item in _items(self)]


def _items(value: object) -> Iterator[Item]:
    if isinstance(value, Item):
        yield value
    elif isinstance(value, BaseModel | list):
        for one in value if isinstance(value, list) else vars(value).values():
            yield from _items(one)


class EntityAnswer(Answer):
    entity: Entity
    neighbours: list[Neighbour]
    facts: list[Fact]


class Entities(Answer):
    entities: list[Entity]
    neighbours: dict[UUID, list[Neighbour]]


class Assertion(BaseModel):
    step: Step
    trace: Trace | None
    also_touched: list[Brief]


class Provenance(Answer):
    entity: Entity
    assertions: list[Assertion] = Field(description="Earliest first.")


class Conversation(Answer):
    id: UUID
    session_id: str
    title: str | None
    messages: list[Message] = Field(description="The latest ones, in order.")


class Preferences(Answer):
    preferences: list[Preference]


class Hit(BaseModel):
    item: Annotated[Item, Field(discriminator="kind")]
    neighbours: list[Neighbour] = []


class ItemAnswer(Answer):
    item: Annotated[Item, Field(discriminator="kind")]


class Recalled(Answer):
    method: Literal["full-text", "hybrid"]
    hits: list[Hit] = Field(description="Best first.")


class Context(Answer):
    context: str
    entities_used: int
    reasoning_traces: int
    token_estimate: int = Field(description="Characters ÷ 4.")
    used: SkipJsonSchema[list[Item]] = Field([], exclude=True)


class Pair(BaseModel):
    first: Brief
    second: Brief
    score: float = Field(description="Three parts similarity, one part overlap.")
    similarity: float = Field(description="Jaro-Winkler, of the names in lower case.")
    overlap: float = Field(description="Jaccard, of the steps that touched each and what they did.")
    shared_steps: list[UUID]
    shared_entities: list[Brief]


class Duplicates(Answer):
    pairs: list[Pair]
    entities_compared: int
