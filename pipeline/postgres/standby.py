"""One connection that is kept open, for work that can go on without Postgres."""

import threading
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

from psycopg.conninfo import make_conninfo
from pydantic import SecretStr

from pipeline.errors import PipelineError, TryLater
from pipeline.postgres.connection import Connection, connect, parameters_of
from pipeline.settings import Settings

T = TypeVar("T")


class Standby:
    """Failures take at most a tenth of the caller's time."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._trouble: tuple[float, PipelineError] | None = None  # with when to try again
        self._connection: Connection | None = None
        self._closing, self._turn = ExitStack(), threading.Lock()
        weakref.finalize(self, self._closing.close)

    def read(self, work: Callable[[Connection], T]) -> T:
        with self._turn:
            began = time.monotonic()
            if self._trouble and began < self._trouble[0]:
                raise TryLater(str(self._trouble[1]))
            try:
                return self._run(work)
            except PipelineError as error:
                now = time.monotonic()
                self._trouble = now + 9 * (now - began), error
                raise

    def _run(self, work: Callable[[Connection], T]) -> T:
        kept = self._connection
        try:
            if self._connection is None:
                self._connection = self._closing.enter_context(connect(self._impatient()))
                self._connection.execute("SET lock_timeout = '1s'")
            return work(self._connection)
        except Exception:
            self._connection = None
            if not (kept and kept.broken):
                with self._closing:  # closes it, and sorts the error
                    raise
        self._closing.close()
        return self._run(work)  # the server may have restarted while it lay idle

    def _impatient(self) -> Settings:
        """TCP takes a quarter of an hour to give up on a lost server."""
        given = {"tcp_user_timeout": 5_000} | parameters_of(self._settings, "postgres_url")
        url = SecretStr(make_conninfo("", **given))
        return self._settings.model_copy(update={"postgres_url": url})
