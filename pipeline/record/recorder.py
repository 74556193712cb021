"""The two recorders, which carry out the plans on a blocking and on an asynchronous connection."""

import asyncio
import threading
import weakref
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Generator,
    Iterable,
    Iterator,
)
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Unpack

import psycopg
from psycopg.rows import tuple_row

from pipeline.record import nesting
from pipeline.record.outcomes import Cause, Outcome
from pipeline.record.plans import Begun, Plan, Planner, Through, log
from pipeline.record.statements import Statements, T
from pipeline.record.steps import About, Step

_WITHOUT_ROWS = ("SAVEPOINT", "ROLLBACK")


class Recorder:
    """Writes to the tables in `schema`: by default those on the search path, else our own."""

    def __init__(self, connection: psycopg.Connection[Any], schema: str | None = None) -> None:
        self._connection, self._planner = connection, Planner(connection, schema)
        self._login = _login(connection)
        self._own: psycopg.Connection[Any] | None = None
        self._turn = threading.RLock()

    def record(self, outcome: Outcome, causes: Iterable[Cause] = (), *, apart: bool = False) -> str:
        """All or nothing. Outside autocommit it joins the caller's transaction, unless `apart`.

        Returns the id that it is stored under, which for a further attempt is a new one.
        """
        return self._run(self._planner.record(outcome, list(causes), apart))

    @contextmanager
    def step(self, source_id: str, **about: Unpack[About]) -> Iterator[Step]:
        """Records the block as it begins and ends. A step within it is one that it invoked."""
        step, begun = Step(source_id, nesting.enclosing(), **about), Begun()
        self._run(self._planner.begin(step, begun))
        try:
            with nesting.running(step):
                yield step
        except BaseException as error:
            step.raised(error)
            raise
        finally:
            with _only_logged(step):
                self._run(self._planner.end(step, begun))

    def _run(self, plan: Plan[T]) -> T:
        with self._turn:
            return _drive(plan, self._transact)

    def _transact(self, through: Through, statements: Statements[T]) -> T:
        connection = self._own_connection() if through == "apart" else self._connection
        cursor = psycopg.RawCursor(connection, row_factory=tuple_row)

        def execute(statement: str, values: list[Any]) -> Any:
            cursor.execute(statement.encode(), values)
            return None if statement.startswith(_WITHOUT_ROWS) else cursor.fetchone()

        if through == "joined" and _would_commit(connection):
            cursor.execute("SELECT")
        with connection.transaction():
            return _drive(statements, execute)

    def _own_connection(self) -> psycopg.Connection[Any]:
        if self._own is None or self._own.closed:
            self._own = psycopg.connect(**self._login)
            weakref.finalize(self, self._own.pgconn.finish)
        return self._own


class AsyncRecorder:
    """The Recorder's calls, on an asynchronous connection. Tasks may share it."""

    def __init__(self, connection: psycopg.AsyncConnection[Any], schema: str | None = None) -> None:
        self._connection, self._planner = connection, Planner(connection, schema)
        self._login = _login(connection)
        self._own: psycopg.AsyncConnection[Any] | None = None
        self._turn = asyncio.Lock()
        self._writing: set[asyncio.Task[None]] = set()

    async def record(
        self, outcome: Outcome, causes: Iterable[Cause] = (), *, apart: bool = False
    ) -> str:
        return await self._run(self._planner.record(outcome, list(causes), apart))

    @asynccontextmanager
    async def step(self, source_id: str, **about: Unpack[About]) -> AsyncIterator[Step]:
        step, begun = Step(source_id, nesting.enclosing(), **about), Begun()
        beginning = self._start(self._run(self._planner.begin(step, begun)))

        async def end() -> None:
            await asyncio.wait([beginning])
            if not beginning.exception():
                with _only_logged(step):
                    await self._run(self._planner.end(step, begun))

        try:
            await asyncio.shield(beginning)
            with nesting.running(step):
                yield step
        except BaseException as error:
            step.raised(error)
            raise
        finally:
            await _to_its_end(self._start(end()))

    def _start(self, writing: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """In a task of its own, so that a timeout cannot leave a step half recorded."""
        task = asyncio.create_task(writing)
        self._writing.add(task)
        task.add_done_callback(self._writing.discard)
        return task

    async def _run(self, plan: Plan[T]) -> T:
        async with self._turn:
            return await _drive_async(plan, self._transact)

    async def _transact(self, through: Through, statements: Statements[T]) -> T:
        connection = await self._own_connection() if through == "apart" else self._connection
        cursor = psycopg.AsyncRawCursor(connection, row_factory=tuple_row)

        async def execute(statement: str, values: list[Any]) -> Any:
            await cursor.execute(statement.encode(), values)
            return None if statement.startswith(_WITHOUT_ROWS) else await cursor.fetchone()

        if through == "joined" and _would_commit(connection):
            await cursor.execute("SELECT")
        async with connection.transaction():
            return await _drive_async(statements, execute)

    async def _own_connection(self) -> psycopg.AsyncConnection[Any]:
        if self._own is None or self._own.closed:
            self._own = await psycopg.AsyncConnection.connect(**self._login)
            weakref.finalize(self, self._own.pgconn.finish)
        return self._own


def _drive(asking: Generator[Any, Any, T], answer: Callable[..., Any]) -> T:
    try:
        asked = next(asking)
        while True:
            try:
                reply = answer(*asked)
            except Exception as error:
                asked = asking.throw(error)
            else:
                asked = asking.send(reply)
    except StopIteration as stop:
        result: T = stop.value
        return result


async def _drive_async(asking: Generator[Any, Any, T], answer: Callable[..., Awaitable[Any]]) -> T:
    try:
        asked = next(asking)
        while True:
            try:
                reply = await answer(*asked)
            except Exception as error:
                asked = asking.throw(error)
            else:
                asked = asking.send(reply)
    except StopIteration as stop:
        result: T = stop.value
        return result


async def _to_its_end(task: asyncio.Task[None]) -> None:
    """Even if cancelled: the task may be using the connection, which the caller takes next."""
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise


@contextmanager
def _only_logged(step: Step) -> Iterator[None]:
    """The work is done. Raising now would invite the caller to do it again."""
    try:
        yield
    except Exception:
        log.exception("The end of %s (%s) could not be recorded", step.source_id, step.outcome_id)


def _login(connection: psycopg.BaseConnection[Any]) -> dict[str, Any]:
    given = {one.keyword.decode(): one.val.decode() for one in connection.pgconn.info if one.val}
    return given | {"autocommit": True, "prepare_threshold": connection.prepare_threshold}


def _would_commit(connection: psycopg.BaseConnection[Any]) -> bool:
    """A transaction block commits on its own, unless the caller's transaction has begun."""
    idle = connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE
    return idle and not connection.autocommit
