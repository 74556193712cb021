"""OTLP over gRPC, which most SDKs send by default."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
import grpc
from fastapi import HTTPException

from pipeline.errors import CannotRun, PipelineError
from pipeline.serve import listening
from pipeline.serve.access import Access
from pipeline.serve.otlp.receiver import Receiver, log_turned_away, refusal
from pipeline.settings.roles import Role
from pipeline.spans import decoded, from_protobuf
from pipeline.spans.decoded import Refused
from pipeline.telemetry.logs import log

PORT = 4317

_SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"
# Exporters try again after UNAVAILABLE.
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    429: grpc.StatusCode.UNAVAILABLE,
    503: grpc.StatusCode.UNAVAILABLE,
}


def address_for(host: str, port: int | None) -> str | None:
    """Without a port, the usual one unless something else has it, as a Collector may."""
    try:
        listener: socket.socket = listening.listen(
            host, PORT if port is None else port, "--grpc-port"
        )
    except CannotRun as error:
        if port is not None:
            raise
        log.warning("spans are not taken over gRPC", why=str(error))
        return None
    with listener:
        return listening.url_of(host, listener).removeprefix("http://")


@asynccontextmanager
async def serving(address: str, access: Access, receiver: Receiver) -> AsyncIterator[None]:
    async def export(_: object, context: Any) -> bytes:
        headers = dict(context.invocation_metadata())
        try:
            token = await anyio.to_thread.run_sync(
                access.authorized,
                headers.get("authorization", ""),
                context.peer().rpartition(":")[0],
            )
            with access.admit(token, Role.recorder):
                body = await context.read() or b""
                reply = await receiver.receive(token.tenant_id, lambda: from_protobuf.read(body))
                return bytes(reply.SerializeToString())
        except HTTPException as error:
            log_turned_away(error)
            refused = Refused(error.status_code, error.detail.replace("…", "TOKEN"))
        except PipelineError as error:
            refused = refusal(error)
        except Refused as error:
            refused = error
        raise await context.abort(
            _CODES.get(refused.status, grpc.StatusCode.INTERNAL), str(refused)
        )

    # Taken as a stream, the message is read only once its token has been checked.
    handlers = {"Export": grpc.stream_unary_rpc_method_handler(export)}
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(_SERVICE, handlers)],
        options=[("grpc.max_receive_message_length", decoded.BODY_BYTES), ("grpc.so_reuseport", 0)],
    )
    server.add_insecure_port(address)
    await server.start()
    try:
        yield
    finally:
        await server.stop(10)
