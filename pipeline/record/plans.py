"""What is written when, and through which connection. No I/O, so both recorders share it.

A step has to outlive the application's transaction, and so is written apart from it. Only a success
that rests on that transaction is written within it.
"""

import logging
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import psycopg
from psycopg import sql
from psycopg.pq import TransactionStatus
from psycopg.types.json import Jsonb

from pipeline.record import statements, storable
from pipeline.record.outcomes import Cause, Outcome
from pipeline.record.statements import Statements, T, Tables
from pipeline.record.statuses import result_of
from pipeline.record.steps import Step
from pipeline.record.storable import ID_CHARACTERS

# `joined` is the application's transaction, begun if need be. `peek` begins none that stays open.
Through = Literal["joined", "peek", "apart"]
# Yields each transaction, and is sent its result or thrown its error.
Plan = Generator[tuple[Through, Statements[Any]], Any, T]

log = logging.getLogger("pipeline.record")

_CUT_SHORT = _BEGUN, _UNCOMMITTED = "started", "uncommitted"
_SESSION = """SELECT current_setting('transaction_isolation') LIKE 'read %',
    pg_current_xact_id_if_assigned() IS NOT NULL"""
# The lock may be the application's own, which it cannot give up while we wait.
_APART = """SELECT count(set_config(key, value, true))
    FROM jsonb_each_text($1::jsonb || '{"lock_timeout": "2s"}')"""


@dataclass
class Begun:
    """What a step has on record."""

    outcome_id: str | None = None  # of its unfinished row
    causes: list[Cause] = field(default_factory=list)
    joined: bool = False  # there was no other way to write
    attempt: int = 1  # the latest that its id had, which alone it may be a repeat of


class Planner:
    def __init__(self, connection: psycopg.BaseConnection[Any], schema: str | None) -> None:
        self._connection, self._schema = connection, schema
        self._found: Tables | None = None
        self._settings: dict[str, str] = {}

    def record(self, outcome: Outcome, causes: Sequence[Cause], apart: bool) -> Plan[str]:
        if apart:
            tables, _ = yield from self._look_around()
            return (yield from self._apart(lambda: tables.recording(outcome, causes)))
        self._found = self._found or (yield "joined", statements.locate(self._schema))
        recorded: str = yield "joined", self._found.recording(outcome, causes)
        return recorded

    def begin(self, step: Step, begun: Begun) -> Plan[None]:
        """What cannot be recorded at all raises here, before any work is done."""
        tables, sees_commits = yield from self._look_around()
        in_place = sees_commits and (tables.ours or tables.may_update)
        try:
            yield from self._apart(lambda: _begin(tables, step, begun, in_place))
        except (psycopg.IntegrityError, psycopg.DataError):
            if tables.ours:  # another table may only have no room for an unfinished row
                raise
        except psycopg.Error as error:
            if self._is_free or self._state is TransactionStatus.INERROR:
                raise
            log.warning("%s is recorded within your transaction: %s", step.source_id, error)
            begun.joined = True
            yield "joined", _begin(tables, step, begun, in_place=tables.ours or tables.may_update)

    def end(self, step: Step, begun: Begun) -> Plan[None]:
        outcome, causes = step.outcome(), [*filter(_can_be_stored, step.causes)]
        if len(causes) < len(step.causes):
            log.error("%s is recorded without a cause that is no id", step.source_id)
        for read, cause in step.reads.of(outcome):
            with suppress(psycopg.IntegrityError, psycopg.DataError):  # a table may have no room
                yield from self.record(read, [], apart=not begun.joined)
                causes.append(cause)
        try:
            step.outcome_id = yield from self._end(outcome, causes, begun)
        except Exception as error:
            if isinstance(error, psycopg.OperationalError) and not _too_large(error):
                raise
            log.error("%s is recorded without its summary and payload: %s", step.source_id, error)
            bare = replace(outcome, status=outcome.status or "unknown", summary=None, payload=None)
            step.outcome_id = yield from self._end(bare, causes, begun)
        step.offer()

    def _end(self, outcome: Outcome, causes: list[Cause], begun: Begun) -> Plan[str]:
        tables = yield from self._tables()
        sees_commits, has_written = True, False
        if outcome.status and result_of(outcome.status) in ("success", "unknown"):
            if self._state is TransactionStatus.INERROR:
                outcome = replace(outcome, status="rolled_back")
            elif self._state in (TransactionStatus.INTRANS, TransactionStatus.ACTIVE):
                sees_commits, has_written = yield "peek", _one(_SESSION)
        if not (has_written or begun.joined):
            return (yield from self._apart(lambda: _finish(tables, outcome, causes, begun)))
        if begun.outcome_id and not begun.joined:
            # This is what stays if the transaction does not commit.
            left = replace(outcome, outcome_id=begun.outcome_id, status=_UNCOMMITTED)
            with suppress(psycopg.Error):
                if begun.outcome_id == outcome.outcome_id:
                    yield from self._apart(lambda: tables.finishing(left))
                yield from self._apart(lambda: tables.linking(left, causes))
                begun.causes = [*causes]
            if not sees_commits and begun.outcome_id == outcome.outcome_id:
                # An update would fail here, or take locks that make the application's commit fail.
                outcome = replace(outcome, outcome_id=statements.id_beside(outcome, 0))
        recorded: str = yield "joined", _finish(tables, outcome, causes, begun)
        return recorded

    def _look_around(self) -> Plan[tuple[Tables, bool]]:
        """With whether the application's transaction sees what others commit.

        Its role, and the settings that row-level security reads, go along to our own connection.
        """
        if self._is_free or self._state in (TransactionStatus.INERROR, TransactionStatus.UNKNOWN):
            return (yield from self._tables()), True
        self._settings = yield "peek", _shown("transaction_isolation", "role", "search_path")
        sees_commits = self._settings.pop("transaction_isolation").startswith("read ")
        tables = yield from self._tables()
        for name in tables.guarded_by:
            with suppress(psycopg.errors.UndefinedObject):
                self._settings |= yield "peek", _shown(name)
        return tables, sees_commits

    def _tables(self) -> Plan[Tables]:
        if self._found is None:
            try:
                self._found = yield from self._apart(lambda: statements.locate(self._schema))
            except psycopg.Error:  # they may exist only within the application's transaction
                self._found = yield "peek", statements.locate(self._schema)
        return self._found

    def _apart(self, work: Callable[[], Statements[T]]) -> Plan[T]:
        def prepared() -> Statements[T]:
            yield _APART, [Jsonb(self._settings)]
            return (yield from work())

        done: T
        try:
            done = yield ("peek", work()) if self._is_free else ("apart", prepared())
        except psycopg.OperationalError as error:
            if not (error.sqlstate or "08").startswith(("08", "57P")):
                raise
            done = yield "apart", prepared()  # the connection was lost, as idle ones are
        return done

    @property
    def _state(self) -> TransactionStatus:
        return TransactionStatus(self._connection.pgconn.transaction_status)

    @property
    def _is_free(self) -> bool:
        """Then the application's connection is as good as one of our own."""
        return self._connection.autocommit and self._state is TransactionStatus.IDLE


