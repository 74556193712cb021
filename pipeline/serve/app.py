"""`lineage serve`: puts the routes, the page and the bridge together."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from pipeline.errors import CannotRun, TryLater
from pipeline.graph.connection import Graph
from pipeline.memory import Memory, configured_embedder, tenant_name
from pipeline.memory.services import NOT_SET_UP
from pipeline.postgres import catalog, migrations, tokens
from pipeline.postgres.connection import connect
from pipeline.projections.memory import FAMILY
from pipeline.serve import bridge, listening, memory, otlp, page_routes, probes
from pipeline.serve.access import Access
from pipeline.serve.failures import HANDLERS
from pipeline.serve.guard import Guard
from pipeline.serve.otlp import over_grpc
from pipeline.serve.routes import router
from pipeline.settings import Settings
from pipeline.settings.interpreter import tune_for_bulk
from pipeline.spans.intake import Intake
from pipeline.telemetry import metrics
from pipeline.telemetry.logs import log


def create_app(
    settings: Settings, listener: bridge.Listener | None = None, grpc_address: str | None = None
) -> FastAPI:
    embedder = configured_embedder(settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        with Memory.open(settings, embedder) as opened:
            services = opened.services
            access = Access(settings, services.lend)
            receiver = otlp.Receiver(Intake(settings, services.lend))
            async with AsyncExitStack() as beside:
                if listener:
                    beside.enter_context(bridge.reported(services, listener))
                if grpc_address:
                    await beside.enter_async_context(
                        over_grpc.serving(grpc_address, access, receiver)
                    )
                yield {
                    "settings": settings,
                    "graph": services.graph,
                    "memory": opened,
                    "access": access,
                    "receiver": receiver,
                    "readiness": probes.Readiness(services.graph, services.lend),
                }

    app = FastAPI(
        title="lineage-pipeline",
        version=version("lineage-pipeline"),
        lifespan=lifespan,
        # These two would load their scripts from elsewhere.
        docs_url=None,
        redoc_url=None,
        exception_handlers=HANDLERS,
    )
    if listener:
        app.add_middleware(bridge.Fork, listener)
    app.add_middleware(Guard)
    app.include_router(router)
    app.include_router(page_routes.router)
    app.include_router(memory.router)
    app.include_router(otlp.router)
    app.include_router(probes.router)
    app.mount("/", StaticFiles(packages=[("pipeline.serve", "page")], html=True))
    return app


def serve(
    settings: Settings,
    host: str,
    port: int,
    bridge_tenant: str | None = None,
    bridge_port: int = bridge.PORT,
    grpc_port: int | None = None,
) -> None:
    """Until SIGTERM or SIGINT. A service that is away makes requests fail, and not the start."""
    _check(settings, needs_memory=bridge_tenant is not None)
    sockets, listener = [listening.listen(host, port, "--host or --port")], None
    if bridge_tenant is not None:
        sockets.append(listening.listen(bridge.HOST, bridge_port, "--bridge-port"))
        listener = bridge.Listener(tenant_name(bridge_tenant), sockets[1].getsockname()[1])
    grpc_address = over_grpc.address_for(host, 0 if grpc_port is None and not port else grpc_port)
    app = create_app(settings, listener, grpc_address)
    metrics.serve(settings.metrics_host, settings.metrics_port, metrics.REGISTRY)
    log.info("serving", url=f"{listening.url_of(host, sockets[0])}/", grpc=grpc_address)
    if listener:
        log.warning(
            "the bridge lets every process on this machine write and read memory",
            tenant=listener.tenant,
            bridge=f"http://{bridge.HOST}:{listener.port}/memory/",
        )
    tune_for_bulk(busy_threads=True)
    listening.run(app, sockets)


def _check(settings: Settings, needs_memory: bool) -> None:
    _ = settings.results
    try:
        with connect(settings) as postgres, Graph(settings) as graph:
            migrations.applied_versions(postgres)
            migrations.require_bookkeeping(postgres, settings)
            tokens.find_active(postgres, settings.name, "")
            if needs_memory and not catalog.has(postgres, FAMILY):
                raise CannotRun(NOT_SET_UP)
            graph.read("RETURN 1")
    except TryLater as error:
        log.warning("requests will fail for now", why=str(error))
