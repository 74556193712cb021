"""Takes erased rows out of our topics, by cutting each partition after its last such record."""

from collections.abc import Callable, Iterator
from datetime import datetime

from confluent_kafka import Message
from pydantic import BaseModel

from pipeline.bookkeeping import checkpoints, letters
from pipeline.bookkeeping.waiting import pass_mark
from pipeline.changes.envelope import Change
from pipeline.changes.times import to_microseconds
from pipeline.errors import BadRecord, CannotRun, TryLater
from pipeline.evidence.erasure.erased import Erased
from pipeline.evidence.history import waiting
from pipeline.evidence.history.erasing import Tombstones
from pipeline.limits import within
from pipeline.postgres import history, marks
from pipeline.postgres.slot import confirmed_through, wal_end
from pipeline.projections.configuration import mapping_of
from pipeline.reconcile.sides import Progress, Sides
from pipeline.stream.cutting import Cutter
from pipeline.stream.retention import expiry, kept_for
from pipeline.stream.schema_registry import decoder_for

_CONNECTOR_SECONDS = 150  # Connect stores its position once a minute by default
_WORKER_SECONDS = 60
_REPORTED = 10_000


class Copies(BaseModel):
    """Old versions of the rows, in one Kafka topic."""

    topic: str
    remain: bool = True
    cut: dict[int, int] = {}  # where each partition that was cut begins now
    not_cut: str | None = None  # why not, if it should have been
    expire_by: datetime | None = None  # without a time they stay, or it is unknown
    why_not: str | None = None


class Topics:
    def __init__(self, sides: Sides, erased: Erased, progress: Progress) -> None:
        self._sides, self._settings = sides, sides.settings
        self._erased = erased
        self._progress = progress
        self._cutter = Cutter(self._settings)
        self._decoder = decoder_for(self._settings, mapping_of(self._settings))
        self._unread: str | None = None

    def learn(self) -> None:
        """Add to what was erased the rows that only the log still knows."""
        settings = self._settings
        records = self._records(
            settings.changes_topic if settings.log.ours else settings.dead_letter_topic
        )
        try:
            self._erased.learn(one for one in map(self._read, records) if isinstance(one, Change))
        except (CannotRun, TryLater) as error:
            self._unread = str(error)

    def cut(self, letter_ids: set[str]) -> list[Copies]:
        """`letter_ids` are those of the erased rows."""
        settings = self._settings
        found = [self.remaining(topic) for topic in sorted(settings.topics)]
        found = found or [self._attempt(settings.changes_topic, self._cut_changes)]
        topic = settings.dead_letter_topic
        return [*found, self._attempt(topic, lambda: self._cut_letters(letter_ids))]

    def remaining(self, topic: str, not_cut: str | None = None) -> Copies:
        try:
            expire_by = expiry(kept_for(self._cutter, topic))
            why_not = None if expire_by else "Its retention has no time limit."
        except (CannotRun, TryLater) as error:
            expire_by, why_not = None, str(error)
        return Copies(topic=topic, not_cut=not_cut, expire_by=expire_by, why_not=why_not)

    def _attempt(self, topic: str, cut: Callable[[], dict[int, int]]) -> Copies:
        if self._unread:
            return self.remaining(topic, self._unread)
        try:
            return Copies(topic=topic, remain=False, cut=cut())
        except (CannotRun, TryLater) as error:
            return self.remaining(topic, str(error))

    def _cut_changes(self) -> dict[int, int]:
        self._await_connector()
        # A mark's record repeats the repair of the one before, so one more has to be in the log.
        if pass_mark(self._settings, self._sides.graph) is None:
            raise TryLater("No worker is catching up.")
        topic = self._settings.changes_topic
        before, postgres = self._needed(topic, self._holds), self._sides.postgres
        tombstones = Tombstones(postgres, self._settings.slot)
        # A cut ahead of the sealer would be a gap in other tenants' history.
        if why := waiting.catch_up(self._settings):
            raise TryLater(f"History has not caught up. {why}")
        state = history.kept(postgres)
        if state and state.sealed_through and state.slot == self._settings.slot:
            tombstones.drop_spent(to_microseconds(state.sealed_through))
        if before:
            self._await_workers(before)
            self._cutter.cut(topic, before)
        return before

    def _cut_letters(self, letter_ids: set[str]) -> dict[int, int]:
        def holds(copy: Message) -> bool:
            return _header(copy, "id") in letter_ids or self._holds(copy)

        topic, graph = self._settings.dead_letter_topic, self._sides.graph
        if not (before := self._needed(topic, holds)):
            return {}
        self._cutter.cut(topic, dict.fromkeys(before, 0))
        copies = {
            (letter.id, letter.copy_partition, letter.copy_offset)
            for letter in letters.find(graph, state="open")
        }
        old = []

        def worth_keeping() -> Iterator[Message]:
            for copy in self._cutter.records(topic, before):
                place = _header(copy, "id"), copy.partition() or 0, copy.offset() or 0
                if place in copies and not holds(copy):
                    old.append(place)
                    yield copy

        new = self._cutter.append_again(worth_keeping())
        moves = list(zip(old, new, strict=True))
        graph.write(lambda tx: letters.move_copies(tx, moves))
        self._cutter.cut(topic, before)
        return before

    def _needed(self, topic: str, holds: Callable[[Message], bool]) -> dict[int, int]:
        found = filter(holds, self._records(topic))
        return {record.partition() or 0: (record.offset() or 0) + 1 for record in found}

    def _records(self, topic: str) -> Iterator[Message]:
        for count, record in enumerate(self._cutter.records(topic), 1):
            if count % _REPORTED == 0:
                self._progress(f"reading {topic}", _REPORTED)
            yield record

    def _holds(self, record: Message) -> bool:
        if isinstance(change := self._read(record), Change):
            return self._erased.is_in(change)
        return self._erased.may_be_in((record.key() or b"") + (record.value() or b""))

    def _read(self, record: Message) -> object:
        topic = _header(record, "origin.topic") or record.topic() or ""
        headers = list(dict(record.headers() or ()).items())
        try:
            return self._decoder.decode(record.value(), record.key(), headers, topic)
        except BadRecord as bad:
            return bad

    def _await_connector(self) -> None:
        """If it restarted before it has stored its position, it would send the rows again."""
        postgres, settings = self._sides.postgres, self._settings
        position = wal_end(postgres)
        self._progress("waiting for the connector", 0)

        def stored() -> bool:
            marks.stamp(postgres, settings.name)  # it stores one only with a record
            return confirmed_through(postgres, settings.slot) >= position

        if not within(_CONNECTOR_SECONDS, stored, 0.5):
            raise TryLater("The connector has not stored its position past the deletes.")

    def _await_workers(self, before: dict[int, int]) -> None:
        """A checkpoint or a group's offset before the cut would cost a repair of everything."""

        def passed() -> bool:
            stored = checkpoints.read_all(self._sides.graph)
            readers = {c.partition: c.next_offset for _, c in stored}, self._cutter.group_offsets()
            return all(at.get(p, 0) >= offset for at in readers for p, offset in before.items())

        if not within(_WORKER_SECONDS, passed):
            raise TryLater("The workers have not read past these records.")


def _header(record: Message, name: str) -> str:
    value = dict(record.headers() or ()).get(f"lineage.{name}") or b""
    return value if isinstance(value, str) else value.decode(errors="replace")
