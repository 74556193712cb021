"""Spans from OTLP's JSON, in which ids are hex, 64-bit numbers may be text, and null is unset."""

import base64
import codecs
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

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
from pipeline.text import clip, problems

_Time = Annotated[int, Field(ge=0, lt=2**64)]
_First = Field(fail_fast=True)  # or each of many wrong items would get an error of its own
_Else = Field(union_mode="left_to_right")
_OPEN = ConfigDict(extra="allow")


class _Array(TypedDict, total=False):
    values: Annotated[list["_Value"], _First] | None


class _Map(TypedDict, total=False):
    values: Annotated[list["_Pair"], _First] | None


class _Value(TypedDict, total=False):
    stringValue: str | None
    boolValue: bool | None
    intValue: Annotated[  # JavaScript takes 1e21 for a whole number
        Annotated[int, AfterValidator(lambda n: n if -(2**63) <= n < 2**64 else str(n))]
        | float
        | None,
        _Else,
    ]
    doubleValue: float | None
    bytesValue: str | None
    arrayValue: _Array | None
    kvlistValue: _Map | None


class _Pair(TypedDict, total=False):
    key: str | None
    value: Annotated[_Value | Annotated[Any, AfterValidator(lambda _: None)], _Else]


class _Described(TypedDict, total=False):
    attributes: Annotated[list[_Pair], _First] | None


class _Event(_Described, total=False):
    name: str | None


class _Link(_Described, total=False):
    traceId: str | None
    spanId: str | None


class _Status(TypedDict, total=False):
    code: int | str | None
    message: str | None


class _Span(_Link, _Event, total=False):
    parentSpanId: str | None
    startTimeUnixNano: _Time | None
    endTimeUnixNano: _Time | None
    status: _Status | None
    droppedAttributesCount: Any
    links: Annotated[list[_Link], _First] | None
    events: Annotated[list[_Event], _First] | None


_SPAN = TypeAdapter(_Span)


def _why_not(span: object) -> object:
    try:
        return _SPAN.validate_python(span)
    except ValidationError as error:
        return BadSpan(problems(error.errors(include_input=False), "span"))


_SpanOrWhy = Annotated[_Span | Annotated[Any, AfterValidator(_why_not)], _Else]


@with_config(_OPEN)
class _Scope(TypedDict, total=False):
    scope: Any
    spans: Annotated[list[_SpanOrWhy], Field(max_length=decoded.SPANS + 1)] | None


@with_config(_OPEN)
class _Group(TypedDict, total=False):
    resource: _Described | None
    scopeSpans: Annotated[list[_Scope], _First] | None


@with_config(_OPEN)
class _Request(TypedDict, total=False):
    resourceSpans: Annotated[list[_Group], _First] | None


_HIGH, _LOW = rb"\\ud[89ab][0-9a-f]{2}", rb"\\ud[c-f][0-9a-f]{2}"
_HALF = re.compile(rb"(?i)%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))
_BASE64 = re.compile(r"[\w+/-]{11}=|[\w+/-]{22}==", re.ASCII)
_REQUEST = TypeAdapter(_Request)


def read(body: bytes) -> Iterator[Span | BadSpan]:
    if _parts(body) > decoded.PARTS:
        require_within(_parts(_without_texts(body)), decoded.PARTS, "commas and brackets")
    try:
        request = _REQUEST.validate_json(_whole_characters(body.removeprefix(codecs.BOM_UTF8)))
    except ValidationError as error:
        errors = error.errors(include_input=False)
        if errors[0]["type"] == "too_long":
            require_within(decoded.SPANS + 1, decoded.SPANS, "spans in a request")
        raise Refused(400, problems(errors, "body")) from None
    for group in _under(request, "resourceSpans"):
        resource = _attributes((group.get("resource") or {}).get("attributes"))
        for scope in _under(group, "scopeSpans", beside="resource"):
            library = scope["scope"].get("name") if isinstance(scope.get("scope"), dict) else ""
            origin = Origin.of(resource, str(library))
            for span in _under(scope, "spans", beside="scope"):
                yield span if isinstance(span, BadSpan) else _span(span, origin)


def _parts(body: bytes) -> int:
    return sum(map(body.count, (b"{", b"[", b",")))


def _without_texts(body: bytes) -> bytes:
    """A prompt is often JSON itself."""
    plain = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    require_within(plain.count(b'"') // 4, decoded.PARTS, "keys and texts, in pairs")
    return b"".join(plain.split(b'"')[::2])


def _under(holder: Mapping[str, Any], key: str, beside: str = "") -> list[Any]:
    """OTLP has unknown keys ignored, but not where the spans must be under one."""
    if not (found := holder.get(key)):
        for name, value in holder.items():
            if name != beside and value and isinstance(value, list | dict):
                raise decoded.unread(f"the key {clip(name, 60)!r}")
    return found or []


def _whole_characters(body: bytes) -> bytes:
    """JavaScript cuts a long text between the halves of an emoji."""
    if not _HALF.search(body):
        return body
    # An escaped backslash must not pass for the start of an escape.
    return _HALF.sub(rb"\\ufffd", body.replace(b"\\\\", b"\\u005c"))


def _span(span: _Span, origin: Origin) -> Span:
    status = span.get("status") or {}
    return Span(
        *_ids(span),
        _hex(span.get("parentSpanId")),
        storable(span.get("name") or ""),
        span.get("startTimeUnixNano") or 0,
        span.get("endTimeUnixNano") or 0,
        status.get("code") in (2, "2", "STATUS_CODE_ERROR"),
        storable(status.get("message") or ""),
        _attributes(span.get("attributes")),
        [Link(*_ids(one), _attributes(one.get("attributes"))) for one in span.get("links") or ()],
        [
            {
                "name": storable(one.get("name") or ""),
                "attributes": _attributes(one.get("attributes")),
            }
            for one in span.get("events") or ()
        ],
        origin,
        span.get("droppedAttributesCount") not in (None, 0, "0"),
    )


def _ids(one: _Link) -> tuple[str, str]:
    return _hex(one.get("traceId")), _hex(one.get("spanId"))


def _hex(id_: str | None) -> str:
    """Protobuf's own JSON, which Tempo and many scripts write, has ids in base64."""
    if id_ and _BASE64.fullmatch(id_):
        return base64.urlsafe_b64decode(id_).hex()
    return (id_ or "").lower()


def _attributes(pairs: list[_Pair] | None, depth: int = 0) -> Attributes:
    return {storable(p.get("key") or ""): _value(p.get("value") or {}, depth) for p in pairs or ()}


def _value(value: _Value, depth: int) -> Any:
    if (array := value.get("arrayValue")) is not None:
        items = array.get("values") or ()
        return [_value(one, depth + 1) for one in items] if depth < decoded.DEPTH else None
    if (pairs := value.get("kvlistValue")) is not None:
        return _attributes(pairs.get("values"), depth + 1) if depth < decoded.DEPTH else None
    found = next((one for one in value.values() if one is not None), None)
    return storable(found) if isinstance(found, str) else found
