"""A subscriber on loopback, which checks signatures with Standard Webhooks' own library."""

import base64
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from standardwebhooks import Webhook

from tests.support.mocks import on_loopback

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


class Receiver:
    def __init__(self, url=""):
        self.got = []  # each attempt: its id, its message, and the status that it was given
        self.status, self.url = 200, url
        self.open = threading.Event()  # while it is clear, no request is answered
        self.open.set()

    def accepted(self, type_=""):
        """Each message once, in order."""
        found = {id_: one for id_, one, status in self.got if status == 200}
        return [one for one in found.values() if one["type"].startswith(type_)]

    def told(self):
        return [(one["type"], one["data"]["outcome_id"]) for one in self.accepted()]

    def setting(self, name, tenants='"*"', more=""):
        return f"""
            [[webhooks]]
            name = "{name}"
            url = "{self.url}/hook?key=swordfish"
            secret = "{SECRET}"
            tenants = {tenants}
            {more}"""


@contextmanager
def receiving():
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            message = Webhook(SECRET).verify(body, dict(self.headers))
            status = receiver.status
            receiver.got.append((self.headers["webhook-id"], message | {"at": time.time()}, status))
            receiver.open.wait(120)
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with on_loopback(Handler) as receiver.url:
        try:
            yield receiver
        finally:
            receiver.open.set()
