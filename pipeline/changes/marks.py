"""Marks, and the repairs that they can carry through the log."""

import hashlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import orjson
from pydantic import BaseModel, ConfigDict, PlainValidator, ValidationError

from pipeline.changes.envelope import Change
from pipeline.changes.times import to_microseconds
from pipeline.errors import BadRecord

MARKS = "marks"
KEYS_PER_REPAIR = 500


class Repair(BaseModel):
    """A request to set rows right: some keys of a table, a table, a tenant, or everything."""

    model_config = ConfigDict(frozen=True)

    reason: str
    table: str | None = None
    keys: tuple[str, ...] | None = None
    tenant: str | None = None
    guarded: bool = False  # neither a person nor an event vouches that the rows have changed

    @property
    def id(self) -> str:
        """Equal for requests that cover the same rows, so that they merge."""
        covered = [self.table, self.keys, self.tenant, *["guarded"] * self.guarded]
        return hashlib.sha256(orjson.dumps(covered)).hexdigest()[:16]

    @property
    def scope(self) -> str:
        if self.keys is not None:
            return f"{len(self.keys)} row(s) of {self.table}"
        return self.table or (f"tenant {self.tenant}" if self.tenant else "everything")


def repairs_of(table: str, keys: Iterable[str], reason: str) -> list[Repair]:
    """Requests for these keys, each small enough for one mark."""
    remaining = iter(sorted(set(keys)))
    repairs = []
    while some := tuple(itertools.islice(remaining, KEYS_PER_REPAIR)):
        repairs.append(Repair(reason=reason, table=table, keys=some))
    return repairs


def joined(requests: Iterable[Repair]) -> Repair:
    """One request in place of several for keys of the same table."""
    first, *others = requests
    keys = {key for repair in (first, *others) for key in repair.keys or ()}
    return first.model_copy(update={"keys": tuple(sorted(keys))}) if others else first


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
            Repair.model_validate_json(row.repair) if row.repair else None,
        )
    except (ValidationError, ValueError):
        raise BadRecord("not-a-change", "The event on the marks table is not a mark.") from None
