"""A period's part of the log, as a bundle has it, and the check that nothing of it is left out.

Every leaf has a line. One of another time shows only its dates, and an erased one only its hash.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime

import orjson
from psycopg import sql

from pipeline.evidence.history import leaves
from pipeline.evidence.history.comparing import Positions
from pipeline.evidence.history.examining import Examination
from pipeline.evidence.history.leaves import NOTE, SALT_BYTES, Entry, Head, Leaf
from pipeline.evidence.history.tree import leaf_hash
from pipeline.evidence.history.verifying import Examined
from pipeline.postgres import rows
from pipeline.postgres.connection import Connection
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.reconcile.comparison import chunks
from pipeline.text import plural

_PAYLOADS = 200  # at once


@dataclass(frozen=True)
class Dates:
    since: datetime | None
    until: datetime | None

    def cover(self, dates: str) -> bool:
        """A row without a time is in no period."""
        if dates == NOTE or not (self.since or self.until):
            return True
        since, until = (leaves.text_of(t) if t else None for t in (self.since, self.until))
        return any((since or "0") <= one < (until or ":") for one in dates.split())


class Disclosure:
    """Of the rows that were in the period in any version, and the links of those outcomes."""

    def __init__(self, still: Connection, found: Examined, dates: Dates) -> None:
        self._still, self._found, self._heads = still, found, found.examination.heads
        self._chosen = Positions()  # of their heads
        self.rows: Counter[str] = Counter({OUTCOMES.name: 0, LINKS.name: 0})
        self.payloads_left_out = 0
        for leaf, entry in self._leaves():
            if entry and leaf.row_key and dates.cover(leaves.dates_of(entry)):
                self._chosen.add(self._heads.position(leaf.row_key))
        for _, head in self._heads:
            if head.entry["table"] == LINKS.name and (head.position or 0) not in self._chosen:
                row = head.entry["row"]
                ends = (row.get(end, "") for end in ("source_id", "target_id"))
                if any(self._has(leaves.row_key(row["tenant_id"], OUTCOMES.name, e)) for e in ends):
                    self._chosen.add(head.position or 0)

    def _has(self, key: bytes) -> bool:
        return self._heads.position(key) in self._chosen

    def _leaves(self) -> Iterator[tuple[Leaf, Entry | None]]:
        with closing(self._found.stored.leaves(self._still)) as stored:
            yield from ((leaf, orjson.loads(leaf.entry or "null")) for leaf in stored)

    def log_lines(self) -> Iterator[bytes]:
        for leaf, entry in self._leaves():
            if not (entry and leaf.entry and leaf.salt):
                yield _line(hash=leaf.hash.hex())
            elif leaf.row_key and not self._has(leaf.row_key):
                yield _line(
                    dates=leaves.dates_of(entry),
                    date_salt=leaves.date_salt(leaf.salt).hex(),
                    entry_hash=leaves.entry_hash(leaf.salt, leaf.entry.encode()).hex(),
                )
            elif leaf.erasable and not leaf.row_key:
                salt, words = leaf.erasable[:SALT_BYTES].hex(), leaf.erasable[SALT_BYTES:].decode()
                yield _line(salt=leaf.salt.hex(), entry=leaf.entry, words_salt=salt, words=words)
            else:
                yield _line(salt=leaf.salt.hex(), entry=leaf.entry)

    def row_lines(self, table: str) -> Iterator[bytes]:
        """Each row as its latest version has it."""
        chosen = (h for _, h in self._heads if (h.position or 0) in self._chosen and h.values)
        for some in chunks((head for head in chosen if head.entry["table"] == table), _PAYLOADS):
            payloads = self._payloads([head for head in some if "payload" in head.entry])
            for head in some:
                key, more = leaves.key_in(head.entry), {}
                if (text := payloads.get(key)) and _fits(head.entry, head.erasable, text):
                    more = {"payload_salt": (head.erasable or b"").hex(), "payload": text}
                self.rows[table] += 1
                self.payloads_left_out += "payload" in head.entry and not more
                yield _line(key=key, leaf=head.position, row=head.values, **more)

    def _payloads(self, heads: list[Head]) -> dict[str, str]:
        outcomes = self._found.tables[OUTCOMES.name]
        if not (heads and outcomes.has_payload):
            return {}
        keys = (leaves.key_in(head.entry) for head in heads)
        return dict(
            rows.values_of(self._still, outcomes.source, keys, sql.SQL("payload"), sql.SQL("true"))
        )


def _line(**fields: object) -> bytes:
    return orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)


def _fits(entry: Entry, salt: bytes | None, payload: str) -> bool:
    digest = hashlib.sha256(payload.encode()).hexdigest()
    return entry.get("payload") == leaves.payload_hash(salt, digest)


def read_log(examination: Examination, lines: Iterable[bytes], dates: Dates) -> None:
    withheld = 0
    for position, line in enumerate(map(orjson.loads, lines)):
        if "entry" in line:
            salt, entry = bytes.fromhex(line["salt"]), orjson.loads(line["entry"])
            words = bytes.fromhex(line.get("words_salt", "")) + line.get("words", "").encode()
            key = leaves.row_key_in(entry) if "row" in entry else None
            hash_ = leaves.hash_of(salt, entry, line["entry"].encode())
            examination.take(Leaf(position, hash_, salt, line["entry"], words, key))
        elif "hash" in line:
            examination.take(Leaf(position, bytes.fromhex(line["hash"]), None, None, None, None))
        else:
            salt, hash_ = (bytes.fromhex(line[name]) for name in ("date_salt", "entry_hash"))
            # A longer salt could swallow the dates.
            withheld += dates.cover(line["dates"]) or len(salt) != SALT_BYTES
            examination.pass_over(leaf_hash(leaves.data_of(salt, line["dates"], hash_)))
    if withheld:
        examination.flag("forged", f"The bundle hides {plural(withheld, 'version')} of its period.")


def read_rows(
    examination: Examination, files: Iterable[tuple[str, Iterable[bytes]]], left_out: int
) -> None:
    """`left_out` is how many payloads the manifest admits to lack."""
    shown, wrong = Positions(), 0
    for table, lines in files:
        for line in map(orjson.loads, lines):
            head = examination.heads.get(leaves.row_key(examination.tenant, table, line["key"]))
            if head is None or head.values != line["row"] or head.position != line["leaf"]:
                wrong += 1
                continue
            shown.add(head.position or 0)
            if "payload" in line:
                wrong += not _fits(head.entry, bytes.fromhex(line["payload_salt"]), line["payload"])
            else:
                left_out -= "payload" in head.entry
    wrong += abs(left_out)
    wrong += sum(bool(h.values) and (h.position or 0) not in shown for _, h in examination.heads)
    if wrong:
        examination.flag("forged", f"The bundle and its log differ in {plural(wrong, 'row')}.")
