"""Avro schemas by id: from a Confluent or Apicurio registry, or from a folder."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit
from urllib.request import url2pathname

import httpx
import orjson

from pipeline.changes.avro_records import SchemaId, SchemaSource, stands_alone
from pipeline.changes.envelope import Decoder
from pipeline.changes.mapping import ColumnMapping
from pipeline.errors import BadRecord, CannotRun, TryLater
from pipeline.settings import Settings, tls
from pipeline.settings.urls import with_login_encoded
from pipeline.stream.http import bearer, tls_context

_PREFIX = "LINEAGE_SCHEMA_REGISTRY"
_SETTING = f"{_PREFIX}_URL"
_SECONDS = 3  # the consumer loop waits for the answer
_DELETED = "?deleted=true"  # old records still need a version that was deleted softly


def decoder_for(settings: Settings, mapping: ColumnMapping) -> Decoder:
    return Decoder(mapping, schema_source(settings), ours=settings.log.ours)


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


class _Absent(Exception):
    """The registry answered 404, in these words."""

    def __init__(self, said: object) -> None:
        self.said = said


class Registry:
    """An address that ends in /apis/registry/vN is Apicurio's. Any other has Confluent's API."""

    def __init__(self, settings: Settings) -> None:
        self._url = with_login_encoded(settings.require("schema_registry_url").rstrip("/"))
        self._ids = settings.schema_registry_ids
        self._headers = bearer(settings.schema_registry_token, _PREFIX)
        self._has_login = bool(self._headers) or "@" in self._url
        self._tls = tls_context(self._url, settings.schema_registry_ca_file, _PREFIX)

    def schemas(self, wanted: SchemaId) -> list[Any]:
        url = self._url
        if wanted.kind == "globalId":  # Apicurio's imitation of Confluent knows only content ids
            url = re.sub(r"/apis/ccompat/v\d+$", "/apis/registry/v2", url)
        try:
            if apicurio := re.search(r"/apis/registry/v(\d+)$", url):
                return self._from_apicurio(url, wanted, old=int(apicurio[1]) < 3)
            return self._from_confluent(wanted)
        except _Absent:
            raise BadRecord(
                "unknown-schema", f"The registry has no schema {wanted.value}."
            ) from None
        except (AttributeError, KeyError, TypeError, ValueError):
            raise BadRecord("not-avro", f"The schema {wanted.value} is not Avro.") from None

    def _from_apicurio(self, url: str, wanted: SchemaId, *, old: bool) -> list[Any]:
        kind = f"{self._ids or ('global' if old else 'content')}Id"
        kind = wanted.kind if wanted.kind.endswith("Id") else kind
        place = f"{url}/ids/{kind}s/{wanted.value}"
        if kind == "globalId":
            return [self._get(f"{place}?{'dereference=true' if old else 'references=DEREFERENCE'}")]

        # By its content id, a schema comes only as it was stored.
        schemas, seen = [self._get(place)], set()

        def referred_to(parent: str) -> Iterator[Any]:
            for other in self._get_needed(f"{parent}/references", wanted):
                names = other.get("groupId") or "default", other["artifactId"], other["version"]
                where = "{}/groups/{}/artifacts/{}/versions/{}".format(url, *map(_quoted, names))
                if where not in seen:
                    seen.add(where)
                    yield from referred_to(where)
                    yield self._get_needed(where if old else f"{where}/content", wanted)

        return schemas if stands_alone(schemas[0]) else [*referred_to(place), *schemas]

    def _from_confluent(self, wanted: SchemaId) -> list[Any]:
        seen = set()

        def with_references(answer: Any, context: str) -> Iterator[Any]:
            for other in answer.get("references") or ():
                subject = other["subject"]
                subject = subject if _context(subject) else context + subject
                if (where := self._version(subject, other["version"])) not in seen:
                    seen.add(where)
                    found = self._get_needed(where, wanted)
                    yield from with_references(found, _context(found.get("subject") or subject))
            yield orjson.loads(answer["schema"])

        answer = self._by_id(wanted)
        return list(with_references(answer, _context(answer.get("subject") or "")))

    def _by_id(self, wanted: SchemaId) -> Any:
        if wanted.kind == "guid":
            return self._get(f"{self._url}/schemas/guids/{wanted.value}")
        query = wanted.subject and f"?subject={_quoted(wanted.subject)}"
        try:
            return self._get(f"{self._url}/schemas/ids/{wanted.value}{query}")
        except _Absent as absent:
            # The others name the id, and refuse a login with 403.
            if absent.said == "Schema not found" and self._has_login:
                return self._hidden_by_karapace(wanted)
            raise

    def _hidden_by_karapace(self, wanted: SchemaId) -> Any:
        """It has one answer for a schema that it lacks and for one that the login may not read.

        A right to a subject ends, by id, with a version's soft deletion, but not by version.
        """
        may_read = False
        if subject := _quoted(wanted.subject):
            with suppress(_Absent):
                may_read = bool(self._get(f"{self._url}/subjects/{subject}/versions{_DELETED}"))
        with suppress(_Absent):
            for use in self._get(f"{self._url}/schemas/ids/{wanted.value}/versions{_DELETED}"):
                return self._get_needed(self._version(use["subject"], use["version"]), wanted)
        if may_read:  # so nothing that was registered for this topic is hidden
            raise _Absent(None)
        raise TryLater(
            f"The schema registry shows us neither the schema {wanted.value} nor the subject "
            f"{wanted.subject}. Give our login the right to read that subject."
        )

    def _version(self, subject: str, version: Any) -> str:
        return f"{self._url}/subjects/{_quoted(subject)}/versions/{int(version)}{_DELETED}"

    def _get_needed(self, url: str, wanted: SchemaId) -> Any:
        """The record's own schema is there, so it is not the record's fault if this is not."""
        try:
            return self._get(url)
        except _Absent:
            raise TryLater(
                f"The schema {wanted.value} needs {unquote(urlsplit(url).path)}, which the schema "
                "registry does not show. Restore it, or give our login the right to read it."
            ) from None

    def _get(self, url: str) -> Any:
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
            raise _Absent(answer.get("message") if isinstance(answer, dict) else None)
        raise CannotRun(
            f"{_SETTING} answered {code}, and not as a schema registry does. "
            "Apicurio's address ends in /apis/registry/v2 or v3."
        )


def _quoted(name: str) -> str:
    return quote(name, safe="")


def _context(subject: str) -> str:
    """What a subject outside Confluent's default context begins with, as in `:.staging:`."""
    found = re.match(r":\.[^:]*:", subject)
    return found[0] if found else ""
