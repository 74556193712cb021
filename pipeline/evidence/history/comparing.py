"""Compares the rows with their latest versions. Both go through a temporary file."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import NamedTuple

import orjson

from pipeline.errors import CannotRun
from pipeline.evidence.history import leaves, store
from pipeline.evidence.history.judging import is_final
from pipeline.evidence.history.leaves import Entry, Head
from pipeline.evidence.history.versions import Present, Sealed, differing, properties_lost
from pipeline.postgres.connection import Connection
from pipeline.reconcile.comparison import chunks
from pipeline.reconcile.sides import Progress, no_progress

_TABLES = """PRAGMA journal_mode = OFF; PRAGMA cache_size = -4000;
    CREATE TABLE heads (row_key BLOB UNIQUE, position, entry, erasable, is_live);
    CREATE TABLE differences (row_key, tbl, present)"""


class Positions:
    """A set of whole numbers, at a bit for each up to the largest."""

    def __init__(self) -> None:
        self._bits = bytearray()

    def add(self, number: int) -> None:
        if (lacking := (number >> 3) + 1 - len(self._bits)) > 0:
            self._bits += bytes(lacking + 1024)
        self._bits[number >> 3] |= 1 << (number & 7)

    def __contains__(self, number: int) -> bool:
        return 0 <= number >> 3 < len(self._bits) and bool(
            self._bits[number >> 3] >> (number & 7) & 1
        )

    def __iter__(self) -> Iterator[int]:
        for at, byte in enumerate(self._bits):
            if byte:
                yield from (8 * at + bit for bit in range(8) if byte >> bit & 1)


class Difference(NamedTuple):
    """It may be a change that is still on its way."""

    row_key: bytes
    table: str
    head: Head | None
    present: Present | None

    @property
    def values(self) -> leaves.Values:
        """As the row is, or as it last was."""
        found = self.present.values if self.present else self.head and self.head.values
        assert found
        return found


@contextmanager
def scratch() -> Iterator[sqlite3.Connection]:
    """SQLite keeps it in TMPDIR, where nothing else can open it."""
    try:
        with closing(sqlite3.connect("")) as file:
            file.executescript(_TABLES)
            yield file
    except sqlite3.OperationalError as error:
        raise CannotRun(
            f"A temporary file cannot be written: {error}. Point TMPDIR at a folder with more room."
        ) from error


class Heads:
    """Each row's latest version, among those that it was given."""

    def __init__(self, file: sqlite3.Connection) -> None:
        self._file = file

    def put(self, key: bytes, head: Head, text: str) -> Head | None:
        """Returns the one before."""
        given = head.position, text, head.erasable, not head.entry.get("deleted"), key
        insert = """INSERT OR IGNORE INTO heads (position, entry, erasable, is_live, row_key)
            VALUES (?, ?, ?, ?, ?)"""
        if self._file.execute(insert, given).rowcount:
            return None
        before = self.get(key)
        self._file.execute(
            "UPDATE heads SET position = ?, entry = ?, erasable = ?, is_live = ? WHERE row_key = ?",
            given,
        )
        return before

    def get(self, key: bytes) -> Head | None:
        return self._numbered(key)[1]

    def position(self, key: bytes) -> int:
        """-1 if it has none."""
        found = self._file.execute("SELECT position FROM heads WHERE row_key = ?", (key,))
        return int(next(found, [-1])[0])

    def _numbered(self, key: bytes) -> tuple[int, Head | None]:
        query = "SELECT rowid, position, entry, erasable FROM heads WHERE row_key = ?"
        if found := self._file.execute(query, (key,)).fetchone():
            return found[0], Head(found[1], 0, orjson.loads(found[2]), found[3])
        return 0, None

    def __iter__(self) -> Iterator[tuple[bytes, Head]]:
        query = "SELECT row_key, position, entry, erasable FROM heads ORDER BY rowid"
        for key, position, text, erasable in self._file.execute(query):
            yield key, Head(position, 0, orjson.loads(text), erasable)

    def compare(
        self,
        postgres: Connection,
        tables: Mapping[str, Sealed],
        tenant: str | None,
        progress: Progress = no_progress,
    ) -> None:
        """With the rows of the same snapshot, and of one tenant or all."""
        met, insert = Positions(), "INSERT INTO differences VALUES (?, ?, ?)"
        for name, table in tables.items():
            column = table.source.table.key[0]
            for some in chunks(table.scan(postgres, tenant), 500):
                for present in some:
                    key = leaves.row_key(present.values["tenant_id"], name, present.values[column])
                    number, head = self._numbered(key)
                    met.add(number)
                    if not (head and _shows(head, present)):
                        self._file.execute(insert, (key, name, orjson.dumps(tuple(present))))
                progress("comparing rows with the log", len(some))
        live = self._file.execute("SELECT rowid, row_key FROM heads WHERE is_live")
        self._file.executemany(insert, ((key, None, None) for n, key in live if n not in met))

    def differences(self) -> Iterator[Difference]:
        for key, table, present in self._file.execute("SELECT * FROM differences ORDER BY rowid"):
            head = self.get(key)
            table = head.entry["table"] if head else table
            yield Difference(key, table, head, present and Present(*orjson.loads(present)))


def _shows(head: Head, present: Present) -> bool:
    return (
        head.values is not None
        and not differing(head.values, present.values)
        and head.entry.get("payload") == leaves.payload_hash(head.erasable, present.digest)
    )


def as_entry(difference: Difference, at: str) -> Entry:
    """The version that would seal it."""
    head, present = difference.head, difference.present
    entry: Entry = {"table": difference.table, "at": at, "row": difference.values, "how": "unseen"}
    if present is None:
        return entry | {"deleted": True}
    if head and head.values and is_final(difference.table, head.values):
        entry["row"] = present.values | properties_lost(head.values, present.values)
    payload = leaves.payload_hash(head.erasable if head else None, present.digest)
    return entry | ({"payload": payload} if payload else {})


def standing(
    postgres: Connection,
    logs: Iterable[int | None],
    tables: Mapping[str, Sealed],
    differences: list[Difference],
    since: str,
) -> list[Difference]:
    """Those of a snapshot at this time that have got no version since, and were not erased."""
    now = store.heads_of(postgres, logs, [one.row_key for one in differences])
    found, unsealed = [], []
    for one in differences:
        head = now.get(one.row_key)
        if one.head and head and head.position == one.head.position:
            found.append(one)
        elif not one.head and (not head or (head.position is None and head.entry["at"] < since)):
            unsealed.append(one)
    for name, table in tables.items():
        column = table.source.table.key[0]
        own = {one.values[column]: one for one in unsealed if one.table == name}
        there = {present.values[column] for present in table.read(postgres, own)}
        found += (one for key, one in own.items() if key in there)
    return found
