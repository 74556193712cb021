"""What a span says of itself, in whichever convention it says so."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pipeline.limits import ID_CHARACTERS
from pipeline.spans.decoded import Attributes, storable

# These become the outcome's source_type. A `step` is a piece of a chain that may do anything.
Kind = Literal[
    "agent", "model", "tool", "retriever", "policy", "handoff", "workflow", "step", "plumbing"
]


class Call(NamedTuple):
    id: str  # its name, where the model gives no ids
    name: str
    arguments: Any


class Document(NamedTuple):
    id: str | None
    text: str


@dataclass(slots=True)
class Meaning:
    """None stands for what the span does not say."""

    kind: Kind | None = None
    name: str | None = None
    version: str | None = None
    workflow: str | None = None
    session: str | None = None
    user: str | None = None
    input_tokens: Any = None
    output_tokens: Any = None
    status: str | None = None  # where the convention has its own way to say how it ended
    input_at: str | None = None  # the attribute with its input, or what those begin with
    output_at: str | None = None

    # Of a model. Messages are as the library wrote them, for `messages.read`.
    prompt: list[Any] | None = None
    instructions: Any = None
    reply: list[Any] | None = None
    refused: Sequence[Call] = ()  # as its prompt tells

    # Of a tool, a retriever, a policy or a graph's node.
    call_id: str | None = None
    arguments: Any = None
    result: Any = None
    documents: list[Document] | None = None
    verdict_at: str = ""

    handed_to: str | None = None
    graph_step: int | None = None  # only a graph's node has one
    answer: str | None = None  # of the person who resumed this run
    awaits: bool = False  # only other spans tell how it ended
    ran: bool = False  # although its span has an error
    tripped: str | None = None  # the guardrail within it that stopped the run


def short(value: object) -> str | None:
    if isinstance(value, str | int):
        # JSON within an attribute may have half of an emoji.
        return (
            storable(str(value)[:ID_CHARACTERS].strip().encode(errors="replace").decode()) or None
        )
    return None


def first(attributes: Attributes, *names: str) -> str | None:
    """The first of these that has a text."""
    for name in names:
        if name in attributes and (found := short(attributes[name])):
            return found
    return None


def which(attributes: Attributes, *names: str) -> str | None:
    """The name of the first that is there."""
    for name in names:
        if name in attributes:
            return name
    return None
