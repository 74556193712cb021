"""Tells a pooler that we cannot work through from a proxy that only passes connections on."""

import re
from contextlib import closing

import psycopg
from psycopg import errors

from pipeline.errors import CannotRun
from pipeline.postgres.connection import Connection, parameters_of
from pipeline.settings import Settings

_TRIES = 3  # under load, a pool may hand out the same sessions by chance


def require_direct(connection: Connection, settings: Settings) -> None:
    # Any pooler greets a client with a process id of its own making, but so does Neon's proxy.
    if connection.info.backend_pid == _backend(connection):
        return
    if _carries_the_connector(connection, settings) and _bars_replication(connection):
        harm = "replication cannot pass"
    elif _shares_sessions(connection):
        harm = "loses session settings"
    else:
        return
    raise CannotRun(
        f"LINEAGE_POSTGRES_URL leads to a connection pooler, which {harm}. "
        "Use the server's own address."
    )


def _carries_the_connector(connection: Connection, settings: Settings) -> bool:
    given = settings.connector_postgres_url
    theirs = parameters_of(settings, "connector_postgres_url") if given else {}
    ours = {"host": connection.info.host, "port": str(connection.info.port)}
    return settings.log.ours and all(theirs.get(key, ours[key]) == ours[key] for key in ours)


def _bars_replication(connection: Connection) -> bool:
    try:
        with _another(connection, replication="database") as sender:
            sender.execute("IDENTIFY_SYSTEM")
    except errors.SyntaxError:  # it was given an ordinary session
        return True
    except psycopg.Error as error:
        # If Postgres itself refuses our role, the request has got through.
        return bool(re.search(r"(?i)unsupported|(not|n't) support", str(error)))
    return False


def _shares_sessions(connection: Connection) -> bool:
    with _another(connection) as one, _another(connection) as other:
        first = _backend(one)
        for _ in range(_TRIES):
            try:
                with other.transaction():
                    if _backend(other) == first or _backend(one) != first:
                        return True
            except errors.ProtocolViolation:  # it pools by statement, and allows no transaction
                return True
    return False


def _another(connection: Connection, **more: str) -> closing[Connection]:
    given = connection.info.get_parameters() | {"password": connection.info.password} | more
    conninfo = psycopg.conninfo.make_conninfo("", **given)
    return closing(psycopg.connect(conninfo, autocommit=True, prepare_threshold=None))


def _backend(connection: Connection) -> int:
    pid: int = connection.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0]
    return pid
