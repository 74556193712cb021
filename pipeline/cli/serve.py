from typing import Annotated

import typer

from pipeline.cli import options


def serve(
    host: Annotated[
        str, typer.Option(callback=options.text, help="Off loopback, put TLS in front of it.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8642,
    metrics_port: options.MetricsPort = None,
) -> None:
    """Serve the HTTP API and the page."""
    from pipeline.serve.app import serve

    with options.service(metrics_port=metrics_port) as settings:
        serve(settings, host, port)
