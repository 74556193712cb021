"""/livez and /readyz. They need no token, so they say nothing but yes or no."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

from pipeline.errors import PipelineError
from pipeline.graph.connection import Graph
from pipeline.postgres.connection import Connection
from pipeline.telemetry.logs import log

_REUSE_SECONDS = 1
_PATIENCE_SECONDS = 4

router = APIRouter(include_in_schema=False)


class Readiness:
    """However many ask, the databases get one question at a time, and at most one a second."""

    def __init__(
        self, graph: Graph, lend: Callable[[], AbstractContextManager[Connection]]
    ) -> None:
        self._graph, self._lend = graph, lend
        self._asking: asyncio.Future[bool] | None = None
        self._answered_at = 0.0
        self._problem: str | None = None

    async def ready(self) -> bool:
        stale = time.monotonic() - self._answered_at > _REUSE_SECONDS
        if self._asking is None or (self._asking.done() and stale):
            self._asking = asyncio.ensure_future(asyncio.to_thread(self._ask))
        done, _ = await asyncio.wait([self._asking], timeout=_PATIENCE_SECONDS)
        return any(answer.result() for answer in done)

    def _ask(self) -> bool:
        problem = None
        try:
            self._graph.read("RETURN 1")
            with self._lend() as postgres:
                postgres.execute("SELECT FROM lineage.tokens LIMIT 0")
        except PipelineError as error:
            problem = str(error)
            if problem != self._problem:
                log.warning("not ready", why=problem)
        self._problem, self._answered_at = problem, time.monotonic()
        return problem is None


@router.get("/livez")
async def livez() -> PlainTextResponse:
    """Answered on the event loop, so a loop that is stuck fails by not answering."""
    return PlainTextResponse("ok\n")


@router.get("/readyz")
async def readyz(request: Request) -> PlainTextResponse:
    if await request.state.readiness.ready():
        return PlainTextResponse("ok\n")
    return PlainTextResponse("not ready\n", 503)
