"""The real services, with one detail of their answers changed."""

from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

import httpx

from pipeline.local.jars import DEBEZIUM
from tests.support.mocks import on_loopback
from tests.support.proxy import Proxy

_BACKEND_KEY = b"K\x00\x00\x00\x0c"


class OtherPids(Proxy):
    """Before Postgres, as Neon's proxy is: it passes on all but the backend's process id."""

    def _replies(self, client, server, muted, replied):
        with suppress(OSError):
            while data := server.recv(65536):
                before, key, after = data.partition(_BACKEND_KEY)
                client.sendall(before + key + b"\x7f" + after[1:] if key else data)
                if key:
                    break
        super()._replies(client, server, muted, replied)


@contextmanager
def connect_with_debezium(version, url):
    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            json = {"Content-Type": "application/json"}
            reply = httpx.request(
                self.command, url + self.path, content=body, headers=json, timeout=60
            )
            self.send_response(reply.status_code)
            self.end_headers()
            self.wfile.write(reply.content.replace(DEBEZIUM.encode(), version.encode()))

        do_GET = do_PUT = do_POST = forward

        def log_message(self, *_):
            pass

    with on_loopback(Handler) as address:
        yield address
