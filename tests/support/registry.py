"""Stands in for a schema registry: the routes of Apicurio, Confluent and Karapace that we use."""

import base64
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

GLOBAL_IDS_FROM = 100  # so that a global id is never mistaken for a content id unnoticed


class Registry:
    def __init__(self, schemas=None, login=None, global_ids_from=GLOBAL_IDS_FROM):
        self.schemas = {int(number): schema for number, schema in (schemas or {}).items()}
        self.references = {}  # by id: the ids of the schemas that it refers to
        self.deleted = set()  # ids whose version is deleted softly
        # Another of Confluent's contexts. It has the subject that any record's topic leads to.
        self.staging = {}
        self.readable = None  # as in Karapace: the subjects that the login may read, and their ids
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
        self.apicurio3 = f"{self.url}/apis/registry/v3"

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

    def _get(self, address):
        self.asked.append(address)
        path, query = unquote(urlsplit(address).path), parse_qs(urlsplit(address).query)
        query = {name: values[0] for name, values in query.items()}
        apicurio = r"/apis/registry/v(\d)"
        routes = {
            r"/schemas/ids/(\d+)": self._by_id,
            r"/schemas/ids/(\d+)/versions": self._uses,
            r"/subjects/(:\.staging:)?s/versions/(\d+)": self._by_version,
            r"/subjects/([^/]+)/versions": self._versions,
            rf"{apicurio}/ids/(global|content)Ids/(\d+)(/references)?": self._by_apicurios_id,
            rf"{apicurio}/groups/default/artifacts/s/versions/(\d+)(/\w+)?": self._by_artifact,
        }
        for route, answer in routes.items():
            if found := re.fullmatch(route, path):
                try:
                    return 200, answer(query, *found.groups())
                except KeyError as absent:
                    named = "" if self.readable is not None else f"{absent} "
                    return 404, {"error_code": 40403, "message": f"Schema {named}not found"}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _by_id(self, query, number):
        if self.readable is not None and int(number) in self.deleted:
            raise KeyError(number)
        staged = bool(self.staging) and "subject" in query
        return self._confluents(int(number), ":.staging:" * staged)

    def _by_version(self, query, context, number):
        if int(number) in self.deleted and query.get("deleted") != "true":
            raise KeyError(number)
        return self._confluents(int(number), context or "")

    def _uses(self, _, number):
        shown = any(int(number) in ids for ids in self.readable.values())
        return [{"subject": "s", "version": int(number)}] * shown

    def _versions(self, _, subject):
        return list(range(1, len((self.readable or {})[subject]) + 1))

    def _confluents(self, number, context):
        if self.readable is not None and not any(number in ids for ids in self.readable.values()):
            raise KeyError(number)
        return {
            "subject": f"{context}s",
            "schema": json.dumps((self.staging if context else self.schemas)[number]),
            "references": [{"subject": "s", "version": n} for n in self.references.get(number, [])],
        }

    def _by_apicurios_id(self, query, version, kind, number, references):
        number = int(number) - (self._offset if kind == "global" else 0)
        whole = query.get("dereference" if version == "2" else "references")
        if references:
            return self._apicurios_references(number)
        return self._whole(number) if whole and kind == "global" else self.schemas[number]

    def _by_artifact(self, _, version, number, part):
        if part == "/references":
            return self._apicurios_references(int(number))
        schema = self.schemas[int(number)]
        return schema if part == (None if version == "2" else "/content") else {"version": number}

    def _apicurios_references(self, number):
        """Those in the default group name none."""
        return [{"artifactId": "s", "version": str(n)} for n in self.references.get(number, [])]

    def _whole(self, number):
        text = json.dumps(self.schemas[number])
        for other in map(self._whole, self.references.get(number, [])):
            name = f'"{other["namespace"]}.{other["name"]}"'
            text = re.sub(f'(?<!name": ){name}', lambda _, o=other: json.dumps(o), text, count=1)
        return json.loads(text)

    def _register(self, body):
        sent = json.loads(body)
        schema = json.loads(sent["content"]) if "content" in sent else sent
        references = [int(other["version"]) for other in sent.get("references") or ()]
        with self._lock:
            known = [
                number
                for number, other in self.schemas.items()
                if (other, self.references.get(number, [])) == (schema, references)
            ]
            number = known[0] if known else len(self.schemas) + 1
            self.schemas[number], self.references[number] = schema, references
        ids = {"globalId": number + self._offset, "contentId": number, "version": str(number)}
        return 200, ids | {"id": "s", "type": "AVRO", "state": "ENABLED"}
