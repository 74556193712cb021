"""`lineage serve`: puts the routes and the page together, and turns failures into replies."""

import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from pipeline import metrics
from pipeline.errors import CannotRun, NotFound, PipelineError, TryLater
from pipeline.graph.connection import Graph, TooMuch
from pipeline.logs import log
from pipeline.postgres import marks, migrations, tokens
from pipeline.postgres.connection import connect, pooled
from pipeline.serve import probes
from pipeline.serve.access import Access
from pipeline.serve.guard import Guard
from pipeline.serve.routes import router
from pipeline.settings import Settings
from pipeline.text import clip, plain


def create_app(settings: Settings) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        with Graph(settings) as graph, pooled(settings) as lend:
            yield {
                "settings": settings,
                "graph": graph,
                "access": Access(settings, lend),
                "readiness": probes.Readiness(graph, lend),
            }

    app = FastAPI(
        title="lineage-pipeline",
        version=version("lineage-pipeline"),
        lifespan=lifespan,
        # These two would load their scripts from elsewhere.
        docs_url=None,
        redoc_url=None,
        exception_handlers={RequestValidationError: _invalid, PipelineError: _failed},
    )
    app.add_middleware(Guard)
    app.include_router(router)
    app.include_router(probes.router)
    app.mount("/", StaticFiles(packages=[("pipeline.serve", "page")], html=True))
    return app


def serve(settings: Settings, host: str, port: int) -> None:
    """Until SIGTERM or SIGINT. A service that is away makes requests fail, and not the start."""
    _check(settings)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise CannotRun(f"Cannot listen on {host}:{port}: {why}. Try --host or --port.") from None
    # Connections inherit this. Without it, each reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    metrics.serve(settings.metrics_host, settings.metrics_port, metrics.REGISTRY)
    shown = f"[{host}]" if family == socket.AF_INET6 else host
    log.info("serving", url=f"http://{shown}:{listener.getsockname()[1]}/")
    config = uvicorn.Config(
        create_app(settings),
        log_config=None,
        log_level="error",
        server_header=False,
        timeout_graceful_shutdown=10,
    )
    uvicorn.Server(config).run([listener])


def _check(settings: Settings) -> None:
    _ = settings.results
    try:
        with connect(settings) as postgres, Graph(settings) as graph:
            migrations.applied_versions(postgres)
            marks.require_layout(postgres, settings.name)
            tokens.find_active(postgres, settings.name, "")
            graph.read("RETURN 1")
    except TryLater as error:
        log.warning("requests will fail for now", why=str(error))


async def _invalid(_: Request, error: RequestValidationError) -> JSONResponse:
    problems = []
    for problem in error.errors()[:5]:
        where = ".".join(str(part) for part in problem["loc"][1:])
        if problem["type"] == "json_invalid" or not where:
            problems.append("The body must be a JSON object, sent as application/json.")
        else:
            problems.append(f"{plain(clip(where, 60))}: {problem['msg']}.")
    return JSONResponse({"detail": " ".join(problems)}, 422)


async def _failed(_: Request, error: PipelineError) -> JSONResponse:
    if isinstance(error, NotFound):
        return JSONResponse({"detail": str(error)}, 404)
    # The cause names our own addresses and settings, so it goes to the log alone.
    log.warning("a request failed", why=str(error))
    if isinstance(error, TooMuch):
        return JSONResponse({"detail": "The query ran out of time or memory. Ask for less."}, 504)
    detail = "A database is not available. Try again; the server's log has the cause."
    return JSONResponse({"detail": detail}, 503, {"Retry-After": "2"})
