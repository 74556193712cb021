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
from pipeline.settings import Settings, variable
from pipeline.settings.urls import with_login_encoded

Connection = psycopg.Connection[tuple[Any, ...]]

NOT_SET_UP = "Run `lineage setup`, or check LINEAGE_POSTGRES_URL and LINEAGE_NAME."
# Without row_security, a query that a policy would filter fails instead of showing fewer rows.
_SESSION = (
    "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET row_security = off; "
    "SET extra_float_digits = 1; SET default_transaction_isolation = 'read committed'"
)
# A failed connection has no SQLSTATE, only libpq's text. A connection that breaks during the
# handshake speaks of SSL too, but not in these words.
_TLS_REFUSED = re.compile(
    r"certificate|private key|alert unknown ca|does not support SSL|sslmode|sslrootcert"
)
_REFUSED = re.compile(r"authentication|password|not exist|pg_hba|not permitted to log in")


@contextmanager
def connect(settings: Settings) -> Iterator[Connection]:
    """An autocommit connection. Postgres's errors leave the block as CannotRun or TryLater."""
    # Its own exit would roll back, and so wait for ever on a stream that an error left open.
    with (
        sorted_errors(),
        closing(psycopg.connect(autocommit=True, **_options(settings))) as connection,
    ):
        _configure(connection)
        yield connection


@contextmanager
def sorted_errors() -> Iterator[None]:
    try:
        yield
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
        with sorted_errors(), pool.connection() as connection:
            yield connection

    with pool:
        yield lend


def _options(settings: Settings) -> dict[str, Any]:
    if not settings.has_postgres:
        raise CannotRun(
            "This needs Postgres, and LINEAGE_POSTGRES_URL is not set. With LINEAGE_TOPICS alone "
            "the graph follows Kafka, but cannot be compared with the rows or repaired from them."
        )
    given = parameters_of(settings, "postgres_url")
    if settings.postgres_password:
        given["password"] = settings.postgres_password.get_secret_value()
    defaults = {"connect_timeout": 5, "application_name": "lineage", "keepalives_idle": 30}
    return {**defaults, **given, "client_encoding": "UTF8"}


def parameters_of(settings: Settings, field: str) -> dict[str, Any]:
    """What the URL in this setting gives, under libpq's names."""
    try:
        return conninfo_to_dict(_as_libpq_takes_it(settings.require(field)))
    except (psycopg.Error, UnicodeError):
        # libpq's message would quote the URL, and so the password.
        raise CannotRun(
            f"{variable(field)} must look like postgresql://user:password@host:5432/database, "
            "with special characters in the password percent-encoded."
        ) from None


def _as_libpq_takes_it(url: str) -> str:
    """Drops a driver's name from the scheme, and encodes a password that was pasted as it is."""
    found = re.fullmatch(r"(?is)(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?://(.*)", url)
    return with_login_encoded(f"postgresql://{found[1]}") if found else url


def _configure(connection: Connection) -> None:
    connection.execute(_SESSION)


def _sort(error: psycopg.Error) -> PipelineError:
    message = str(error).strip().partition("\n")[0]
    if isinstance(error, psycopg.OperationalError):
        # Each address that was tried has a line, and the one that refused may not be the first.
        for line in [message] if error.sqlstate else str(error).splitlines():
            said = line.strip(" \t-.")
            if _TLS_REFUSED.search(said):
                return CannotRun(
                    f"TLS with Postgres failed: {said}. Check the host, sslmode, sslrootcert, "
                    "sslcert and sslkey in LINEAGE_POSTGRES_URL."
                )
            if _REFUSED.search(said):
                also = " and LINEAGE_POSTGRES_PASSWORD" * ("password" in said)
                return CannotRun(f"Postgres refused us: {said}. Check LINEAGE_POSTGRES_URL{also}.")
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
