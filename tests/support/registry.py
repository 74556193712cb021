"""Stands in for a schema registry: the few routes of Apicurio's and Confluent's that are used."""

import base64
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

GLOBAL_IDS_FROM = 100  # so that a global id is never mistaken for a content id unnoticed


class Registry:
    def __init__(self, schemas=None, login=None, global_ids_from=GLOBAL_IDS_FROM):
        self.schemas = {int(number): schema for number, schema in (schemas or {}).items()}
        self.references = {}  # by id: the ids of the schemas that it refers to
        self.failure = None  # a status to answer everything with
        self.asked = []
        self._login, self._offset, self._lock = login, global_ids_from, threading.Lock()
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.reply(*registry._guard(self) or registry._get(self.path))

            def do_POST(self):
                self.reply(*registry._guard(self) or registry._register(self.body()))

            def body(self):
                if "Content-Length" in self.headers:
                    return self.rfile.read(int(self.headers["Content-Length"]))
                chunks = []
                while size := int(self.rfile.readline(), 16):
                    chunks.append(self.rfile.read(size + 2)[:-2])
                return b"".join(chunks)

            def reply(self, status, answer):
                data = json.dumps(answer).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://{f'{login}@' if login else ''}127.0.0.1:{self._server.server_port}"
        self.apicurio = f"{self.url}/apis/registry/v2"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _guard(self, request):
        if self.failure:
            return self.failure, {}
        login = (self._login or "").encode()
        fine = f"Basic {base64.b64encode(login).decode()}", f"Bearer {self._login}"
        if self._login and request.headers.get("Authorization") not in fine:
            return 401, {}
        return None

    def _get(self, path):
        self.asked.append(path)
        route = (
            r"/(schemas/ids|subjects/s/versions|apis/registry/v\d/ids/(global|content)Ids)/(\d+)"
        )
        found = re.match(route, path)
        if not found:
            return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
        number = int(found[3]) - (self._offset if found[2] == "global" else 0)
        if number not in self.schemas:
            return 404, {"error_code": 40403, "message": f"Schema {number} not found"}
        if found[2]:
            return 200, self.schemas[number]
        references = [{"subject": "s", "version": n} for n in self.references.get(number, [])]
        return 200, {"schema": json.dumps(self.schemas[number]), "references": references}

    def _register(self, body):
        schema = json.loads(body)
        schema = json.loads(schema["content"]) if "content" in schema else schema
        with self._lock:
            known = [number for number, other in self.schemas.items() if other == schema]
            number = known[0] if known else len(self.schemas) + 1
            self.schemas[number] = schema
        ids = {"globalId": number + self._offset, "contentId": number, "version": str(number)}
        return 200, ids | {"id": "schema", "type": "AVRO", "state": "ENABLED"}
