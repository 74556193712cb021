"""A span, whichever way it was encoded, and the limits on a request."""

from dataclasses import dataclass
from typing import Any, NamedTuple

BODY_BYTES = 64 * 1024 * 1024  # as sent, and once unpacked
GZIP_MEMBERS = 2_000
SPANS = 20_000
LINKS = 100_000
SPAN_BYTES = 2 * 1024 * 1024
PARTS = 1_000_000  # JSON values, or attributes, links and events
DEPTH = 16  # what lies deeper in an attribute is dropped
LEFT_OUT = "lineage.left_out"  # how many attributes and events were too large to read

Attributes = dict[str, Any]


class Refused(Exception):
    """Nothing of the request is stored, and sending it again would not help."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class BadSpan(Exception):
    """This span is rejected, and the others of its request are stored."""


def require_within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise Refused(413, f"The limit is {limit:,} {what}. Send smaller batches.")


def unread(key: object) -> Refused:
    return Refused(
        400,
        f"The body has data under {key}, which is not read, and no spans where OTLP has them: "
        "in resourceSpans, scopeSpans and spans.",
    )


def storable(text: str) -> str:
    """Postgres can hold no NUL."""
    return text.replace("\0", "\ufffd")


class Link(NamedTuple):
    trace_id: str
    span_id: str
    attributes: Attributes


class Origin(NamedTuple):
    """The service that sent a span, and the library that made it."""

    service: Any = None
    version: Any = None
    library: str = ""

    @classmethod
    def of(cls, resource: Attributes, library: str) -> "Origin":
        return cls(resource.get("service.name"), resource.get("service.version"), library)


@dataclass(slots=True)
class Span:
    """Ids are in lower-case hex, and times in nanoseconds."""

    trace_id: str
    span_id: str
    parent_id: str
    name: str
    start: int
    end: int
    failed: bool
    message: str
    attributes: Attributes
    links: list[Link]
    events: list[dict[str, Any]]
    origin: Origin
    cut: bool = False  # the SDK has dropped attributes of it

    @property
    def has_parent(self) -> bool:
        return bool(self.parent_id.strip("0"))
