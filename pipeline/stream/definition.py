"""Fills in the connector definition of `connectors/`."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from string import Template
from urllib.parse import unquote, urlsplit

from pipeline.errors import CannotRun
from pipeline.limits import ID_CHARACTERS, RECORD_BYTES, TEXT_CHARACTERS
from pipeline.settings import Settings
from pipeline.shipped import shipped
from pipeline.stream.options import with_options
from pipeline.urls import with_login_encoded

CERTIFICATES = ("sslrootcert", "sslcert", "sslkey", "sslpassword")


@dataclass(frozen=True)
class Captured:
    """A table for the connector, with the columns that it sends."""

    schema: str
    table: str
    whole: list[str]
    ids: list[str]
    texts: list[str]
    tenant: str | None = "tenant_id"  # the column that routes its rows


def definition(
    settings: Settings, login: dict[str, str], tables: list[Captured], partitions: int
) -> dict[str, str]:
    """`login` has host, port, user, password, database and sslmode, and any of CERTIFICATES.

    A value that is over its limit is cut just past it. It still becomes a dead letter, but its
    record fits into Kafka, so it cannot stop the connector. Java counts an emoji as two.
    """
    ids = [(t.schema, t.table, column) for t in tables for column in t.ids]
    texts = [(t.schema, t.table, column) for t in tables for column in t.texts]
    whole = [(t.schema, t.table, column) for t in tables for column in t.whole]
    values = login | {
        "name": settings.name,
        "slot": settings.slot,
        "partitions": partitions,
        "tables": _patterns((t.schema, t.table) for t in tables),
        "columns": _patterns(whole + ids + texts),
        "id_columns": _patterns(ids),
        "text_columns": _patterns(texts),
        "id_cut": 2 * ID_CHARACTERS + 2,
        "text_cut": 2 * TEXT_CHARACTERS + 2,
        "record_bytes": RECORD_BYTES,
        # A row is routed by whichever of these it has.
        "tenants": ",".join(dict.fromkeys(f"change.{t.tenant}" for t in tables if t.tenant)),
    }
    if settings.encoding == "avro":
        values |= _registry(settings)
    template = json.loads(shipped(f"connectors/postgres-{settings.encoding}.json").read_bytes())
    config = {
        Template(key).substitute(values): Template(value).substitute(values)
        for key, value in template.items()
        if "${registry_" not in value or values["registry_user"]
    }
    config |= {f"database.{key}": login[key] for key in CERTIFICATES if key in login}
    if login.get("sslrootcert") == "system":  # libpq's word, which Java would take for a path
        del config["database.sslrootcert"]
        config["database.sslfactory"] = "org.postgresql.ssl.DefaultJavaSSLFactory"
    return with_options(config, settings)


def _registry(settings: Settings) -> dict[str, str]:
    url = urlsplit(with_login_encoded(settings.require("schema_registry_url").rstrip("/")))
    if not re.search(r"/apis/registry/v\d+$", url.path):
        raise CannotRun(
            "LINEAGE_ENCODING=avro uses Apicurio's converter, so LINEAGE_SCHEMA_REGISTRY_URL must "
            "end in /apis/registry/v2 or v3. With another converter, use LINEAGE_TOPICS."
        )
    return {
        "registry": url._replace(netloc=url.netloc.rpartition("@")[2]).geturl(),
        "registry_user": unquote(url.username or ""),
        "registry_password": unquote(url.password or ""),
    }


def _patterns(names: Iterable[tuple[str, ...]]) -> str:
    """Debezium's lists hold regular expressions, separated by commas."""
    return ",".join(re.escape(".".join(name)).replace(",", r"\x2c") for name in names)
