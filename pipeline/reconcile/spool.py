"""The ledger's entries in bulk: a row of SQLite costs more than what it holds."""

import bisect
import itertools
import marshal
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter

Fields = tuple[str, str, int, str | None, bytes]  # table, key, side, tenant, fingerprint
Owner = tuple[str | None, int]  # tenant and side

_BUCKETS = 2**17
_GROUPED_AT_ONCE = 100_000
_FEW = 1_000
_MIXED = -1  # in place of a first byte, and before all of them


class Spool:
    """Keys fall into buckets. Where a bucket's two sides cancel out, its entries can stay here."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.execute("CREATE TABLE spool (columns BLOB)")
        self._balances = [0] * _BUCKETS
        self._taken: set[int] = set()

    def add(self, entries: Sequence[Fields]) -> Sequence[Fields]:
        """Returns those whose bucket has been taken, which the caller has to keep."""
        returned = []
        if self._taken:
            returned = [one for one in entries if hash(one[1]) % _BUCKETS in self._taken]
            entries = [one for one in entries if hash(one[1]) % _BUCKETS not in self._taken]
        balances = self._balances
        for _, key, side, _, fingerprint in entries:
            weight = hash(fingerprint) or 1  # Python keys its hash at random, but for b""
            balances[hash(key) % _BUCKETS] += -weight if side else weight
        if entries:
            columns = marshal.dumps(list(zip(*entries, strict=True)))
            self._db.execute("INSERT INTO spool VALUES (?)", (columns,))
        return returned

    def __iter__(self) -> Iterator[Fields]:
        """The entries that have not been taken."""
        if not self._taken:
            return self._all()
        return (one for one in self._all() if hash(one[1]) % _BUCKETS not in self._taken)

    def take_unbalanced(self) -> Iterable[Fields]:
        """Every entry of each key that differs or has a placeholder, and some others."""
        return self._take(set(itertools.compress(range(_BUCKETS), self._balances)))

    def take_all(self) -> Iterable[Fields]:
        return self._take(set(range(_BUCKETS)))

    def take(self, key: str) -> Iterable[Fields]:
        """The entries of this key's bucket, unless they have been taken before."""
        return self._take({hash(key) % _BUCKETS})

    def _take(self, buckets: set[int]) -> Iterable[Fields]:
        if not (new := buckets - self._taken):
            return ()
        self._taken |= new
        return (one for one in self._all() if hash(one[1]) % _BUCKETS in new)

    def _all(self) -> Iterator[Fields]:
        rows = self._db.execute("SELECT columns FROM spool")
        return itertools.chain.from_iterable(
            zip(*marshal.loads(columns), strict=True) for (columns,) in rows
        )


def sorted_by_owner(
    db: sqlite3.Connection, entries: Iterable[Fields]
) -> Iterator[tuple[Owner, Iterator[list[bytes]]]]:
    """Each owner's fingerprints in order, without the empty ones, a run of them at a time."""
    db.execute("CREATE TABLE IF NOT EXISTS parts (tenant TEXT, side INT, first INT, some BLOB)")
    db.execute("CREATE INDEX IF NOT EXISTS in_order ON parts (tenant, side, first)")
    db.execute("DELETE FROM parts")
    remaining = (one for one in entries if one[4])
    while True:
        owned = defaultdict(list)
        for _, _, side, tenant, fingerprint in itertools.islice(remaining, _GROUPED_AT_ONCE):
            owned[tenant, side].append(fingerprint)
        if not owned:
            break
        parts = (
            (*owner, first, marshal.dumps(some))
            for owner, fingerprints in owned.items()
            for first, some in _by_first_byte(fingerprints).items()
        )
        db.executemany("INSERT INTO parts VALUES (?, ?, ?, ?)", parts)
    rows = db.execute("SELECT * FROM parts ORDER BY tenant, side, first")
    for owner, own in itertools.groupby(rows, itemgetter(0, 1)):
        yield owner, _runs(own)


def _by_first_byte(fingerprints: list[bytes]) -> dict[int, list[bytes]]:
    """So that a large tenant is never in memory whole. A few stay together, as one row."""
    if len(fingerprints) < _FEW:
        return {_MIXED: fingerprints}
    split = defaultdict(list)
    for fingerprint in fingerprints:
        split[fingerprint[0]].append(fingerprint)
    return split


def _runs(parts: Iterable[tuple[object, object, int, bytes]]) -> Iterator[list[bytes]]:
    mixed: list[bytes] = []
    for first, alike in itertools.groupby(parts, itemgetter(2)):
        run = [fingerprint for part in alike for fingerprint in marshal.loads(part[3])]
        if first == _MIXED:
            mixed = sorted(run)
        else:
            due = bisect.bisect(mixed, first, key=itemgetter(0))
            yield sorted(run + mixed[:due])
            del mixed[:due]
    yield mixed
