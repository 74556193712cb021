"""Fills in the connector definition of `connectors/`."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from string import Template
from urllib.parse import unquote, urlsplit

from pipeline.errors import CannotRun
from pipeline.limits import RECORD_BYTES
from pipeline.settings import Settings
from pipeline.settings.shipped import shipped
from pipeline.settings.urls import with_login_encoded
from pipeline.stream.connector_options import with_options

CERTIFICATES = ("sslrootcert", "sslcert", "sslkey", "sslpassword")
REQUEST_SIZE = "producer.override.max.request.size"
# The template's, each with a value that Connect can be asked about.
OVERRIDES = {
    "producer.override.enable.idempotence": "true",
    REQUEST_SIZE: "1",
    "producer.override.batch.size": "1",
}
_BATCH_BYTES = 262_144
# An index entry has up to 2,704 bytes, lz4 packs 255 into one, and JSON can spend six on each.
_KEY_BYTES = 2_704 * 255 * 6


@dataclass(frozen=True)
class Captured:
    """A table for the connector, with the columns that it sends."""

    schema: str
    table: str
    columns: Mapping[str, int | None]  # each with the length at which it is cut, if it is
    tenant: str | None = "tenant_id"  # the column that routes its rows


@dataclass(frozen=True)
class Room:
    """What Kafka and Connect allow the connector's producer."""

    record_bytes: int = RECORD_BYTES
    overrides: Collection[str] = tuple(OVERRIDES)

    @property
    def has_keys(self) -> bool:
        """Debezium cannot cut the primary key in a record's key, so a small record goes without."""
        return self.record_bytes >= _KEY_BYTES * 3 // 2

    @property
    def value_bytes(self) -> int:
        return self.record_bytes - _KEY_BYTES * self.has_keys


def definition(
    settings: Settings,
    login: dict[str, str],
    tables: list[Captured],
    partitions: int,
    room: Room = Room(),
) -> dict[str, str]:
    """`login` has host, port, user, password, database and sslmode, and any of CERTIFICATES.

    Debezium parses unmapped columns too, and fails on bytes and money in unusual formats.
    """
    cuts = {(t.schema, t.table, name): cut for t in tables for name, cut in t.columns.items()}
    values = login | {
        "name": settings.name,
        "slot": settings.slot,
        "partitions": partitions,
        "tables": _patterns((t.schema, t.table) for t in tables),
        "columns": _patterns(cuts),
        "record_bytes": room.record_bytes,
        "batch_bytes": min(_BATCH_BYTES, room.record_bytes // 2),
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
    if room.has_keys:
        config = {key: v for key, v in config.items() if not key.startswith("transforms.key.")}
        config["transforms"] = config["transforms"].replace(",key,", ",")
    for key in set(OVERRIDES).difference(room.overrides):
        del config[key]
    for length in sorted(set(filter(None, cuts.values()))):
        alike = (column for column, cut in cuts.items() if cut == length)
        config[f"column.truncate.to.{length}.chars"] = _patterns(alike)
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
