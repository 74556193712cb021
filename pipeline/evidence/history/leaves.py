"""What a leaf says, and how it is hashed. docs/reference.md has this stored format."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from typing import Any, Literal, NamedTuple

from pipeline.changes.times import to_datetime
from pipeline.evidence.history.tree import leaf_hash
from pipeline.postgres.history import Reason
from pipeline.projections import TABLES

Entry = dict[str, Any]
Values = dict[str, Any]  # of a row, under our names, and without NULLs
# How a version was seen, where that was not simply in the stream.
How = Reason | Literal["moved", "withdrawn", "erasure"] | None

SALT_BYTES = 16
UNSEEN = "unseen"  # a payload that was replaced before it could be read
NOTE = "note"  # the dates of a leaf that is no version


class Leaf(NamedTuple):
    position: int
    hash: bytes
    salt: bytes | None
    entry: str | None  # None once it is erased
    erasable: bytes | None
    row_key: bytes | None


class Head(NamedTuple):
    """A row's latest version. That of an erased row is a tombstone, which has only a time."""

    position: int | None
    lsn: int
    entry: Entry
    erasable: bytes | None = None

    @property
    def values(self) -> Values | None:
        """None if the row is gone."""
        return None if self.entry.get("deleted") else self.entry.get("row")


def row_key(tenant: str, table: str, key: str) -> bytes:
    return sha256(f"{tenant}\0{table}\0{key}".encode()).digest()[:16]


def key_in(entry: Entry) -> str:
    return str(entry["row"][TABLES[entry["table"]].key[0]])


def row_key_in(entry: Entry) -> bytes:
    return row_key(entry["row"]["tenant_id"], entry["table"], key_in(entry))


@lru_cache(maxsize=64)
def time_text(microseconds: int) -> str:
    return text_of(to_datetime(microseconds))


def text_of(time: datetime) -> str:
    """Of a time in UTC. All have one length, so they sort as texts."""
    return time.isoformat(timespec="microseconds")[:26] + "Z"


def dates_of(entry: Entry) -> str:
    """These are hashed apart, so that a bundle can show that it leaves out nothing of a period."""
    if "row" not in entry:
        return NOTE
    own: str = entry["row"].get("created_at", "")
    return f"{own} {entry['was_dated']}" if "was_dated" in entry else own


def date_salt(salt: bytes) -> bytes:
    return sha256(salt).digest()[:SALT_BYTES]


def entry_hash(salt: bytes, entry: bytes) -> bytes:
    return sha256(salt + entry).digest()


def data_of(salt_of_dates: bytes, dates: str, hash_of_entry: bytes) -> bytes:
    return sha256(salt_of_dates + dates.encode()).digest() + hash_of_entry


def hash_of(salt: bytes, entry: Entry, text: bytes) -> bytes:
    return leaf_hash(data_of(date_salt(salt), dates_of(entry), entry_hash(salt, text)))


def payload_hash(salt: bytes | None, digest: str | None) -> str | None:
    """From the SHA-256 of its text, in hex."""
    return digest and sha256((salt or b"") + bytes.fromhex(digest)).hexdigest()


def runs(positions: Iterable[int]) -> list[list[int]]:
    """Each from its first up to, and not including, its second."""
    found: list[list[int]] = []
    for position in sorted(positions):
        if found and found[-1][1] >= position:
            found[-1][1] = position + 1
        else:
            found.append([position, position + 1])
    return found


def positions_in(note: Entry, below: int) -> Iterator[int]:
    for start, stop in note.get("leaves", ()):
        yield from range(max(start, 0), min(stop, below))
