"""One answer in the making: its transaction, and how far it can be trusted."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from typing import Any, LiteralString
from weakref import WeakKeyDictionary

from neo4j import Transaction
from psycopg import sql
from psycopg.errors import QueryCanceled

from pipeline.audit.amendments import Amendment
from pipeline.audit.contract import MAX_AMENDMENTS, MAX_LETTERS, Honest, Limit, OpenLetter
from pipeline.audit.flow.store import Store
from pipeline.bookkeeping import letters
from pipeline.bookkeeping.freshness import reading_fresh
from pipeline.bookkeeping.letter_states import LetterStates
from pipeline.bookkeeping.letters import Letter
from pipeline.errors import NotFound, PipelineError
from pipeline.graph.connection import Graph, TooMuch, scalar
from pipeline.postgres import history
from pipeline.postgres.connection import Connection, connect
from pipeline.postgres.payloads import Payloads
from pipeline.postgres.standby import Standby
from pipeline.projections.configuration import mapping_of
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.settings import Settings
from pipeline.text import moment

_ANY = """MATCH (n:Outcome) USING INDEX n:Outcome(tenant_id)
    WHERE n.tenant_id = $tenant RETURN 1 LIMIT 1"""
_LETTERS_READ = 10_000
_SEALING_LAG = timedelta(seconds=60)
_STANDBYS: WeakKeyDictionary[Graph, dict[object, Standby]] = WeakKeyDictionary()


class Reading:
    def __init__(
        self, settings: Settings, tx: Transaction, honest: Honest, ends: ExitStack, past: Standby
    ) -> None:
        self.settings, self.tx, self.honest = settings, tx, honest
        self.tenant = honest.tenant_id
        self.store = self.new_store()
        self.letters: list[Letter] = []  # the answer lists only the first
        self.began = datetime.now(UTC)
        self._ends, self._past = ends, past

    def new_store(self, warm: Store | None = None) -> Store:
        """A question about many flows takes one for each batch, so that memory stays flat."""
        return Store(self.tx, self.tenant, self.settings, warm)

    def apart(self, warm: Store) -> "Reading":
        """For a question within this one, which has its own rows, cuts and dead letters."""
        if self.settings.has_postgres and any(rule.same for rule in self.settings.rules):
            _ = self.payloads  # one connection for all
        own = copy(self)
        own.store = self.new_store(warm)
        own.honest = self.honest.model_copy(update={"truncated_by": []})
        return own

    def ask(self, query: LiteralString, /, **given: Any) -> Any:
        return scalar(self.tx, query, tenant=self.tenant, **given)

    @cached_property
    def postgres(self) -> Connection:
        """Opened only by a question that needs what the graph never holds."""
        connection = self._ends.enter_context(connect(self.settings))
        self._ends.enter_context(_in_time())
        connection.execute(f"SET statement_timeout = {self.settings.scan_timeout * 1000:.0f}")
        return connection

    @cached_property
    def payloads(self) -> Payloads:
        return Payloads(self.postgres, mapping_of(self.settings), self.tenant)

    @property
    def is_filling(self) -> bool:
        """Then any row may be missing."""
        return not (self.honest.complete_through or self.honest.read_through)

    @property
    def is_empty(self) -> bool:
        """Most often its name was mistyped."""
        return not self.ask(_ANY)

    @property
    def lettered(self) -> set[str]:
        """The outcomes whose row, or a link into which, has a dead letter."""
        return {outcome for letter in self.letters for outcome in letter.outcomes[-1:]}

    def cut(self, limit: Limit, reached: object = True) -> None:
        if reached and limit not in self.honest.truncated_by:
            self.honest.truncated_by.append(limit)

    def note_letters(self, **concerning: Any) -> None:
        found = letters.concerning(self.tx, self.tenant, _LETTERS_READ, **concerning)
        self.letters = self._undismissed(found)
        self.honest.dead_letters = [
            OpenLetter.model_validate(letter, from_attributes=True)
            for letter in self.letters[:MAX_LETTERS]
        ]
        self.cut("dead_letters", len(self.letters) > MAX_LETTERS or len(found) == _LETTERS_READ)

    def note_all_letters(self) -> None:
        """A letter does not say of what time or source its row was."""
        self.note_letters(tables=[OUTCOMES.name, LINKS.name])

    def note_amendments(self, flows: Iterable[str | None] = (), ids: Collection[str] = ()) -> None:
        self._note_amendments(partial(history.concerning, [*flows], ids))

    def note_amendments_in(self, since: datetime | None, until: datetime | None) -> None:
        self._note_amendments(partial(history.during, since, until))

    def _note_amendments(self, where: Callable[[], sql.Composable]) -> None:
        """An answer needs no Postgres, and so goes on without."""
        if not (self.settings.log.ours and self.settings.postgres_url):
            return
        try:
            through, found = self._past.read(
                lambda postgres: history.amendments(
                    postgres, self.tenant, where, MAX_AMENDMENTS + 1
                )
            )
        except PipelineError:
            self.honest.amendments = None
            return
        ahead = self.honest.complete_through
        self.honest.history_behind = bool(through and ahead and ahead - through > _SEALING_LAG)
        self.honest.amendments = [
            Amendment.model_validate_json(body).model_copy(update={"acknowledged": acknowledged})
            for body, acknowledged in found[:MAX_AMENDMENTS]
        ]
        self.cut("amendments", len(found) > MAX_AMENDMENTS)

    def missing(self, what: str) -> NotFound:
        hint = "If it is new, ask again with a wait (in a command, --wait 30)."
        if self.is_empty:
            hint += " The tenant has no outcomes at all, so check its name too."
        if self.is_filling:
            hint = "The graph is still being filled, or its data was lost: see `lineage status`."
        if self.honest.dead_letters:
            letter = self.honest.dead_letters[0]
            hint = f"A row of it could not be projected: {letter.reason} (dead letter {letter.id})"
        for one in (self.honest.amendments or [])[:1]:
            hint = f"It was amended at {moment(one.at)}: {one.reason} See `lineage history verify`."
        return NotFound(f"The tenant {self.tenant} has no {what}. {hint}")

    def _undismissed(self, found: list[Letter]) -> list[Letter]:
        """Dismissals are in Postgres. Without it, it is safer to list them all."""
        if found:
            with suppress(PipelineError):
                states = LetterStates.read(self.settings)
                return [letter for letter in found if states.of(letter) == "open"]
        return found


@contextmanager
def _in_time() -> Iterator[None]:
    try:
        yield
    except QueryCanceled as error:
        raise TooMuch("A search of the payloads ran out of time.") from error


def standby_of(settings: Settings, graph: Graph) -> Standby:
    """An auditor lives for one request, so its connection goes with the graph's."""
    own = _STANDBYS.setdefault(graph, {})
    return own.setdefault(settings.postgres_url, Standby(settings))


@contextmanager
def begin(settings: Settings, graph: Graph, tenant: str, timeout: float) -> Iterator[Reading]:
    with reading_fresh(graph, timeout) as (freshness, tx), ExitStack() as ends:
        honest = Honest(
            tenant_id=tenant,
            complete_through=freshness.complete_through,
            read_through=freshness.read_through,
        )
        yield Reading(settings, tx, honest, ends, standby_of(settings, graph))
