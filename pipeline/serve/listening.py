"""Sockets, and the server that answers on them."""

import os
import socket

import uvicorn
from starlette.types import ASGIApp

from pipeline.errors import CannotRun


def listen(host: str, port: int, flags: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise CannotRun(f"Cannot listen on {host}:{port}: {why}. Try {flags}.") from None
    # Connections inherit this. Without it, each reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(host: str, listener: socket.socket) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def run(app: ASGIApp, sockets: list[socket.socket], patience: int = 10) -> None:
    """Until SIGTERM or SIGINT, and then for up to `patience` seconds while requests end."""
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="error",
        server_header=False,
        timeout_graceful_shutdown=patience,
    )
    uvicorn.Server(config).run(sockets)
