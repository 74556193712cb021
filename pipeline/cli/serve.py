from typing import Annotated

import typer

from pipeline.cli import options


def serve(
    host: Annotated[
        str, typer.Option(callback=options.text, help="Off loopback, put TLS in front of it.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8642,
    grpc_port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="For spans over gRPC. By default 4317, if it is free."),
    ] = None,
    metrics_port: options.MetricsPort = None,
    bridge_tenant: Annotated[
        str | None,
        typer.Option(
            callback=options.text,
            help="Also serve this tenant's memory on loopback, to clients without a token.",
        ),
    ] = None,
    bridge_port: Annotated[int, typer.Option(min=0, max=65535, help="The bridge's port.")] = 7575,
) -> None:
    """Serve the HTTP API and the page, and if asked the memory bridge."""
    from pipeline.serve.app import serve

    with options.service(metrics_port=metrics_port) as settings:
        serve(settings, host, port, bridge_tenant, bridge_port, grpc_port)
