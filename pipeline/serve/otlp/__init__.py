"""OTLP over HTTP: spans come in, and become outcomes and links in Postgres."""

from collections.abc import Mapping
from tempfile import SpooledTemporaryFile
from typing import IO

import anyio
from fastapi import APIRouter, HTTPException, Request, Response
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from starlette.requests import ClientDisconnect

from pipeline.errors import PipelineError
from pipeline.serve.access import Access
from pipeline.serve.guard import TRACES
from pipeline.serve.otlp.packing import unpacked
from pipeline.serve.otlp.receiver import Receiver, log_turned_away, refusal
from pipeline.settings.roles import Role
from pipeline.spans import decoded, from_json, from_protobuf
from pipeline.spans.decoded import Refused, require_within

__all__ = ["Receiver", "router"]

router = APIRouter(tags=["recording"])

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_IN_MEMORY = 4 * 1024 * 1024  # a larger body waits for its turn in a file without a name
_READERS = {_PROTOBUF: from_protobuf.read, _JSON: from_json.read}


@router.post(TRACES)
async def traces(request: Request) -> Response:
    """An OTLP ExportTraceServiceRequest, as protobuf or JSON. For the recorder."""
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        return _reply(kind, 200, await _receive(request, kind))
    except HTTPException as error:
        log_turned_away(error)
        return _reply(kind, error.status_code, Status(message=error.detail), error.headers)
    except (Refused, PipelineError) as error:
        refused = error if isinstance(error, Refused) else refusal(error)
        # Exporters try again after a 503, and not after a 500.
        headers = {"Retry-After": "2"} if refused.status == 503 else None
        return _reply(kind, refused.status, Status(message=str(refused)), headers)


async def _receive(request: Request, kind: str) -> ExportTraceServiceResponse:
    access: Access = request.state.access
    receiver: Receiver = request.state.receiver
    token = await anyio.to_thread.run_sync(access.bearer, request)
    with access.admit(token, Role.recorder):
        encoding = request.headers.get("content-encoding", "").strip().lower()
        if kind not in _READERS or encoding not in ("", "identity", "gzip"):
            raise Refused(415, f"Send {_PROTOBUF} or {_JSON}, plain or as gzip.")
        with SpooledTemporaryFile(_IN_MEMORY) as body:
            await _download(request, body)
            return await receiver.receive(
                token.tenant_id,
                lambda: _READERS[kind](unpacked(body) if encoding == "gzip" else body.read()),
            )


async def _download(request: Request, body: IO[bytes]) -> None:
    try:
        async for part in request.stream():
            body.write(part)
            require_within(body.tell(), decoded.BODY_BYTES, "bytes for a body")
    except ClientDisconnect:
        raise Refused(400, "The body broke off.") from None
    body.seek(0)


def _reply(
    kind: str, status: int, message: Message, headers: Mapping[str, str] | None = None
) -> Response:
    if kind == _JSON:
        return Response(json_format.MessageToJson(message, indent=None), status, headers, _JSON)
    return Response(message.SerializeToString(), status, headers, _PROTOBUF)
