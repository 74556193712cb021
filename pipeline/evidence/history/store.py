"""The logs in Postgres: reading leaves, and adding to them under each log's lock."""

import hashlib
import os
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import orjson
from psycopg import sql

from pipeline.audit.amendments import Amendment
from pipeline.evidence.history import leaves
from pipeline.evidence.history.checkpoints import Checkpoint, origin_of
from pipeline.evidence.history.judging import is_final, judge, judge_erasure
from pipeline.evidence.history.leaves import SALT_BYTES, UNSEEN, Entry, Head, How, Leaf, Values
from pipeline.evidence.history.tree import Tree
from pipeline.evidence.history.versions import properties_lost
from pipeline.postgres import history, rows
from pipeline.postgres.connection import Connection, scalar
from pipeline.projections import TABLES

_LOGS = "SELECT id, restart, size, peaks FROM lineage.history_logs WHERE tenant_sha256 = %s"
_CREATE = """INSERT INTO lineage.history_logs (tenant_sha256, tenant_id)
    SELECT * FROM unnest(%b::bytea[], %b::text[]) new (hashed, tenant) WHERE NOT EXISTS (
        SELECT FROM lineage.history_logs WHERE tenant_sha256 = hashed)
    ORDER BY 1 ON CONFLICT DO NOTHING"""
_LOCK = """SELECT tenant_sha256, id, size, peaks FROM lineage.history_logs
    WHERE tenant_sha256 = ANY (%b::bytea[]) ORDER BY id FOR UPDATE"""
# Or a size that someone has lowered would stop every tenant's log.
_ENDS = """SELECT id, (SELECT max(position) + 1 FROM lineage.history_leaves WHERE log = id)
    FROM unnest(%s::int[]) id"""
# The sum keeps Postgres from going through a whole log by its primary key.
_HEADS = """SELECT row_key, NULL::bigint, lsn, erased_at, NULL, NULL::bytea
    FROM lineage.history_tombstones WHERE row_key = ANY (%(keys)b::bytea[])
    UNION ALL (SELECT DISTINCT ON (row_key) row_key, position, lsn, NULL, entry, erasable
        FROM lineage.history_leaves
        WHERE row_key = ANY (%(keys)b::bytea[]) AND log + 0 = ANY (%(logs)s::int[])
        ORDER BY row_key, position DESC)"""
_COPY_LEAVES = """COPY lineage.history_leaves
    (position, log, hash, row_key, salt, erasable, lsn, entry) FROM STDIN (FORMAT binary)"""
# The entry is UTF-8 already, which is all that a text is on the wire.
_LEAF_TYPES = "int8", "int4", "bytea", "bytea", "bytea", "bytea", "int8", "bytea"
_COPY_AMENDMENTS = """COPY lineage.history_amendments (position, log, about, flow, dated, body)
    FROM STDIN"""
_GROWN = """UPDATE lineage.history_logs l
    SET size = new.size, peaks = new.peaks, tenant_id = coalesce(new.tenant, tenant_id)
    FROM unnest(%s::int[], %s::bigint[], %b::bytea[], %b::text[]) new (id, size, peaks, tenant)
    WHERE l.id = new.id"""


@dataclass(frozen=True)
class Stored:
    """A tenant's log, which is empty until it has a row."""

    id: int | None
    tree: Tree
    origin: str

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.origin, self.tree.size, self.tree.root)

    def leaves(self, postgres: Connection) -> Generator[Leaf, None, None]:
        query = sql.SQL(
            "SELECT position, hash, salt, entry, erasable, row_key FROM lineage.history_leaves "
            "WHERE log = {} ORDER BY position"
        )
        for one in rows.stream(postgres, query.format(self.id)):
            yield Leaf(*one)


def find(postgres: Connection, state: history.State, tenant: str) -> Stored:
    found = postgres.execute(_LOGS, (history.tenant_key(tenant),)).fetchone()
    id_, restart, size, peaks = found or (None, None, 0, b"")
    return Stored(id_, Tree.stored(size, peaks), origin_of(state.id, tenant, restart))


def now(postgres: Connection) -> tuple[int, str]:
    """The end of the WAL and the time. What was committed before has less of both."""
    query = "SELECT pg_current_wal_insert_lsn() - '0/0', clock_timestamp()"
    lsn, time = postgres.execute(query).fetchall()[0]
    return int(lsn), leaves.text_of(time.astimezone(UTC))


def heads_of(
    postgres: Connection, logs: Iterable[int | None], keys: Collection[bytes]
) -> dict[bytes, Head]:
    found: dict[bytes, Head] = {}
    stored = postgres.execute(
        _HEADS, {"keys": [*keys], "logs": [*logs]}, binary=True, prepare=False
    )
    for key, position, lsn, erased_at, text, erasable in stored:
        if erased_at:
            found.setdefault(
                key, Head(None, lsn, {"at": leaves.text_of(erased_at.astimezone(UTC))})
            )
        elif entry := version_in(text):
            found[key] = Head(position, lsn or 0, entry, erasable)
    return found


def versions_of(postgres: Connection, keys: Collection[bytes]) -> list[Entry]:
    query = "SELECT entry FROM lineage.history_leaves WHERE row_key = ANY (%b::bytea[])"
    stored = postgres.execute(query, ([*keys],), prepare=False)
    return [entry for (text,) in stored if (entry := version_in(text))]