def _begin(tables: Tables, step: Step, begun: Begun, in_place: bool) -> Statements[None]:
    outcome, causes = replace(step.outcome(), status=_BEGUN, ended_at=None), [*step.causes]
    if step.may_repeat:
        last = None
        for number, attempt in statements.attempts(outcome):
            if not (found := (yield from tables.stored(attempt))):
                break
            last = number, attempt.outcome_id, found[0]
        if last:
            number, id_, status = last
            if result_of(status) not in ("failure", "paused") and status not in _CUT_SHORT:
                begun.attempt = number
                return  # Only its end tells a repeat from another attempt.
            causes.append(Cause(id_, "contributed-to", {"next_attempt": number + 1}))
            outcome = attempt
    own_id = outcome.outcome_id
    if not in_place:  # the end needs a row of its own, and that one gets the id
        outcome = replace(outcome, outcome_id=statements.id_beside(outcome, 0))
    begun.outcome_id = yield from tables.recording(outcome, causes)
    step.outcome_id, step.causes, begun.causes = own_id, causes, [*causes]


def _finish(tables: Tables, outcome: Outcome, causes: list[Cause], begun: Begun) -> Statements[str]:
    if begun.outcome_id == outcome.outcome_id:
        if (yield from tables.finishing(outcome)):
            yield from tables.linking(outcome, [one for one in causes if one not in begun.causes])
            return outcome.outcome_id
    elif begun.outcome_id:
        causes = [*causes, Cause(begun.outcome_id, "contributed-to", {"finishes": True})]
    return (yield from tables.recording(outcome, causes, begun.attempt))


def _can_be_stored(cause: Cause) -> bool:
    id_ = "" if cause.outcome_id is None else str(cause.outcome_id)
    return 0 < len(id_) <= ID_CHARACTERS and storable.text(id_) == id_


def _shown(*names: str) -> Statements[dict[str, str]]:
    """Unlike a query, this leaves the application free to SET TRANSACTION."""
    found = {}
    for name in names:
        (found[name],) = yield f"SHOW {sql.Identifier(*name.split('.')).as_string()}", []
    return found


def _one(statement: str, *values: object) -> Statements[Any]:
    return (yield statement, [*values])


def _too_large(error: psycopg.Error) -> bool:
    return (error.sqlstate or "").startswith("54")
