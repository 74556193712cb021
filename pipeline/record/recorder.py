"""Records an outcome and the links to its causes in one transaction."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Unpack

import psycopg
from psycopg.rows import tuple_row

from pipeline.record.outcomes import Cause, Outcome, Relation
from pipeline.record.statements import Tables
from pipeline.record.steps import About, Step, running, without_hiding

__all__ = ["AsyncRecorder", "Cause", "Outcome", "Recorder", "Relation"]


class Recorder:
    """Writes to the tables in `schema`: by default those on the search path, else our own."""

    def __init__(self, connection: psycopg.Connection[Any], schema: str | None = None) -> None:
        self._connection, self._tables = connection, Tables(schema)
        self._cursor = psycopg.RawCursor(connection, row_factory=tuple_row)
        self._turn = threading.RLock()

    def record(self, outcome: Outcome, causes: Iterable[Cause] = ()) -> None:
        """All or nothing. Outside autocommit it joins the caller's transaction, uncommitted.

        Recording the same outcome or link again changes nothing.
        """
        statements = self._tables.recording(outcome, list(causes))
        with self._turn:
            if _would_commit(self._connection):
                self._cursor.execute("SELECT")
            with self._connection.transaction(), suppress(StopIteration):
                statement = next(statements)
                while True:
                    self._cursor.execute(*statement)
                    statement = statements.send(self._cursor.fetchone() is not None)

    @contextmanager
    def step(self, source_id: str, **about: Unpack[About]) -> Iterator[Step]:
        """Records the block when it ends. A step within it is one that it invoked."""
        step = Step(source_id, **about)
        try:
            with running(step):
                yield step
        except BaseException as error:
            with without_hiding(error, source_id):
                self.record(step.outcome(), step.causes)
            raise
        self.record(step.outcome(), step.causes)


class AsyncRecorder:
    """The Recorder's calls, on an asynchronous connection. Tasks may share it."""

    def __init__(self, connection: psycopg.AsyncConnection[Any], schema: str | None = None) -> None:
        self._connection, self._tables = connection, Tables(schema)
        self._cursor = psycopg.AsyncRawCursor(connection, row_factory=tuple_row)
        self._turn = asyncio.Lock()

    async def record(self, outcome: Outcome, causes: Iterable[Cause] = ()) -> None:
        statements = self._tables.recording(outcome, list(causes))
        async with self._turn:
            if _would_commit(self._connection):
                await self._cursor.execute("SELECT")
            async with self._connection.transaction():
                with suppress(StopIteration):
                    statement = next(statements)
                    while True:
                        await self._cursor.execute(*statement)
                        statement = statements.send(await self._cursor.fetchone() is not None)

    @asynccontextmanager
    async def step(self, source_id: str, **about: Unpack[About]) -> AsyncIterator[Step]:
        step = Step(source_id, **about)
        try:
            with running(step):
                yield step
        except BaseException as error:
            with without_hiding(error, source_id):
                await self.record(step.outcome(), step.causes)
            raise
        await self.record(step.outcome(), step.causes)


def _would_commit(connection: psycopg.BaseConnection[Any]) -> bool:
    """A transaction block commits on its own, unless the caller's transaction has begun."""
    idle = connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE
    return idle and not connection.autocommit
