"""Saved OTLP, cut into requests. It is protobuf or JSON: one request, an array, or one a line."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from pipeline.errors import BadInput
from pipeline.spans import from_json, from_protobuf
from pipeline.spans.conventions.messages import pick
from pipeline.spans.decoded import BadSpan, Refused, Span

DOCUMENT_BYTES = 512 * 1024 * 1024  # of protobuf, of one line, or of JSON that is not in lines
_SPANS_AT_ONCE = 1_000
# Tempo's names, those of OTLP before 0.15, and protobuf's own.
_RENAMED = {
    "batches": "resourceSpans",
    "instrumentationLibrarySpans": "scopeSpans",
    "instrumentationLibrary": "scope",
}
_UNDERSCORED = re.compile(r"_([a-z])")
_SPACE = re.compile(r"[\s\ufeff]*")

Found = Iterator[Span | BadSpan]


def read(path: Path) -> Found:
    """What cannot be read comes as a BadSpan. Raises BadInput if that is the whole file."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            yield from _contents(io.BufferedReader(gzip.GzipFile(fileobj=file)) if packed else file)
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"It cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    except UnicodeError:
        raise BadInput("It is not UTF-8 text. Save it as that.") from None


def _contents(file: io.BufferedReader) -> Found:
    start = file.peek(4_096)[:4_096]
    if not start.strip():
        raise BadInput("It is empty.")
    # Protobuf begins with a line feed too, but soon has a control character.
    if start[0] == 0x0A and re.search(rb"[\x00-\x08\x0e-\x1f]", start):
        return _protobuf(_bounded(file.read(DOCUMENT_BYTES + 1)))
    if start[0] < 0x09 and start[4:5] == b"\n":  # the Collector puts each request's size first
        return _sized(file)
    encoding = json.detect_encoding(start)
    return _json(io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding))


def _protobuf(body: bytes) -> Found:
    try:
        yield from from_protobuf.read(body, limited=False)
    except Refused as error:
        raise BadInput(str(error).replace("The body", "It")) from None


def _sized(file: io.BufferedReader) -> Found:
    while head := file.read(4):
        size = int.from_bytes(head)
        if len(body := file.read(min(size, DOCUMENT_BYTES))) < size or len(head) < 4:
            raise BadInput("It ends within a request, or that is too large.")
        yield from _protobuf(body)


def _json(text: io.TextIOWrapper) -> Found:
    lines = enumerate(iter(lambda: _bounded(text.readline(DOCUMENT_BYTES + 1)), ""), 1)
    first = [next(lines, (0, "")) for _ in range(2)]
    if not any(_is_request(line) for _, line in first):
        whole = "".join(line for _, line in first) + text.read(DOCUMENT_BYTES + 1)
        yield from _values(_bounded(whole))
        return
    for number, line in chain(first, lines):
        try:
            yield from _values(line)
        except BadInput as error:  # such as the last, while the Collector is writing it
            yield BadSpan(f"Line {number:,}: {error}")


def _is_request(line: str) -> bool:
    """A line of a request that is spread over many is indented, or has no end of its own."""
    return line.startswith(("{", "\ufeff{")) and line.rstrip().endswith("}") and "pans" in line


def _values(text: str) -> Found:
    decoder, at = json.JSONDecoder(), 0
    while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno:,}, " * (error.lineno > 1) + f"column {error.colno:,}"
            raise BadInput(
                f"It is neither OTLP's protobuf nor JSON: {error.msg}, {place}."
            ) from None
        except (ValueError, RecursionError):
            raise BadInput("Its JSON is nested too deeply, or has too long a number.") from None
        if not isinstance(value, list):
            yield from _request(value)
            continue
        for number, request in enumerate(value, 1):
            try:
                yield from _request(request)
            except BadInput as error:
                yield BadSpan(f"Request {number:,}: {error}")


def _request(request: Any) -> Found:
    """In parts, since a file may hold more than one request may."""
    request = _respelled(request, 1)
    request = _respelled(pick(request, "trace", "result") or request, 5)  # Tempo's, and Jaeger's
    if not isinstance(request, dict) or (request and "resourceSpans" not in request):
        if request and request.keys() & {"resourceLogs", "resourceMetrics"}:
            return  # the Collector can write all three to one file
        raise BadInput("It has no resourceSpans, so it is no export of OTLP traces.")
    try:
        for part in _parts(request):
            yield from from_json.read(json.dumps(part).encode())
    except Refused as error:
        raise BadInput(str(error).replace("The body", "It")) from None


def _parts(request: dict[str, Any]) -> list[dict[str, Any]]:
    try:
        return [
            {"resourceSpans": [group | {"scopeSpans": [scope | {"spans": _spans(scope, at)}]}]}
            for group in request["resourceSpans"]
            for scope in group["scopeSpans"]
            for at in range(0, len(scope["spans"]), _SPANS_AT_ONCE)
        ]
    except (KeyError, TypeError):
        return [request]  # reading it tells what is amiss


def _spans(scope: dict[str, Any], at: int) -> list[Any]:
    some = scope["spans"][at : at + _SPANS_AT_ONCE]
    return [_respelled(one, 80) if "span_id" in one else one for one in some]


def _respelled(value: Any, depth: int) -> Any:
    if isinstance(value, list) and depth:
        return [_respelled(one, depth - 1) for one in value]
    if not (isinstance(value, dict) and depth):
        return value
    names = (_UNDERSCORED.sub(lambda found: found[1].upper(), name) for name in value)
    return {
        _RENAMED.get(name, name): _respelled(one, 80 if name == "resource" else depth - 1)
        for name, one in zip(names, value.values(), strict=True)
    }


def _bounded(data: Any) -> Any:
    if len(data) > DOCUMENT_BYTES:
        raise BadInput(f"The limit is {DOCUMENT_BYTES:,} bytes, unless each request has a line.")
    return data
