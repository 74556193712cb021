import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer


@contextmanager
def on_loopback(handler):
    """Yields the address of a server with this handler."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
