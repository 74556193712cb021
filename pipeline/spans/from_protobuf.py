"""Spans from binary protobuf, one at a time: parsed whole, a request could swell eightyfold."""

import base64
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2

from pipeline.spans import decoded
from pipeline.spans.decoded import (
    Attributes,
    BadSpan,
    Link,
    Origin,
    Refused,
    Span,
    require_within,
    storable,
)

_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_FIELDS = 10 * decoded.SPANS
_KNOWN_AROUND = (1, 2, 3)  # in a resource's or a scope's spans
_ATTRIBUTE, _EVENT = 9, 11
_SMALL = 4_096


def read(body: bytes, *, limited: bool = True) -> Iterator[Span | BadSpan]:
    """A file is not `limited` to what one request may hold."""
    reader = _Reader(1 if limited else 1_000)
    try:
        for group in reader.under(memoryview(body), 1, known=()):
            described: Attributes = {}
            for resource in reader.fields(group, 1):
                require_within(len(resource), decoded.SPAN_BYTES, "bytes for a resource")
                described = reader.attributes(Resource.FromString(bytes(resource)).attributes)
            for scope in reader.under(group, 2, _KNOWN_AROUND):
                origin = Origin.of(described, reader.library(scope))
                yield from (
                    reader.span(one, origin) for one in reader.under(scope, 2, _KNOWN_AROUND)
                )
    except (DecodeError, IndexError, KeyError):
        raise Refused(400, "The body is not an ExportTraceServiceRequest in protobuf.") from None


class _Reader:
    def __init__(self, requests: int) -> None:
        self._fields = self._parts = 0
        self._most_fields, self._most_parts = requests * _FIELDS, requests * decoded.PARTS

    def fields(self, message: memoryview, number: int) -> Iterator[memoryview]:
        """The contents of each field with this number, unparsed."""
        return (
            inner for own, inner, _ in self._all(message) if own == number and inner is not None
        )

    def library(self, scope: memoryview) -> str:
        names = (name for one in self.fields(scope, 1) for name in self.fields(one, 1))
        return bytes(next(names, b"")[:200]).decode(errors="replace")

    def under(self, message: memoryview, number: int, known: Collection[int]) -> list[memoryview]:
        """Protobuf has unknown fields ignored, but not where the spans must be in one."""
        if not (found := [*self.fields(message, number)]):
            for other, inner, _ in self._all(message):
                if inner and other not in known:
                    raise decoded.unread(f"the field {other}")
        return found

    def _all(self, message: memoryview) -> Iterator[tuple[int, memoryview | None, memoryview]]:
        """Each field's number, its contents if it has a size, and the whole of it."""
        at = 0
        while (begin := at) < len(message):
            self._fields += 1
            require_within(self._fields, self._most_fields, "fields around the spans")
            tag, at = _varint(message, at)
            if tag & 7 == _VARINT:
                size, at = 0, _varint(message, at)[1]
            else:
                size, at = (
                    _varint(message, at) if tag & 7 == _SIZED else (_FIXED_BYTES[tag & 7], at)
                )
            if at + size > len(message) or tag < 8:
                raise DecodeError
            at += size
            yield (
                tag >> 3,
                message[at - size : at] if tag & 7 == _SIZED else None,
                message[begin:at],
            )

    def span(self, encoded: memoryview, origin: Origin) -> Span | BadSpan:
        """A large one goes without its large attributes and events."""
        kept, left_out = [encoded], 0
        try:
            if len(encoded) > decoded.SPAN_BYTES:
                fields = [(number, whole) for number, _, whole in self._all(encoded)]
                kept = [w for n, w in fields if len(w) <= _SMALL or n not in (_ATTRIBUTE, _EVENT)]
                left_out = len(fields) - len(kept)
            if sum(map(len, kept)) > decoded.SPAN_BYTES:
                return BadSpan(f"The limit is {decoded.SPAN_BYTES:,} bytes for a span.")
            found = self._span(trace_pb2.Span.FromString(b"".join(kept)), origin)
        except (DecodeError, IndexError, KeyError):
            return BadSpan("A span is not valid protobuf, or has text that is not UTF-8.")
        if left_out:
            found.attributes[decoded.LEFT_OUT] = left_out
        return found

    def _span(self, span: trace_pb2.Span, origin: Origin) -> Span:
        links, events = span.links, span.events
        self._count(10 * (len(links) + len(events)))
        return Span(
            span.trace_id.hex(),
            span.span_id.hex(),
            span.parent_span_id.hex(),
            storable(span.name),
            span.start_time_unix_nano,
            span.end_time_unix_nano,
            span.status.code == trace_pb2.Status.STATUS_CODE_ERROR,
            storable(span.status.message),
            self.attributes(span.attributes),
            [Link(k.trace_id.hex(), k.span_id.hex(), self.attributes(k.attributes)) for k in links],
            [
                {"name": storable(e.name), "attributes": self.attributes(e.attributes)}
                for e in events
            ],
            origin,
            span.dropped_attributes_count > 0,
        )

    def attributes(self, pairs: Sequence[KeyValue], depth: int = 0) -> Attributes:
        self._count(len(pairs))
        return {storable(pair.key): self._value(pair.value, depth) for pair in pairs}

    def _value(self, value: AnyValue, depth: int) -> Any:
        kind = value.WhichOneof("value")
        if kind == "string_value":
            return storable(value.string_value)
        if kind is None or depth == decoded.DEPTH:
            return None
        if kind == "array_value":
            self._count(len(value.array_value.values))
            return [self._value(one, depth + 1) for one in value.array_value.values]
        if kind == "kvlist_value":
            return self.attributes(value.kvlist_value.values, depth + 1)
        if kind == "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
        return getattr(value, kind)

    def _count(self, parts: int) -> None:
        self._parts += parts
        require_within(
            self._parts, self._most_parts, "attribute values, a link or event counting ten"
        )


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for place in range(10):
        value |= (data[at + place] & 0x7F) << 7 * place
        if data[at + place] < 0x80:
            return value, at + place + 1
    raise DecodeError
