"""Marks, and the repairs that they can carry through the log."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated

import orjson
from pydantic import BaseModel, ConfigDict, PlainValidator, ValidationError

from pipeline.changes.envelope import Change
from pipeline.changes.times import to_microseconds
from pipeline.errors import BadRecord

MARKS = "marks"
KEYS_PER_REPAIR = 500
BYTES_PER_REPAIR = 32_000  # such a mark is not cut where a record may have 1 MiB


class Repair(BaseModel):
    """A request to set rows right: some keys of a table, a table, a tenant, or everything."""

    model_config = ConfigDict(frozen=True)

    reason: str
    table: str | None = None
    keys: tuple[str, ...] | None = None
    tenant: str | None = None
    # Tells a request from later ones for the same rows. Were they all merged, rows that change
    # all the time would put their own repair off for ever.
    origin: str | None = None
    guarded: bool = False  # neither a person nor an event vouches that the rows have changed

    @property
    def id(self) -> str:
        """Equal for requests that cover the same rows, so that they merge."""
        covered = [self.table, self.keys, self.tenant, *["guarded"] * self.guarded]
        if self.origin:
            covered.append(self.origin)
        return hashlib.sha256(orjson.dumps(covered)).hexdigest()[:16]

    @property
    def scope(self) -> str:
        if self.keys is not None:
            return f"{len(self.keys)} row(s) of {self.table}"
        return self.table or (f"tenant {self.tenant}" if self.tenant else "everything")


def repairs_of(
    table: str, keys: Iterable[str], reason: str, origin: str | None = None
) -> list[Repair]:
    """Requests for these keys, each small enough for one mark."""
    groups: list[list[str]] = []
    size = 0
    for key in sorted(set(keys)):
        size += (own := bytes_of([key]))
        if not groups or len(groups[-1]) == KEYS_PER_REPAIR or size > BYTES_PER_REPAIR:
            groups.append([])
            size = own
        groups[-1].append(key)
    return [Repair(reason=reason, table=table, keys=tuple(some), origin=origin) for some in groups]


def bytes_of(keys: Sequence[str]) -> int:
    """What they take in a mark."""
    return len(orjson.dumps(keys)) - 1


def joined(requests: Iterable[Repair]) -> Repair:
    """One request in place of several of the same scope, or for keys of the same table."""
    first, *others = requests
    keys = {key for repair in (first, *others) for key in repair.keys or ()}
    return first.model_copy(update={"keys": tuple(sorted(keys))}) if others and keys else first


class _MarkRow(BaseModel):
    pipeline: str
    source: str
    partition: int
    stamped_at: Annotated[int, PlainValidator(to_microseconds)]
    repair: str | None = None


@dataclass(frozen=True)
class Mark:
    """Everything that Postgres committed before `stamped_at` precedes this in the partition."""

    pipeline: str
    source: str
    partition: int
    stamped_at: int
    previous: int | None  # the stamp that this one replaced
    repair: Repair | None


def read_mark(change: Change) -> Mark:
    try:
        row = _MarkRow.model_validate(change.after)
        previous = (change.before or {}).get("stamped_at")
        return Mark(
            row.pipeline,
            row.source,
            row.partition,
            row.stamped_at,
            to_microseconds(previous) if previous else None,
            _repair(row.repair, change.cut) if row.repair else None,
        )
    except (ValidationError, ValueError):
        raise BadRecord("not-a-change", "The event on the marks table is not a mark.") from None


def _repair(text: str, cut: bool) -> Repair:
    try:
        return Repair.model_validate_json(text)
    except ValidationError:
        if not cut:
            raise
        return Repair(reason="a repair's keys were too long for a record")
