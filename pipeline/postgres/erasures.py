"""When rows were last erased. Every version of an erased row was committed before that."""

from pipeline.changes.times import to_microseconds
from pipeline.postgres.connection import Connection, scalar


def installed(connection: Connection) -> bool:
    return bool(scalar(connection, "SELECT to_regclass('lineage.erasures') IS NOT NULL"))


def note(connection: Connection) -> None:
    """Last in the transaction that deletes, since erasures take turns from here on."""
    connection.execute("SELECT lineage.note_erasure()")


def latest(connection: Connection) -> int:
    """In microseconds since 1970, or 0 if there was none."""
    moment = installed(connection) and scalar(connection, "SELECT erased_at FROM lineage.erasures")
    return to_microseconds(moment) if moment else 0
