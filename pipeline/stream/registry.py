"""Avro schemas by id: from a Confluent or Apicurio registry, or from a folder."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

import httpx
import orjson

from pipeline import tls
from pipeline.changes.avro_records import SchemaId, SchemaSource
from pipeline.changes.envelope import Decoder
from pipeline.changes.mapping import ColumnMapping
from pipeline.errors import BadRecord, CannotRun, TryLater
from pipeline.settings import Settings
from pipeline.stream.http import bearer, tls_context
from pipeline.urls import with_login_encoded

_PREFIX = "LINEAGE_SCHEMA_REGISTRY"
_SETTING = f"{_PREFIX}_URL"
_SECONDS = 3  # the consumer loop waits for the answer


def decoder_for(settings: Settings, mapping: ColumnMapping) -> Decoder:
    return Decoder(mapping, schema_source(settings), external=settings.external)


def schema_source(settings: Settings) -> SchemaSource | None:
    if settings.schema_registry_url is None:
        return None
    place = settings.require("schema_registry_url")
    if re.match(r"(?i)https?://", place):
        return Registry(settings).schemas
    path = url2pathname(urlsplit(place).path) if place.startswith("file:") else place
    return _Folder(Path(path).expanduser()).schemas


class _Folder:
    """Holds ID.avsc for each schema."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise CannotRun(f"{_SETTING} must be an http(s):// address, or a folder that exists.")
        self._path = path

    def schemas(self, wanted: SchemaId) -> list[Any]:
        file = self._path / f"{wanted.value}.avsc"
        try:
            return [orjson.loads(file.read_text("utf-8-sig"))]
        except OSError as error:
            if isinstance(error, FileNotFoundError) and self._path.is_dir():
                raise BadRecord(
                    "unknown-schema", f"The schema folder has no {file.name}."
                ) from None
            raise TryLater(f"The schema {file} cannot be read: {error.strerror}.") from None
        except ValueError as error:
            raise CannotRun(f"The schema {file} is not JSON: {error}.") from None


class Registry:
    """An address that ends in /apis/registry/vN is Apicurio's. Any other has Confluent's API."""

    def __init__(self, settings: Settings) -> None:
        self._url = with_login_encoded(settings.require("schema_registry_url").rstrip("/"))
        self._ids = settings.schema_registry_ids
        self._headers = bearer(settings.schema_registry_token, _PREFIX)
        self._tls = tls_context(self._url, settings.schema_registry_ca_file, _PREFIX)

    def schemas(self, wanted: SchemaId) -> list[Any]:
        url = self._url
        if wanted.kind == "globalId":  # Apicurio's imitation of Confluent knows only content ids
            url = re.sub(r"/apis/ccompat/v\d+$", "/apis/registry/v2", url)
        if apicurio := re.search(r"/apis/registry/v(\d+)$", url):
            old = int(apicurio[1]) < 3
            kind = f"{self._ids or ('global' if old else 'content')}Id"
            kind = wanted.kind if wanted.kind.endswith("Id") else kind
            whole = "dereference=true" if old else "references=DEREFERENCE"
            return [self._get(f"{url}/ids/{kind}s/{wanted.value}?{whole}", wanted)]
        path = "guids" if wanted.kind == "guid" else "ids"
        return self._with_references(f"{url}/schemas/{path}/{wanted.value}", wanted, set())

    def _with_references(self, url: str, wanted: SchemaId, seen: set[str]) -> list[Any]:
        answer, schemas = self._get(url, wanted), []
        try:
            for other in answer.get("references") or ():
                subject = quote(other["subject"], safe="")
                where = f"{self._url}/subjects/{subject}/versions/{int(other['version'])}"
                if where not in seen:
                    seen.add(where)
                    schemas += self._with_references(where, wanted, seen)
            return [*schemas, orjson.loads(answer["schema"])]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise BadRecord("not-avro", f"The schema {wanted.value} is not Avro.") from None

    def _get(self, url: str, wanted: SchemaId) -> Any:
        try:
            reply = httpx.get(url, headers=self._headers, timeout=_SECONDS, verify=self._tls)
        except httpx.InvalidURL:
            raise CannotRun(f"{_SETTING} must look like https://user:password@host:8081.") from None
        except httpx.HTTPError as error:
            refused = tls.refusal(error, "the schema registry", _SETTING, f"{_PREFIX}_CA_FILE")
            raise refused or TryLater(
                f"The schema registry does not answer: {error}. Check that it runs, and {_SETTING}."
            ) from None
        code = reply.status_code
        if reply.is_server_error or code in (408, 429):
            raise TryLater(f"The schema registry answered {code}.")
        if code in (401, 403):
            raise CannotRun(
                f"The schema registry refused us ({code}). Put the login into {_SETTING}, "
                "or set LINEAGE_SCHEMA_REGISTRY_TOKEN."
            )
        try:
            answer = reply.json()
        except ValueError:
            answer = None
        if reply.is_success and answer is not None:
            return answer
        # A wrong address gives 404 too, but does not speak of a schema.
        if code == 404 and answer and re.search(r"(?i)4040\d|artifact|content|schema ", reply.text):
            raise BadRecord("unknown-schema", f"The registry has no schema {wanted.value}.")
        raise CannotRun(
            f"{_SETTING} answered {code}, and not as a schema registry does. "
            "Apicurio's address ends in /apis/registry/v2 or v3."
        )
