"""Connections, and Postgres's errors sorted into our kinds of failure."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any, LiteralString

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from pipeline.errors import CannotRun, PipelineError, TryLater
from pipeline.settings import Settings
from pipeline.urls import with_login_encoded

Connection = psycopg.Connection[tuple[Any, ...]]

NOT_SET_UP = "Run `lineage setup`, or check LINEAGE_POSTGRES_URL and LINEAGE_NAME."
# Without row_security, a query that a policy would filter fails instead of showing fewer rows.
_SESSION = (
    "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET row_security = off; "
    "SET extra_float_digits = 1; SET default_transaction_isolation = 'read committed'"
)


@contextmanager
def connect(settings: Settings) -> Iterator[Connection]:
    """An autocommit connection. Postgres's errors leave the block as CannotRun or TryLater."""
    try:
        # Its own exit would roll back, and so wait for ever on a stream that an error left open.
        with closing(psycopg.connect(autocommit=True, **_options(settings))) as connection:
            _configure(connection)
            yield connection
    except psycopg.Error as error:
        raise _sort(error) from error


@contextmanager
def pooled(settings: Settings) -> Iterator[Callable[[], AbstractContextManager[Connection]]]:
    """Like `connect`, for a server: the function that it yields lends a connection."""
    pool = ConnectionPool[Connection](
        kwargs={"autocommit": True, **_options(settings)},
        configure=_configure,
        check=ConnectionPool.check_connection,
        min_size=1,
        max_size=4,
        timeout=3,
        reconnect_timeout=2,  # or its back-off would outlast an outage by minutes
        open=False,
    )

    @contextmanager
    def lend() -> Iterator[Connection]:
        try:
            with pool.connection() as connection:
                yield connection
        except psycopg.Error as error:
            raise _sort(error) from error

    with pool:
        yield lend


def _options(settings: Settings) -> dict[str, Any]:
    if not settings.has_postgres:
        raise CannotRun(
            "This needs Postgres, and LINEAGE_POSTGRES_URL is not set. With LINEAGE_TOPICS alone "
            "the graph follows Kafka, but cannot be compared with the rows or repaired from them."
        )
    try:
        given = conninfo_to_dict(_as_libpq_takes_it(settings.require("postgres_url")))
    except (psycopg.Error, UnicodeError):
        # libpq's message would quote the URL, and so the password.
        raise CannotRun(
            "LINEAGE_POSTGRES_URL must look like postgresql://user:password@host:5432/database, "
            "with special characters in the password percent-encoded."
        ) from None
    defaults = {"connect_timeout": 5, "application_name": "lineage", "keepalives_idle": 30}
    return {**defaults, **given, "client_encoding": "UTF8"}


def _as_libpq_takes_it(url: str) -> str:
    """Drops a driver's name from the scheme, and encodes a password that was pasted as it is."""
    found = re.fullmatch(r"(?is)(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?://(.*)", url)
    return with_login_encoded(f"postgresql://{found[1]}") if found else url


def _configure(connection: Connection) -> None:
    connection.execute(_SESSION)


def _sort(error: psycopg.Error) -> PipelineError:
    message = str(error).strip().partition("\n")[0]
    if isinstance(error, psycopg.OperationalError):
        # A failed connection has no SQLSTATE, only libpq's text.
        if any(sign in message for sign in ("authentication", "password", "not exist", "pg_hba")):
            return CannotRun(f"Postgres refused us: {message}. Check LINEAGE_POSTGRES_URL.")
        return TryLater(
            f"Postgres does not answer: {message}. Check that it runs, and LINEAGE_POSTGRES_URL."
        )
    if isinstance(error, errors.UndefinedTable | errors.InvalidSchemaName):
        return CannotRun(f"Postgres says: {message}. {NOT_SET_UP}")
    if isinstance(error, errors.InsufficientPrivilege):
        return CannotRun(
            f"Postgres says: {message}. Grant this role what it lacks; "
            "`lineage setup --dry-run` prints the SQL for a DBA."
        )
    return CannotRun(f"Postgres says: {message}.")


def scalar(connection: Connection, query: LiteralString, *parameters: Any) -> Any:
    """The one value that a query returns, or None if it returns no row."""
    row = connection.execute(query, parameters or None).fetchone()
    return None if row is None else row[0]
