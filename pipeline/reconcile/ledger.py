"""A fingerprint of every element on both sides, kept on disk so that memory stays flat.

Most of them are only ever needed for the digests, and stay in their table's spool. The table
`entries` has those that may differ.
"""

import hashlib
import itertools
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, Self

import orjson

from pipeline.errors import CannotRun
from pipeline.projections.edits import Rejection
from pipeline.projections.kinds import Element
from pipeline.reconcile.digests import Digest as Digest
from pipeline.reconcile.digests import Digests
from pipeline.reconcile.spool import Fields, Spool

POSTGRES, GRAPH = 0, 1
PLACEHOLDER = b""  # the fingerprint of a sound placeholder, which no digest includes

_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -12288;
CREATE TABLE entries (tbl TEXT, key TEXT, side INTEGER, tenant TEXT, fingerprint BLOB);
CREATE TABLE rejections (
    tbl TEXT, key TEXT, tenant TEXT, code TEXT, reason TEXT, PRIMARY KEY (tbl, key));
CREATE TABLE suspects (
    tbl TEXT, key TEXT, strikes INTEGER DEFAULT 0, version TEXT, PRIMARY KEY (tbl, key)
) WITHOUT ROWID;
"""


class Entry(NamedTuple):
    table: str
    key: str
    side: int
    tenant: str | None
    fingerprint: bytes


EMPTY = Digest(0, hashlib.sha256().hexdigest())


def fingerprint(shape: Sequence[Any] | None, properties: dict[str, Any]) -> bytes:
    """Of a node's or an edge's shape, and the name, type and value of each property."""
    text = orjson.dumps((shape, properties), default=_foreign, option=orjson.OPT_SORT_KEYS)
    return hashlib.sha256(text).digest()


def expected_entry(table: str, key: str, element: Element) -> Entry:
    return tuple.__new__(Entry, expected_fields(table, key, element))  # quicker than Entry()


def expected_fields(table: str, key: str, element: Element) -> Fields:
    """As a plain tuple, which is quicker to make."""
    properties = element.properties
    return table, key, POSTGRES, properties["tenant_id"], fingerprint(element.shape, properties)


def _foreign(value: object) -> list[str]:
    return [type(value).__name__, repr(value)]


class Ledger:
    def __init__(self) -> None:
        # SQLite removes an unnamed database however the process ends.
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)
        self._spools: dict[str, Spool] = {}
        self._digests = Digests(self._db)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._db.close()
        if isinstance(error, sqlite3.OperationalError):
            raise CannotRun(
                f"The comparison's temporary file cannot be written: {error}. "
                "Point TMPDIR at a folder with more room."
            ) from error

    def add(self, entries: Sequence[Fields]) -> None:
        self._digests.add(entries)
        for table, own in itertools.groupby(entries, itemgetter(0)):
            self._keep(self._spool(table).add(list(own)))

    def _spool(self, table: str) -> Spool:
        if table not in self._spools:
            self._spools[table] = Spool(self._db, table)
        return self._spools[table]

    def _keep(self, entries: Iterable[Sequence[Any]]) -> None:
        self._db.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", entries)

    def reject(self, rejection: Rejection) -> None:
        self._db.execute(
            "INSERT OR REPLACE INTO rejections VALUES (?, ?, ?, ?, ?)",
            (rejection.table, rejection.key, rejection.tenant, rejection.code, rejection.reason),
        )

    def rejections(self) -> Iterator[Rejection]:
        query = "SELECT code, reason, tbl, key, tenant FROM rejections ORDER BY tbl, key"
        return itertools.starmap(Rejection, self._db.execute(query))

    def find_suspects(self, *, doubled: Collection[str] = ()) -> None:
        """Note each key that has neither one equal element on each side, nor a lone placeholder.

        A key that is double on both sides may cancel out. So where Postgres allows that, in the
        `doubled` tables, every key is looked at.
        """
        for table, spool in self._spools.items():
            self._keep(spool.take_all() if table in doubled else spool.take_unbalanced())
        self._db.execute("CREATE INDEX by_key ON entries (tbl, key)")
        self._db.execute(
            """INSERT INTO suspects (tbl, key) SELECT tbl, key FROM entries GROUP BY tbl, key
            HAVING NOT (count(*) = 2 AND sum(side) = 1 AND min(fingerprint) = max(fingerprint)
                OR count(*) = 1 AND min(fingerprint) = x'')"""
        )

    def count_suspects(self, *, under: int | None = None) -> int:
        query = "SELECT count(*) FROM suspects WHERE ?1 IS NULL OR strikes < ?1"
        return int(self._db.execute(query, (under,)).fetchone()[0])

    def suspects(self, table: str, size: int, *, under: int | None = None) -> Iterator[list[str]]:
        """The suspects' keys in chunks, or only of those with fewer strikes than `under`."""
        last, comparison = "", ">="
        while chunk := [
            key
            for (key,) in self._db.execute(
                f"""SELECT key FROM suspects WHERE tbl = ?1 AND key {comparison} ?2
                AND (?3 IS NULL OR strikes < ?3) ORDER BY key LIMIT ?4""",
                (table, last, under, size),
            )
        ]:
            yield chunk
            last, comparison = chunk[-1], ">"

    def entries(self, table: str, key: str, side: int) -> list[Entry]:
        self._keep(self._spool(table).take(key))
        query = "SELECT * FROM entries WHERE tbl = ? AND key = ? AND side = ?"
        return list(itertools.starmap(Entry, self._db.execute(query, (table, key, side))))

    def replace(self, table: str, key: str, side: int, entries: list[Entry]) -> None:
        if (old := self.entries(table, key, side)) == entries:
            return
        self._digests.remove(old)
        self._db.execute(
            "DELETE FROM entries WHERE tbl = ? AND key = ? AND side = ?", (table, key, side)
        )
        self.add(entries)

    def unreject(self, table: str, keys: list[str]) -> None:
        self._db.executemany(
            "DELETE FROM rejections WHERE tbl = ? AND key = ?", ((table, key) for key in keys)
        )

    def note_version(self, table: str, key: str, version: str | None) -> None:
        """Strikes count only while the row stays as it is."""
        self._db.execute(
            """UPDATE suspects SET strikes = CASE WHEN version IS ?3 THEN strikes ELSE 0 END,
            version = ?3 WHERE tbl = ?1 AND key = ?2""",
            (table, key, version),
        )

    def strike(self, table: str, key: str, version: str | None, strikes: int) -> None:
        self._db.execute(
            """UPDATE suspects SET strikes = CASE WHEN version IS ?3 THEN strikes + ?4 ELSE 0 END
            WHERE tbl = ?1 AND key = ?2""",
            (table, key, version, strikes),
        )

    def set_strikes(self, strikes: int) -> None:
        self._db.execute("UPDATE suspects SET strikes = ?", (strikes,))

    def clear(self, table: str, key: str) -> None:
        self._db.execute("DELETE FROM suspects WHERE tbl = ? AND key = ?", (table, key))

    def verdicts(self) -> Iterator[tuple[str, str, str]]:
        """Each suspect's table, key, and what is wrong with it."""
        return self._db.execute(
            """SELECT tbl, key, CASE WHEN sum(side = 1) > 1 THEN 'duplicate'
                WHEN sum(side = 0) = 0 THEN 'extra'
                WHEN sum(side = 1 AND fingerprint <> x'') = 0 THEN 'missing'
                ELSE 'different' END
            FROM suspects CROSS JOIN entries USING (tbl, key) GROUP BY tbl, key"""
        )

    def digests(self, tenant: str | None) -> dict[tuple[str | None, int], Digest]:
        """By tenant and side: SHA-256 of the sorted fingerprints."""
        return self._digests.of(tenant)
