"""`lineage history verify`: the log against itself, an earlier checkpoint, and the rows."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from pipeline.errors import CannotRun, TryLater
from pipeline.evidence.history import comparing, store, waiting
from pipeline.evidence.history.checkpoints import Checkpoint
from pipeline.evidence.history.examining import LISTED, Examination
from pipeline.evidence.history.judging import judge
from pipeline.evidence.history.report import Report
from pipeline.evidence.history.sealing import Withdrawals
from pipeline.evidence.history.store import Stored
from pipeline.evidence.history.survey import snapshot
from pipeline.evidence.history.versions import Sealed
from pipeline.evidence.history.waiting import PATIENCE
from pipeline.postgres import history
from pipeline.postgres.connection import Connection, connect
from pipeline.projections.configuration import mapping_of
from pipeline.reconcile.comparison import chunks
from pipeline.reconcile.sides import Progress, no_progress
from pipeline.settings import Settings


@dataclass
class Examined:
    examination: Examination
    stored: Stored
    tables: dict[str, Sealed]
    sealed_through: datetime | None
    stalled: str | None
    unsealed: int = 0  # rows that differ from the log, and are not on their way


# It is called within the snapshot that was examined.
Inside = Callable[[Connection, Examined], None]


@dataclass(frozen=True)
class Check:
    settings: Settings
    tenant: str
    earlier: Checkpoint | None = None
    patience: float = PATIENCE
    progress: Progress = no_progress

    def verify(
        self, key: Ed25519PublicKey | None = None, limit: int = LISTED, skip: int = 0
    ) -> Report:
        with self.examined() as found:
            if key and self.earlier and not self.earlier.is_signed_by(key):
                said = "The checkpoint was changed, or this key has not signed it."
                found.examination.flag("forged", said)
            return Report(
                **dict(found.examination.account(found.stored.checkpoint, limit, skip)),
                sealed_through=found.sealed_through,
                not_caught_up=found.stalled,
            )

    @contextmanager
    def examined(
        self, inside: Inside = lambda *_: None, *, survey: bool = False
    ) -> Iterator[Examined]:
        with connect(self.settings) as postgres, comparing.scratch() as file:
            is_on = bool(history.kept(postgres))
            # Whoever holds a checkpoint learns what is left, even if history was turned off.
            if not (self.earlier and history.state(postgres)):
                waiting.require_on(self.settings, postgres)
            stalled = self._catch_up(survey) if is_on else waiting.OFF
            since = store.now(postgres)[1]
            with snapshot(self.settings) as still:
                found = self._read(still, Examination(file, self.tenant, self.earlier), stalled)
                inside(still, found)
            if next(found.examination.heads.differences(), None):
                found.stalled = stalled or self._catch_up()
                self._judge_differences(postgres, found, since)
            yield found

    @contextmanager
    def settled(self, inside: Inside = lambda *_: None) -> Iterator[Examined]:
        """With all in the log, also what has bypassed the stream."""
        for survey in False, True:
            with self.examined(inside, survey=survey) as found:
                if found.stalled:
                    raise TryLater(f"History has not caught up. {found.stalled}")
                if not found.unsealed:
                    yield found
                    return
        raise CannotRun("Rows keep changing outside the stream. See `lineage history verify`.")

    def _catch_up(self, survey: bool = False) -> str | None:
        self.progress("waiting until all is sealed", 0)
        return waiting.catch_up(self.settings, self.patience, survey=survey)

    def _read(self, still: Connection, examination: Examination, stalled: str | None) -> Examined:
        if (state := history.state(still)) is None:
            raise CannotRun(waiting.OFF)
        stored = store.find(still, state, self.tenant)
        tables = Sealed.both(still, mapping_of(self.settings))
        with closing(stored.leaves(still)) as leaves:
            for some in chunks(leaves, 500):
                for leaf in some:
                    examination.take(leaf)
                self.progress("reading the log", len(some))
        examination.conclude(stored.checkpoint)
        examination.heads.compare(still, tables, self.tenant, self.progress)
        return Examined(examination, stored, tables, state.sealed_through, stalled)

    def _judge_differences(self, postgres: Connection, found: Examined, since: str) -> None:
        """While the stream stands still, only what would be a finding in any case is one."""
        examination = found.examination
        for some in chunks(examination.heads.differences()):
            withdrawals = Withdrawals(postgres)
            for one in comparing.standing(postgres, [found.stored.id], found.tables, some, since):
                found.unsealed += 1
                entry = comparing.as_entry(one, since) | ({"how": None} if found.stalled else {})
                if found.stalled and not one.present and withdrawals.has(one.table, one.values):
                    continue
                if amendment := judge(one.head and one.head.entry, entry):
                    amendment.reason += " The stream has not shown it." * bool(found.stalled)
                    examination.amended(amendment, one.head, entry, None)
