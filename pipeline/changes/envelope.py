"""Decodes a Kafka record: Debezium's envelope, a flattened row, or a tombstone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from confluent_kafka import Message

from pipeline.changes import avro_records, json_records
from pipeline.changes.arrays import without_garbled
from pipeline.changes.avro_records import AvroReader, Headers, Part, SchemaSource
from pipeline.changes.cuts import CUTS, cuts_for, may_be_cut
from pipeline.changes.mapping import ColumnMapping, Row, TableMapping
from pipeline.changes.sent import OURS, UNKNOWN, Wire
from pipeline.changes.values import UNAVAILABLE
from pipeline.errors import BadRecord, CannotRun
from pipeline.limits import RECORD_BYTES

OPERATIONS = {"r": "snapshot", "c": "insert", "u": "update", "d": "delete", "t": "truncate"}
_USUAL_SCHEMAS = (None, "public", "lineage")
_WITHOUT_LISTS = ("outcomes", "agent_lineage_links")
_NO_REGISTRY = "LINEAGE_SCHEMA_REGISTRY_URL is not set"
_NO_EVENT = "The record is not a Debezium event with a known op and a source.table."


@dataclass(slots=True)
class Change:
    """What happened to one row, or with `truncate` to a whole table."""

    table: str
    operation: str
    before: Row | None
    after: Row | None
    committed_at: int | None  # microseconds since 1970
    snapshot: int | None  # the same for all rows of one whole-database snapshot
    version: Any = None  # Debezium's
    doubtful: Sequence[str] = ()  # the values in `after` that may stand for NULL
    key_columns: int = 0  # of a delete in external topics: how many its record's key has
    cut: bool = False  # our connector may have cut a text in it
    lsn: int | None = None
    transaction: int | None = None


class Passed(NamedTuple):
    """A record that holds nothing for us."""

    kind: str  # tombstone, heartbeat, transaction, message or unmapped
    table: str | None = None  # the unmapped one


class Decoder:
    """Unless the connector is `ours`, nothing is assumed of its settings."""

    def __init__(
        self, mapping: ColumnMapping, schemas: SchemaSource | None = None, *, ours: bool = True
    ) -> None:
        self._find = lru_cache(256)(mapping.find)
        self._of_topic = lru_cache(256)(mapping.of_topic)
        self._avro = AvroReader(schemas) if schemas else None
        self._ours = ours

    def decode(
        self, value: bytes | None, key: bytes | None = None, headers: Headers = (), topic: str = ""
    ) -> Change | Passed:
        """Raises BadRecord for what is no change event, and passes on the registry's errors."""
        change = self._decode(value, key, headers, topic)
        if not self._ours and key and isinstance(change, Change) and change.operation == "delete":
            with suppress(BadRecord):
                if type(columns := self._parse(key, headers, "key", topic)[0]) is dict:
                    change.key_columns = sum(not name.startswith("__dbz__") for name in columns)
        return change

    def _decode(
        self, value: bytes | None, key: bytes | None, headers: Headers, topic: str
    ) -> Change | Passed:
        event, wire = (None, None) if value is None else self._parse(value, headers, "value", topic)
        if event is None and (value is None or not self._ours):
            return self._tombstone(key, headers, topic)
        if type(event) is not dict:
            raise BadRecord("not-a-change", _NO_EVENT)
        wire = wire or (OURS if self._ours else UNKNOWN)
        if "op" in event and type(event.get("source")) is dict:
            return self._envelope(event, wire, topic, len(value or b""))
        if event.keys() == {"ts_ms"}:
            return Passed("heartbeat")
        if event.get("status") in ("BEGIN", "END") and "event_count" in event:
            return Passed("transaction")
        if self._ours:
            raise BadRecord("not-a-change", _NO_EVENT)
        return self._flattened(event, wire, topic)

    def read(self, record: Message) -> Change | Passed:
        headers = record.headers() or ()
        if self._ours and not headers:  # our own connector's, whose keys say nothing more
            return self._decode(record.value(), None, (), record.topic() or "")
        listed = list(headers.items()) if isinstance(headers, dict) else headers
        return self.decode(record.value(), record.key(), listed, record.topic() or "")

    def _parse(
        self, data: bytes, headers: Headers, part: Part, topic: str
    ) -> tuple[Any, Wire | None]:
        if len(data) > RECORD_BYTES:
            raise BadRecord("too-large", f"The record is over the limit of {RECORD_BYTES:,} bytes.")
        found = avro_records.locate(data, headers, part, topic)
        if found is None:
            return json_records.read(data, cut=self._ours)
        if self._avro:
            return self._avro.read(data, *found)
        if found[0].kind != "framed":
            raise CannotRun(f"The records are Avro, but {_NO_REGISTRY}.")
        raise BadRecord("not-json", f"The record is not JSON. It may be Avro, but {_NO_REGISTRY}.")

    def _envelope(self, event: Row, wire: Wire, topic: str, size: int) -> Change | Passed:
        source, code = event["source"], event["op"]
        if code == "m":
            return Passed("message")
        operation, name = OPERATIONS.get(code) if type(code) is str else None, source.get("table")
        table = self._table(source.get("schema"), name, topic)
        if operation is None or (table is None and type(name) is not str):
            raise BadRecord("not-a-change", _NO_EVENT)
        if table is None:
            return Passed("unmapped", name)

        before, after = event.get("before"), event.get("after")
        if wire.defaults and source.get("snapshot", "") is None:
            wire = wire.keeping_nulls  # that flag has a default too, and came as NULL
        doubtful = table.doubtful(after, wire) if wire.defaults and type(after) is dict else ()
        cuts = cuts_for(table) if table.extras else CUTS
        cut = (
            size > cuts[0]
            and self._ours
            and any(type(row) is dict and may_be_cut(row, cuts) for row in (before, after))
        )
        before = table.read(before, wire) if type(before) is dict else None
        after = _read(table, after, wire) if type(after) is dict and operation != "delete" else None
        if operation != "truncate" and (before if operation == "delete" else after) is None:
            raise BadRecord("not-a-change", f"The {operation} event holds no row.")

        snapshot = None
        if operation == "snapshot" and source.get("snapshot") != "incremental":
            snapshot = _integer(source.get("lsn")) or 1
        committed = _integer(source.get("ts_us")) or _older_time(source)
        version, lsn = source.get("version"), _integer(source.get("lsn"))
        return Change(
            *(table.name, operation, before, after, committed, snapshot, version, doubtful),
            cut=cut,
            lsn=lsn,
            transaction=_integer(source.get("txId")),
        )

    def _table(self, schema: object, name: object, topic: str) -> TableMapping | None:
        if type(name) is not str:
            return self._of_topic(topic)
        schema = schema if type(schema) is str else None
        table = self._find(schema, name)
        unusual = not self._ours and schema not in _USUAL_SCHEMAS
        if table and unusual and table.schema is None and self._of_topic(topic) is not table:
            raise BadRecord(
                "needs-schema",
                f"A shared topic has {table.table} in an unusual schema. Say in lineage.toml "
                "which schema's table is meant.",
            )
        return table

    def _flattened(self, row: Row, wire: Wire, topic: str) -> Change | Passed:
        name = row.get("__table", row.get("__source_table"))
        table = self._table(row.get("__schema", row.get("__source_schema")), name, topic)
        if table is None:
            if type(name) is str or topic.count(".") >= 2:
                return Passed("unmapped", name if type(name) is str else topic)
            raise BadRecord(
                "not-a-change",
                f"The record is a bare row, and no table has topic = {topic!r} in lineage.toml.",
            )
        if "__deleted" not in row and self._of_topic(topic) is not table:
            raise BadRecord(
                "not-a-change",
                "The row has no __deleted and its topic is not its table's, so deletes are lost.",
            )
        ours = _read(table, row, wire)
        if row.get("__deleted") in ("true", True) or row.get("__op") == "d":
            return Change(table.name, "delete", ours, None, None, None)
        operation = {"r": "snapshot", "c": "insert"}.get(str(row.get("__op")), "update")
        lsn = _integer(row.get("__lsn", row.get("__source_lsn")))
        snapshot = lsn if operation == "snapshot" else None
        return Change(
            table.name, operation, None, ours, None, snapshot, None, table.doubtful(row, wire)
        )

    def _tombstone(self, key: bytes | None, headers: Headers, topic: str) -> Change | Passed:
        """Among flattened rows it is the only sign of a delete. Elsewhere it repeats one."""
        table = None if self._ours else self._of_topic(topic)
        if table is None:
            return Passed("tombstone")
        row, wire = (None, None) if key is None else self._parse(key, headers, "key", topic)
        if type(row) is not dict:
            raise BadRecord("not-a-change", "The tombstone's key does not name its columns.")
        return Change(table.name, "delete", table.read(row, wire or UNKNOWN), None, None, None)


def _read(table: TableMapping, row: Row, wire: Wire) -> Row:
    has_lists = table.extras or table.name not in _WITHOUT_LISTS
    return table.read(without_garbled(row) if has_lists else row, wire)


def incomplete(row: Row) -> bool:
    return UNAVAILABLE in row.values() or [UNAVAILABLE] in row.values()


def _older_time(source: Row) -> int | None:
    """Before ts_us there was ts_ms, and before that ts_usec."""
    milliseconds = _integer(source.get("ts_ms"))
    return _integer(milliseconds * 1000 + 999 if milliseconds else source.get("ts_usec"))


def _integer(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**63 else None
