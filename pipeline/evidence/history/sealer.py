"""Follows the stream, and keeps its place in the transaction that stores the leaves."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from confluent_kafka import Message
from psycopg.types.json import Jsonb

from pipeline.changes.envelope import Change
from pipeline.changes.marks import MARKS, read_mark
from pipeline.changes.times import to_datetime, to_microseconds
from pipeline.errors import BadRecord, TryLater
from pipeline.evidence.history import sealing, store
from pipeline.evidence.history.erasing import Tombstones
from pipeline.evidence.history.sealing import Sealing, Step
from pipeline.evidence.history.survey import Survey, logs_of
from pipeline.evidence.history.versions import Sealed
from pipeline.postgres import duties, history
from pipeline.postgres.connection import Connection, connect, scalar
from pipeline.postgres.history import Reason, State
from pipeline.projections.configuration import mapping_of
from pipeline.settings import Settings
from pipeline.stream.following import Follower, following
from pipeline.stream.schema_registry import decoder_for
from pipeline.telemetry.logs import log

_ROUND_SECONDS, _LOOK_SECONDS = 0.5, 0.02
_RECORDS, _BYTES = 10_000, 16 * 1024 * 1024  # of a round
_MANY = 1_000  # records, from which even a round of marks is progress
_URGENCY: list[Reason | None] = [None, "unseen", "gap", "begun"]
# A process that is frozen loses its locks in the end.
_SESSION = "SET idle_session_timeout = '10min'; SET idle_in_transaction_session_timeout = '10min'"
_SAVE = """UPDATE lineage.history SET asked = false, since = %s, pipeline = %s, slot = %s,
    offsets = %s, marks = %s, survey = %s, sealed_through = %s, steps = steps + %s"""
_COLUMNS = """SELECT string_agg(concat(attrelid, '/', xmin), ' ' ORDER BY attrelid, attnum)
    FROM pg_attribute WHERE attrelid = ANY (%s::oid[])"""


@contextmanager
def sealer(settings: Settings) -> Iterator["Sealer | None"]:
    """None while another one runs, or if this pipeline keeps no history."""
    with connect(settings) as postgres:
        state = duties.take(postgres, duties.Duty.SEALING) and history.kept(postgres)
        if not state or not is_ours(postgres, state, settings):
            yield None
            return
        postgres.execute(_SESSION)
        with (
            following(settings, state.offsets, state.since) as follower,
            closing(Sealer(settings, postgres, state, follower)) as made,
        ):
            yield made


def is_ours(postgres: Connection, state: State, settings: Settings) -> bool:
    """Of two pipelines on one database, the first keeps history for as long as it has a slot."""
    query = "SELECT true FROM pg_replication_slots WHERE slot_name = %s"
    return settings.log.ours and (
        state.pipeline in (None, settings.name) or not scalar(postgres, query, state.slot)
    )


class Sealer:
    def __init__(
        self, settings: Settings, postgres: Connection, state: State, follower: Follower
    ) -> None:
        self._settings, self._postgres = settings, postgres
        self._state, self._follower = state, follower
        self._mapping = mapping_of(settings)
        self._decoder = decoder_for(settings, self._mapping)
        self._tables: dict[str, Sealed] = {}
        self._columns = ""
        self._survey: Survey | None = None
        self._again = False  # whether another survey has to follow this one
        self._gap: str | None = None  # one that the logs do not have yet
        self._beaten = 0.0
        self._tombstones = Tombstones(postgres, settings.slot)
        self._switched = state.since
        if follower.skipped:
            self._doubt("gap", "Records left Kafka before they were sealed.")
        elif state.pipeline and (follower.rewound or not state.offsets):
            # What it would read again may have been erased since.
            state.since, state.marks = max(state.since, state.sealed_through or state.since), {}
            self._doubt("gap", "History was off, or the topic is not as it was.")
        state.pipeline, state.slot = settings.name, settings.slot
        self._commit([], progress=False)

    def close(self) -> None:
        if self._survey:
            self._survey.close()
        self._survey = None

    def step(self) -> int:
        """Takes about a round's time, unless it has a survey to make. Returns the records read."""
        if records := self._read():
            self._describe()
            steps = [*self._steps(records)]
            if steps:
                sealing.await_visible(self._postgres, steps)
            self._commit(steps, progress=bool(steps) or len(records) > _MANY)
        if self._state.survey:
            self._advance_survey()
        elif records:
            self._tombstones.drop_spent(self._through)
        return len(records)

    def _read(self) -> list[tuple[Message, Change]]:
        """A round ends early at a mark, since someone may be waiting for it."""
        found: list[tuple[Message, Change]] = []
        size, marked = 0, set[int | None]()
        end, partitions = time.monotonic() + _ROUND_SECONDS, len(self._follower.offsets)
        while len(marked) < partitions or len(found) > _MANY:
            for record in self._follower.read(_LOOK_SECONDS):
                with suppress(BadRecord):
                    if isinstance(change := self._decoder.read(record), Change):
                        found.append((record, change))
                        size += len(record)
                        if change.table == MARKS:
                            marked.add(record.partition())
            if len(found) >= _RECORDS or size >= _BYTES or time.monotonic() > end:
                break
        return found

    def _describe(self) -> None:
        oids = [table.source.oid for table in self._tables.values()]
        if not oids or scalar(self._postgres, _COLUMNS, oids) != self._columns:
            self._columns = scalar(self._postgres, _COLUMNS, oids)
            self._tables = Sealed.both(self._postgres, self._mapping)

    def _steps(self, records: list[tuple[Message, Change]]) -> Iterator[Step]:
        since = to_microseconds(self._state.since)
        for record, change in records:
            table = self._tables.get(change.table)
            if change.snapshot:  # a survey takes its rows
                self._state.marks.pop(str(record.partition()), None)
                if (change.committed_at or since) >= since:
                    self._doubt("gap", "The connector took a new snapshot, as after a lost slot.")
            elif change.table == MARKS:
                with suppress(BadRecord):
                    self._take_mark(change, record.partition() or 0)
            elif table and change.operation != "snapshot" and (change.committed_at or 0) >= since:
                own = [*sealing.steps_of(change, table)]
                # A truncate names no row, nor does a delete without its replica identity.
                if not (own or change.after):
                    self._doubt("unseen")
                yield from own

    def _take_mark(self, change: Change, partition: int) -> None:
        mark = read_mark(change)
        if (mark.pipeline, mark.partition) != (self._settings.name, partition):
            return
        last = self._state.marks.get(str(partition), 0)
        self._state.marks[str(partition)] = mark.stamped_at
        if 0 < last < mark.stamped_at and mark.previous not in (None, last):
            self._doubt("gap", "Changes are missing from the stream, or Postgres was restored.")
        elif mark.repair and mark.repair.guarded and not mark.repair.keys:
            self._doubt("unseen")  # DDL may have changed rows

    def _doubt(self, reason: Reason, why: str = "") -> None:
        state, self._again = self._state, True
        if reason == "gap":
            self.close()
        if _URGENCY.index(reason) > _URGENCY.index(state.survey):
            state.survey, self._gap = reason, why or None

    @property
    def _through(self) -> int:
        partitions = range(len(self._follower.offsets))
        return min(self._state.marks.get(str(number), 0) for number in partitions)

    def _commit(self, steps: list[Step], *, progress: bool) -> None:
        postgres, state = self._postgres, self._state
        with postgres.transaction():
            stored = history.state(postgres, locked=True)
            if not (stored and stored.is_on and stored.since == self._switched):
                raise TryLater("History was turned off.")
            if stored.asked:
                self._doubt("unseen")
            if self._gap:
                log.warning("history has a gap", why=self._gap)
                with store.locked(postgres, store.tenants(postgres)) as logs:
                    for one in logs.values():
                        one.note("gap", why=self._gap)
            if steps:
                with logs_of(postgres, {step.tenant for step in steps}, state.survey) as logs:
                    Sealing(postgres, logs, state.survey).seal(steps)
            if not state.survey:
                self._claim(self._through)
            offsets, stamps = Jsonb(self._follower.offsets), Jsonb(state.marks)
            whose = state.since, state.pipeline, state.slot
            postgres.execute(
                _SAVE, (*whose, offsets, stamps, state.survey, state.sealed_through, int(progress))
            )
        self._gap, self._switched = None, state.since

    def _claim(self, stamp: int) -> None:
        if stamp and not self._state.has_sealed(stamp):
            self._state.sealed_through = to_datetime(stamp)

    def _advance_survey(self) -> None:
        state = self._state
        assert state.survey
        if self._survey is None:
            self._survey, self._again = Survey(self._settings, self._postgres, state.survey), False
        self._describe()
        if self._survey.advance(self._through, self._tables, self._beat):
            self._claim(self._survey.stamp)
            state.survey = "unseen" if self._again else None
            self.close()
            self._commit([], progress=True)

    def _beat(self) -> None:
        if time.monotonic() - self._beaten > 1:
            self._beaten = time.monotonic()
            self._postgres.execute("UPDATE lineage.history SET steps = steps + 1")
