"""The memory bridge: OpenClaw's protocol, which has no credential, for one tenant on loopback."""

import socket
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from pipeline.errors import PipelineError
from pipeline.memory import bridges
from pipeline.memory.services import Services
from pipeline.serve.bridge.listener import HOST, PORT, Listener
from pipeline.serve.bridge.routes import router
from pipeline.serve.failures import HANDLERS
from pipeline.telemetry.logs import log

__all__ = ["HOST", "PORT", "Fork", "Listener", "reported"]


class Fork:
    """Gives the bridge what came in on its socket, and nothing that came in on another."""

    def __init__(self, app: ASGIApp, listener: Listener) -> None:
        self._app = app
        self._address = (HOST, listener.port)
        self._bridge = FastAPI(openapi_url=None, exception_handlers=HANDLERS)
        self._bridge.state.listener = listener
        self._bridge.include_router(router)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        ours = tuple(scope.get("server") or ()) == self._address
        await (self._bridge if ours else self._app)(scope, receive, send)


@contextmanager
def reported(services: Services, listener: Listener) -> Iterator[None]:
    id_, stop = uuid.uuid4(), threading.Event()
    address = f"{HOST}:{listener.port} on {socket.gethostname()}"

    def report() -> None:
        try:
            with services.postgres() as connection:
                bridges.report(connection, id_, listener.tenant, address)
        except PipelineError as error:
            log.warning("the bridge cannot report itself", why=str(error))

    def keep_reporting() -> None:
        while not stop.wait(bridges.REPORT_SECONDS):
            report()

    report()
    thread = threading.Thread(target=keep_reporting, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        with suppress(PipelineError), services.postgres() as connection:
            bridges.withdraw(connection, id_)
