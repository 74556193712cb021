"""A fingerprint of every element on both sides, kept on disk so that memory stays flat.

They are spilled into runs by their first byte. Equal ones then meet in one run, and the runs in
order give the digests. Only the keys that may differ become rows, in the table `entries`.
"""

import hashlib
import itertools
import marshal
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple, Self

import orjson

from pipeline.errors import CannotRun
from pipeline.projections.edits import Rejection
from pipeline.projections.kinds import Element

POSTGRES, GRAPH = 0, 1
PLACEHOLDER = b""  # the fingerprint of a sound placeholder, which no digest includes

_FIRSTS = [bytes([byte]) for byte in range(256)]
_SPILLED_AT_ONCE = 50_000
_BUCKETS = 2**22
_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -12288;
CREATE TABLE runs (first BLOB, spilled BLOB); CREATE INDEX by_first ON runs (first);
CREATE TABLE entries (tbl TEXT, key TEXT, side INTEGER, tenant TEXT, fingerprint BLOB);
CREATE INDEX by_key ON entries (tbl, key);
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


_Plain = tuple[str, str, int, str | None, bytes]  # an Entry, as marshal takes it


@dataclass(frozen=True)
class Digest:
    elements: int
    sha256: str


EMPTY = Digest(0, hashlib.sha256().hexdigest())


def fingerprint(shape: Sequence[Any] | None, properties: dict[str, Any]) -> bytes:
    """Of a node's or an edge's shape, and the name, type and value of each property."""
    text = orjson.dumps((shape, properties), default=_foreign, option=orjson.OPT_SORT_KEYS)
    return hashlib.sha256(text).digest()


def expected_entry(table: str, key: str, element: Element) -> Entry:
    properties = element.properties
    found = fingerprint(element.shape, properties)
    return Entry(table, key, POSTGRES, properties["tenant_id"], found)


def _foreign(value: object) -> list[str]:
    return [type(value).__name__, repr(value)]


class Ledger:
    def __init__(self) -> None:
        # SQLite removes an unnamed database however the process ends.
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)
        self._waiting: defaultdict[bytes, list[_Plain]] = defaultdict(list)
        self._count = 0
        self._in_doubt = bytearray(_BUCKETS)  # by the hash of a key: `entries` has all of it

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._db.close()
        if isinstance(error, sqlite3.OperationalError):
            raise CannotRun(
                f"The comparison's temporary file cannot be written: {error}. "
                "Point TMPDIR at a folder with more room."
            ) from error

    def add(self, entries: Sequence[Entry]) -> None:
        """All come before `find_suspects`."""
        for entry in entries:
            # Placeholders have no fingerprint, and may be too many for one run.
            self._waiting[entry.fingerprint[:1] or _FIRSTS[hash(entry.key) % 256]].append(entry[:])
        self._count += len(entries)
        if self._count >= _SPILLED_AT_ONCE:
            spilled = ((first, marshal.dumps(some)) for first, some in self._waiting.items())
            self._db.executemany("INSERT INTO runs VALUES (?, ?)", spilled)
            self._waiting.clear()
            self._count = 0

    def _runs(self) -> Iterator[list[_Plain]]:
        for first in _FIRSTS:
            parts = self._db.execute("SELECT spilled FROM runs WHERE first = ?", [first])
            yield [one for (part,) in parts for one in marshal.loads(part)] + self._waiting[first]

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
        in_doubt = self._in_doubt
        for run in self._runs():
            ours, theirs = (
                Counter((one[0], one[1], one[4]) for one in run if one[2] == side)
                for side in (POSTGRES, GRAPH)
            )
            unequal = [one for one, _ in ours.items() ^ theirs.items()]
            for _, key, _ in (*unequal, *(one for one in ours if one[0] in doubled)):
                in_doubt[hash(key) % _BUCKETS] = True
        for run in self._runs() if True in in_doubt else ():
            self._keep(one for one in run if in_doubt[hash(one[1]) % _BUCKETS])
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
        """Of a suspect."""
        query = "SELECT * FROM entries WHERE tbl = ? AND key = ? AND side = ?"
        return list(itertools.starmap(Entry, self._db.execute(query, (table, key, side))))

    def replace(self, table: str, key: str, side: int, entries: list[Entry]) -> None:
        """Of a suspect."""
        self._db.execute(
            "DELETE FROM entries WHERE tbl = ? AND key = ? AND side = ?", (table, key, side)
        )
        self._keep(entries)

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
        query = "SELECT * FROM entries WHERE fingerprint <> x'' ORDER BY fingerprint"
        changed = itertools.groupby(self._db.execute(query), lambda one: one[4][:1])
        digests: defaultdict[tuple[str | None, int], Any] = defaultdict(hashlib.sha256)
        counts: Counter[tuple[str | None, int]] = Counter()
        next_first, more = next(changed, (None, iter(())))
        for first, run in zip(_FIRSTS, self._runs(), strict=True):
            kept = [one for one in run if one[4] and not self._in_doubt[hash(one[1]) % _BUCKETS]]
            if first == next_first:
                kept += more
                next_first, more = next(changed, (None, iter(())))
            for _, _, side, owner, found in sorted(kept, key=itemgetter(4)):
                if tenant in (None, owner):
                    digests[owner, side].update(found)
                    counts[owner, side] += 1
        return {owner: Digest(count, digests[owner].hexdigest()) for owner, count in counts.items()}