def version_in(text: str | None) -> Entry | None:
    """None for a note, and for what someone has damaged."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        entry: Entry = orjson.loads(text or "")
        texts = (entry["at"], *(v for n, v in entry["row"].items() if "." not in n))
        if leaves.row_key_in(entry) and all(type(one) is str for one in texts):
            return entry
    return None


@dataclass
class Log:
    """A tenant's log while it is locked."""

    id: int
    tenant: str
    tree: Tree
    leaves: list[tuple[Any, ...]] = field(default_factory=list)
    amendments: list[tuple[Any, ...]] = field(default_factory=list)

    def version(
        self,
        key: bytes,
        head: Head | None,
        table: str,
        values: Values,
        when: tuple[int, str],
        how: How = None,
        *,
        digest: str | None = None,
        deleted: bool = False,
    ) -> Head:
        """Returns the row's new head. `digest` is that of its payload, or UNSEEN."""
        entry: Entry = {"table": table, "at": when[1], "row": values}
        previous = head.entry if head and head.position is not None else None
        # One salt serves all versions of a payload, so that they can be compared.
        erasable = head.erasable if head else None
        if head and previous:
            entry["previous"] = head.position
            # One that the mapping has lost stays, or dropping it would be a way to change it.
            if head.values and is_final(table, head.values):
                entry["row"] = values | properties_lost(head.values, values)
            if (was := previous["row"].get("created_at")) not in (None, values.get("created_at")):
                entry["was_dated"] = was
        if how:
            entry["how"] = how
        if deleted:
            entry["deleted"] = True
        elif digest == UNSEEN:
            entry["payload"] = UNSEEN
        elif digest:
            erasable = erasable or os.urandom(SALT_BYTES)
            entry["payload"] = leaves.payload_hash(erasable, digest)
        position = self._append(entry, key, erasable, when[0])
        if (previous or how or deleted) and (amendment := judge(previous, entry)):
            self._amend(position, amendment, table, (previous or entry)["row"], values)
        return Head(position, when[0], entry, erasable)

    def note(self, kind: str, words: dict[str, Any] | None = None, **facts: Any) -> int:
        """A note is never erased, but its `words` can be: they are what a person typed."""
        entry = {"note": kind, "at": leaves.text_of(datetime.now(UTC))} | facts
        erasable = None
        if words:
            erasable = os.urandom(SALT_BYTES) + orjson.dumps(words)
            entry["words"] = hashlib.sha256(erasable).hexdigest()
        position = self._append(entry, None, erasable, None)
        if kind == "erasure" and (found := judge_erasure(entry)):  # it may be of any period
            self.amendments.append((position, self.id, [], None, None, found.model_dump_json()))
        return position

    def _append(
        self, entry: Entry, key: bytes | None, erasable: bytes | None, lsn: int | None
    ) -> int:
        position, salt, text = self.tree.size, os.urandom(SALT_BYTES), orjson.dumps(entry)
        self.tree.add(hash_ := leaves.hash_of(salt, entry, text))
        self.leaves.append((position, self.id, hash_, key, salt, erasable, lsn, text))
        return position

    def _amend(
        self, position: int, amendment: Amendment, table: str, old: Values, new: Values
    ) -> None:
        places = [TABLES[table].place(row) for row in (old, new)]
        about = history.about((p.flow for p in places), (o for p in places for o in p.outcomes))
        dated = None
        with suppress(ValueError):
            dated = datetime.fromisoformat(old.get("created_at", ""))
        flow = (amendment.correlation_id or "").replace("\0", "") or None
        self.amendments.append((position, self.id, about, flow, dated, amendment.model_dump_json()))


@contextmanager
def locked(postgres: Connection, tenants: Collection[str]) -> Iterator[dict[str, Log]]:
    """In the caller's transaction, if there is one. Writers of rows never take these locks."""
    named = {history.tenant_key(tenant): tenant for tenant in tenants}
    with postgres.transaction():
        postgres.execute(_CREATE, ([*named], [*named.values()]))
        found = postgres.execute(_LOCK, ([*named],)).fetchall()
        ends: dict[int, int | None] = dict(
            postgres.execute(_ENDS, ([id_ for _, id_, *_ in found],)).fetchall()
        )
        logs = {
            named[hashed]: Log(id_, named[hashed], Tree.stored(max(size, ends[id_] or 0), peaks))
            for hashed, id_, size, peaks in found
        }
        yield logs
        if grown := [log for log in logs.values() if log.leaves]:
            _save(postgres, grown)


def _save(postgres: Connection, logs: list[Log]) -> None:
    with postgres.cursor().copy(_COPY_LEAVES) as copy:
        copy.set_types(_LEAF_TYPES)
        for log in logs:
            for leaf in log.leaves:
                copy.write_row(leaf)
    if amendments := [one for log in logs for one in log.amendments]:
        with postgres.cursor().copy(_COPY_AMENDMENTS) as copy:
            for one in amendments:
                copy.write_row(one)
    # Only a version brings back the name of a tenant that was erased.
    sizes = (
        (one.id, one.tree.size, b"".join(one.tree.peaks), one.tenant if _has_rows(one) else None)
        for one in logs
    )
    postgres.execute(_GROWN, [*map(list, zip(*sizes, strict=True))])


def _has_rows(log: Log) -> bool:
    return any(key for _, _, _, key, *_ in log.leaves)


def note(
    postgres: Connection, tenant: str, kind: str, words: dict[str, Any] | None = None, **facts: Any
) -> int:
    """Of something that a person did."""
    with locked(postgres, [tenant]) as logs:
        by = scalar(postgres, "SELECT current_user")
        return logs[tenant].note(kind, words, by=by, **facts)


def tenants(postgres: Connection) -> list[str]:
    query = "SELECT tenant_id FROM lineage.history_logs WHERE tenant_id IS NOT NULL"
    return [tenant for (tenant,) in postgres.execute(query)]
