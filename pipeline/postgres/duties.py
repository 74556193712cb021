"""Jobs beside the workers, each of which only one of several commands does at a time."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from pipeline.errors import PipelineError
from pipeline.postgres.connection import Connection, scalar, sorted_errors
from pipeline.telemetry.logs import crash, log

_PAUSE, _REPEAT_SECONDS = 2, 300
# Or Postgres would keep the lock of a machine that is gone for two hours.
_KEEPALIVE = """SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 5;
    SET tcp_keepalives_count = 4; SET tcp_user_timeout = 40000"""


class Duty(IntEnum):
    WATCHING = 0x77617463
    KEEPING = 0x6B656570  # of history: held by the `run` that has a sealer, or is starting one
    SEALING = 0x7365616C
    EXPIRING = 0x65787069


def take(connection: Connection, duty: Duty, name: str = "") -> bool:
    """It is held until the connection ends."""
    query = "SELECT pg_try_advisory_lock(%s, hashtext(%s))"
    if taken := bool(scalar(connection, query, duty.value, name)):
        connection.execute(_KEEPALIVE)
    return taken


def is_taken(connection: Connection, duty: Duty) -> bool:
    query = """SELECT true FROM pg_locks WHERE locktype = 'advisory' AND classid = %s::oid
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
    return bool(scalar(connection, query, duty.value))


class Trouble:
    """No trouble of such a job stops the workers. Each is logged once."""

    def __init__(self, event: str, stop: threading.Event) -> None:
        self._event, self._stop = event, stop
        self._said, self._at = "", 0.0

    @contextmanager
    def outlasted(self) -> Iterator[None]:
        try:
            with sorted_errors():
                yield
        except Exception as error:
            known = isinstance(error, PipelineError)
            said = str(error) if known else type(error).__name__
            if said != self._said or time.monotonic() - self._at > _REPEAT_SECONDS:
                self._said, self._at = said, time.monotonic()
                log.warning(self._event, **({"why": said} if known else crash(error)))
            self._stop.wait(_PAUSE)
