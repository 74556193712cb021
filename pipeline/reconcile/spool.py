"""One table's entries in bulk: a row of SQLite costs more than what it holds."""

import itertools
import marshal
import sqlite3
from array import array
from collections.abc import Iterable, Sequence

import orjson

Fields = tuple[str, str, int, str | None, bytes]  # table, key, side, tenant, fingerprint

_BUCKETS = 2**17
_WORD = 2**64 - 1
_UNSHARED = 2  # marshal's last version that spends no time on finding shared objects


class Spool:
    """Keys fall into buckets. Where a bucket's two sides cancel out, its entries can stay here."""

    def __init__(self, db: sqlite3.Connection, table: str) -> None:
        self._db, self._table = db, table
        db.execute("CREATE TABLE IF NOT EXISTS spool (columns BLOB, fingerprints BLOB)")
        self._rows: list[int | None] = []
        self._balances = array("Q", [0]) * _BUCKETS
        self._taken: set[int] = set()

    def add(self, entries: Sequence[Fields]) -> Sequence[Fields]:
        """Returns those whose bucket has been taken, which the caller has to keep."""
        returned = []
        if self._taken:
            returned = [one for one in entries if _bucket(one[1]) in self._taken]
            entries = [one for one in entries if _bucket(one[1]) not in self._taken]
        balances = self._balances
        for _, key, side, _, fingerprint in entries:
            weight = hash(fingerprint) or 1  # Python keys its hash at random, but for b""
            bucket = _bucket(key)
            balances[bucket] = (balances[bucket] + (-weight if side else weight)) & _WORD
        if entries:
            _, *columns, fingerprints = zip(*entries, strict=True)
            row = orjson.dumps(columns), marshal.dumps(fingerprints, _UNSHARED)
            self._rows.append(self._db.execute("INSERT INTO spool VALUES (?, ?)", row).lastrowid)
        return returned

    def take_unbalanced(self) -> Iterable[Fields]:
        """Every entry of each key that differs or has a placeholder, and some others."""
        return self._take(set(itertools.compress(range(_BUCKETS), self._balances)))

    def take_all(self) -> Iterable[Fields]:
        return self._take(set(range(_BUCKETS)))

    def take(self, key: str) -> Iterable[Fields]:
        """The entries of this key's bucket, unless they have been taken before."""
        return self._take({_bucket(key)})

    def _take(self, buckets: set[int]) -> Iterable[Fields]:
        if not (new := buckets - self._taken):
            return ()
        self._taken |= new
        return (one for row in self._rows for one in self._read(row) if _bucket(one[1]) in new)

    def _read(self, row: int | None) -> Iterable[Fields]:
        query = "SELECT * FROM spool WHERE rowid = ?"
        columns, fingerprints = self._db.execute(query, [row]).fetchone()
        keys, *others = orjson.loads(columns)
        return zip(
            [self._table] * len(keys), keys, *others, marshal.loads(fingerprints), strict=True
        )


def _bucket(key: str) -> int:
    return hash(key) % _BUCKETS
