"""SHA-256 of each tenant's sorted fingerprints on each side, with few of them in memory."""

import bisect
import hashlib
import itertools
import marshal
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

from pipeline.reconcile.spool import Fields

Owner = tuple[str | None, int]  # tenant and side

_GROUPED_AT_ONCE = 100_000
_FEW = 1_000
_MIXED = -1  # in place of a first byte, and before all of them
_LENGTH = hashlib.sha256().digest_size
_REMOVED = b"-"  # a fingerprint with this after it sorts right behind the one that it takes back


@dataclass(frozen=True)
class Digest:
    elements: int
    sha256: str


class Digests:
    """Groups fingerprints as they come, while the servers are busy, so that little is left."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.execute("CREATE TABLE parts (tenant TEXT, side INT, first INT, some BLOB)")
        db.execute("CREATE INDEX in_order ON parts (tenant, side, first)")
        self._waiting: defaultdict[Owner, list[bytes]] = defaultdict(list)
        self._count = 0

    def add(self, entries: Sequence[Fields]) -> None:
        """An empty fingerprint is in no digest."""
        waiting = self._waiting
        for _, _, side, tenant, fingerprint in entries:
            if fingerprint:
                waiting[tenant, side].append(fingerprint)
        self._count += len(entries)
        if self._count >= _GROUPED_AT_ONCE:
            self._flush()

    def remove(self, entries: Iterable[Fields]) -> None:
        """Each must have been added."""
        self.add([(*one[:4], one[4] + _REMOVED) for one in entries if one[4]])

    def of(self, tenant: str | None) -> dict[Owner, Digest]:
        """This tenant's, or everyone's."""
        self._flush()
        query = "SELECT * FROM parts WHERE ?1 IS NULL OR tenant = ?1 ORDER BY tenant, side, first"
        found = {}
        for owner, parts in itertools.groupby(self._db.execute(query, [tenant]), itemgetter(0, 1)):
            digest, count = hashlib.sha256(), 0
            for joined in map(_joined, _runs(parts)):
                digest.update(joined)
                count += len(joined) // _LENGTH
            if count:
                found[owner] = Digest(count, digest.hexdigest())
        return found

    def _flush(self) -> None:
        parts = (
            (*owner, first, marshal.dumps(some))
            for owner, fingerprints in self._waiting.items()
            for first, some in _by_first_byte(fingerprints).items()
        )
        self._db.executemany("INSERT INTO parts VALUES (?, ?, ?, ?)", parts)
        self._waiting.clear()
        self._count = 0


def _by_first_byte(fingerprints: list[bytes]) -> dict[int, list[bytes]]:
    """So that a large tenant is never in memory whole. A few stay together, as one row."""
    if len(fingerprints) < _FEW:
        return {_MIXED: fingerprints}
    split = defaultdict(list)
    for fingerprint in fingerprints:
        split[fingerprint[0]].append(fingerprint)
    return split


def _runs(parts: Iterable[tuple[object, object, int, bytes]]) -> Iterator[list[bytes]]:
    """One owner's fingerprints in order. Those with the same first byte are in the same run."""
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


def _joined(run: list[bytes]) -> bytes:
    """Without those that were removed."""
    if len(joined := b"".join(run)) == len(run) * _LENGTH:
        return joined
    kept = []
    for fingerprint in run:
        if len(fingerprint) == _LENGTH:
            kept.append(fingerprint)
        else:
            kept.pop()
    return b"".join(kept)
