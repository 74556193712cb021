"""Goes through a log's leaves in order, and trusts only their hashes. It needs no service."""

import hashlib
import sqlite3
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import orjson

from pipeline.audit.amendments import Amendment
from pipeline.evidence.history import leaves
from pipeline.evidence.history.checkpoints import Checkpoint
from pipeline.evidence.history.comparing import Heads, Positions
from pipeline.evidence.history.judging import judge, judge_erasure
from pipeline.evidence.history.leaves import SALT_BYTES, Entry, Head, Leaf
from pipeline.evidence.history.report import DAMAGE, Account, Erasure, Finding, Note
from pipeline.evidence.history.store import version_in
from pipeline.evidence.history.tree import Tree
from pipeline.text import plural

LISTED = 1_000

_TABLE = "CREATE TABLE findings (leaf, is_damage, acknowledged_in, body)"
_INDEX = "CREATE INDEX findings_leaf ON findings (leaf)"
_ACKNOWLEDGE = """UPDATE findings SET acknowledged_in = ?
    WHERE leaf >= ? AND leaf < ? AND NOT is_damage"""
_MALFORMED = ValueError, KeyError, TypeError, AttributeError
_NOT_SAID = "note", "at", "by", "words", "leaves"


class Examination:
    def __init__(self, file: sqlite3.Connection, tenant: str, earlier: Checkpoint | None) -> None:
        self.tenant, self.earlier = tenant, earlier
        self.heads, self.tree = Heads(file), Tree()
        self.damaged = Positions()
        self._file = file
        self._start = earlier.size if earlier else 0
        self._next = 0  # ahead of the tree's size if leaves are missing
        self._earlier_root = None if self._start else self.tree.root
        self._blank, self._erased = Positions(), Positions()
        self._continuing = Positions()  # later versions of the checkpoint's rows
        self._erasures: dict[str, Erasure] = {}
        self._notes: list[Note] = []
        self._withdrawn: list[str] = []
        self._gap: Note | None = None
        self._in_gap = 0
        file.executescript(f"{_TABLE}; {_INDEX}")

    def take(self, leaf: Leaf) -> Entry | None:
        """Returns what it says, if it is a version."""
        position = leaf.position
        if position != self._next:
            self.flag("cut_short", f"{_leaves(self._next, position)} missing from the log.")
        self._next = position
        self.pass_over(leaf.hash)
        if leaf.entry is None:
            self._blank.add(max(position, 0))
            return None
        try:
            entry = version_in(leaf.entry) or orjson.loads(leaf.entry)
            if leaves.hash_of(leaf.salt or b"", entry, leaf.entry.encode()) != leaf.hash:
                self._damage(position, f"Leaf {position:,}{_of(entry)} does not fit its hash.")
            if "row" not in entry:
                self._note(leaf, entry)
                return None
            self._version(leaf, entry)
        except _MALFORMED:
            self._damage(position, f"Leaf {position:,} is none that the sealer writes.")
            return None
        return entry

    def pass_over(self, hash_: bytes) -> None:
        self.tree.add(hash_)
        self._next += 1
        if self.tree.size == self._start:
            self._earlier_root = self.tree.root

    def _version(self, leaf: Leaf, entry: Entry) -> None:
        position, key, how = leaf.position, leaves.row_key_in(entry), entry.get("how")
        if entry["row"]["tenant_id"] != self.tenant or key != leaf.row_key:
            raise ValueError
        before = self.heads.put(key, Head(position, 0, entry, leaf.erasable), leaf.entry or "")
        if entry.get("previous") != (before and before.position):
            self._damage(position, f"The version before leaf {position:,}{_of(entry)} is gone.")
        if not (before or how or entry.get("deleted")):
            return
        last = before.position if before else None
        if (
            last is not None
            and position >= self._start
            and (last < self._start or last in self._continuing)
        ):
            self._continuing.add(position)
        if amendment := judge(before and before.entry, entry):
            self.amended(amendment, before, entry, position)
        elif how == "gap":
            self._in_gap += 1
        elif how == "withdrawn" and position in self._continuing:
            self._withdrawn += [leaves.key_in(entry)] * (len(self._withdrawn) < LISTED)
        if how == "erasure":
            self._erasure(position, entry["at"], {"at": entry["at"], "of": "user", "rows": 1})

    def _note(self, leaf: Leaf, entry: Entry) -> None:
        position, kind = leaf.position, entry["note"]
        if kind in ("erasure", "restart"):
            self._erasure(position, entry.get("id", position), {"of": kind} | entry)
            if found := judge_erasure(entry):
                self.flag(found.kind, found.reason, position, found.at)
            if kind == "erasure":
                return
        says = {name: value for name, value in entry.items() if name not in _NOT_SAID}
        if leaf.erasable and hashlib.sha256(leaf.erasable).hexdigest() == entry.get("words"):
            says |= orjson.loads(leaf.erasable[SALT_BYTES:])
        note = Note(leaf=position, kind=kind, at=entry["at"], by=entry.get("by"), says=says)
        if kind in ("gap", "acknowledgement"):
            self._end_gap()
        if kind == "gap":
            self._gap = note
        elif kind == "acknowledgement":
            self._file.executemany(
                _ACKNOWLEDGE,
                ((position, int(start), int(stop)) for start, stop in entry["leaves"]),
            )
        if position >= self._start:
            self._notes.append(note)

    def _erasure(self, position: int, id_: object, note: Entry) -> None:
        versions = in_checkpoint = 0
        for erased in leaves.positions_in(note, position):
            if erased not in self._blank:  # it could be used later, from behind a checkpoint
                self._damage(erased, f"Leaf {erased:,} is there, though an erasure names it.")
            self._erased.add(erased)
            versions, in_checkpoint = versions + 1, in_checkpoint + (erased < self._start)
        if position >= self._start and (versions or note.get("rows")):
            new = Erasure(leaf=position, at=note["at"], of=note["of"], by=note.get("by"))
            one = self._erasures.setdefault(str(id_), new)
            one.rows += note.get("rows", 0)
            one.versions += versions
            one.versions_in_checkpoint += in_checkpoint

    def _end_gap(self) -> None:
        if gap := self._in_gap and self._gap:
            said = f"{plural(self._in_gap, 'row')} came or finished in a gap, and so bypassed"
            self.flag("gap", f"{said} the stream. {gap.says.get('why')}", gap.leaf, gap.at)
        self._in_gap = 0

    def conclude(self, latest: Checkpoint) -> None:
        self._end_gap()
        unexplained = (at for at in self._blank if at not in self._erased)
        for _, run in groupby(enumerate(unexplained), lambda pair: pair[1] - pair[0]):
            first = None
            for _, last in run:
                first = last if first is None else first
                self.damaged.add(last)
            self.flag("rewritten", f"{_leaves(first or 0, last + 1)} blank, without an erasure.")
        if self._next < latest.size:
            self.flag("cut_short", f"{_leaves(self._next, latest.size)} missing from the log.")
        elif self._next == self.tree.size and self.tree.root != latest.root:
            self.flag("rewritten", "The log's leaves do not give its own root hash.")
        if (earlier := self.earlier) is None or self._earlier_root == earlier.root:
            return
        why = "or Postgres was restored, or the checkpoint is not as it was signed."
        why += " The log has another origin." * (earlier.origin != latest.origin)
        if self._earlier_root is None:
            said = f"The checkpoint has {earlier.size:,} leaves, and the log {self.tree.size:,}"
            self.flag("cut_short", f"{said}: it was cut short, {why}")
        else:
            said = f"The log's first {earlier.size:,} leaves are not those of the checkpoint"
            self.flag("rewritten", f"{said}: it was rewritten, {why}")

    def amended(self, one: Amendment, before: Head | None, entry: Entry, leaf: int | None) -> None:
        """Its id is the same before and after it is sealed."""
        id_ = _id(one.table, one.key, before and before.position, one.kind, entry["row"])
        self._keep(Finding(**dict(one), id=id_, leaf=leaf))

    def flag(self, kind: Any, reason: str, leaf: int | None = None, at: Any = None) -> None:
        self._keep(Finding(id=_id(kind, leaf, reason), kind=kind, reason=reason, leaf=leaf, at=at))

    def _damage(self, position: int, reason: str) -> None:
        self.damaged.add(max(position, 0))
        self.flag("rewritten", reason, position)

    def _keep(self, finding: Finding) -> None:
        row = finding.leaf, finding.kind in DAMAGE, finding.model_dump_json()
        self._file.execute("INSERT INTO findings VALUES (?, ?, NULL, ?)", row)

    def findings(
        self, *, acknowledged: bool = False, limit: int = -1, skip: int = 0
    ) -> Iterator[Finding]:
        """Damage comes first, since it puts all else in doubt."""
        query = """SELECT body, acknowledged_in FROM findings WHERE (acknowledged_in NOT NULL) = ?
            ORDER BY is_damage DESC, rowid LIMIT ? OFFSET ?"""
        for body, note in self._file.execute(query, (acknowledged, limit, skip)):
            yield Finding.model_validate_json(body).model_copy(update={"acknowledged_in": note})

    def account(self, latest: Checkpoint, limit: int = LISTED, skip: int = 0) -> Account:
        query = "SELECT count(*), count(acknowledged_in) FROM findings"
        total, acknowledged = self._file.execute(query).fetchone()
        return Account(
            tenant_id=self.tenant,
            origin=latest.origin,
            size=latest.size,
            checkpoint_size=self.earlier.size if self.earlier else None,
            findings=[*self.findings(limit=limit, skip=skip)],
            finding_count=total - acknowledged,
            next_cursor=str(skip + limit) if skip + limit < total - acknowledged else None,
            acknowledged=[
                *self.findings(acknowledged=True, limit=limit, skip=max(acknowledged - limit, 0))
            ],
            acknowledged_count=acknowledged,
            erasures=[*self._erasures.values()],
            notes=self._notes,
            withdrawn_links=self._withdrawn,
        )


def _id(*parts: object) -> str:
    return hashlib.sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).hexdigest()[:12]


def _of(entry: Entry) -> str:
    return f", of {leaves.key_in(entry)[:80]}," if "row" in entry else ""


def _leaves(start: int, stop: int) -> str:
    return f"Leaves {start:,} to {stop - 1:,} are" if stop - start > 1 else f"Leaf {start:,} is"
