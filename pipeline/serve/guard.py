"""What holds for every request: a limit on its body, protective headers, and a log line."""

from contextlib import suppress
from typing import Any

import orjson
from starlette.datastructures import MutableHeaders, QueryParams
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipeline.telemetry import metrics
from pipeline.telemetry.access import log_request

BODY_BYTES = 64 * 1024
MEMORY_BODY_BYTES = 1024 * 1024
TRACES = "/v1/traces"
CALLER = "caller"  # in a request's state: its tenant and its token's id

_PROBES = ("/livez", "/readyz")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        body, more = b"", True

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                _log(scope, body, message["status"])
                MutableHeaders(scope=message).update(_HEADERS)
                if scope["path"] not in _PROBES:
                    metrics.HTTP_REQUESTS.labels(message["status"]).inc()
            await send(message)

        if scope["path"] == TRACES:  # its limit is too high to read up to without a token
            await self._app(scope, receive, send_guarded)
            return
        of_memory = scope["path"].startswith(("/memory/", "/v1/memory/"))
        limit = MEMORY_BODY_BYTES if of_memory else BODY_BYTES
        while more and len(body) <= limit:
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            body, more = body + message.get("body", b""), message.get("more_body", False)
        if len(body) > limit:
            refusal = {"detail": f"The body is over the limit of {limit:,} bytes."}
            await JSONResponse(refusal, 413)(scope, receive, send_guarded)
            return

        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, receive_again, send_guarded)


def _log(scope: Scope, body: bytes, status: int) -> None:
    """Whatever had to say who it was. Spans only come in."""
    if scope["path"] == TRACES or (caller := scope.get("state", {}).get(CALLER)) is None:
        return
    given: dict[str, Any] = dict(QueryParams(scope["query_string"]))
    with suppress(ValueError, TypeError):
        given = given | orjson.loads(body)
    (tenant, token), address = caller, next(iter(scope.get("client") or ()), None)
    action = f"{scope['method']} {scope['path']}"
    log_request(action, tenant, token, given, status=status, address=address)
