"""The replication slot, which keeps WAL until Debezium has read it."""

from contextlib import suppress
from dataclasses import dataclass

from psycopg import errors

from pipeline.errors import CannotRun
from pipeline.limits import within
from pipeline.postgres.connection import Connection, scalar


@dataclass(frozen=True)
class Slot:
    name: str
    active: bool
    wal_status: str | None
    retained_bytes: int | None

    @property
    def lost(self) -> bool:
        return self.wal_status == "lost"


def read_slot(connection: Connection, name: str) -> Slot | None:
    """The slot once it is ready for use. Raises CannotRun if it serves another database."""
    row = connection.execute(
        """SELECT database, active, wal_status, (pg_current_wal_lsn() - restart_lsn)::bigint,
            confirmed_flush_lsn IS NOT NULL
        FROM pg_replication_slots WHERE slot_name = %s""",
        (name,),
    ).fetchone()
    if row is None:
        return None
    database, active, wal_status, retained, ready = row
    if database != connection.info.dbname:
        raise CannotRun(
            f"The slot {name} streams the database {database}, but LINEAGE_POSTGRES_URL names "
            f"{connection.info.dbname}. Check that setting, or choose another LINEAGE_NAME."
        )
    return Slot(name, active, wal_status, retained) if ready or wal_status == "lost" else None


def wal_end(connection: Connection) -> int:
    return int(scalar(connection, "SELECT pg_current_wal_lsn() - '0/0'"))


def confirmed_through(connection: Connection, name: str) -> int:
    """The place in the WAL that the connector has stored as its own, or 0 without a slot."""
    query = "SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots WHERE slot_name = %s"
    return int(scalar(connection, query, name) or 0)


def slot_trouble(name: str, slot: Slot | None) -> str | None:
    if slot is None or slot.lost:
        return (
            f"The replication slot {name} is {'lost' if slot else 'missing'}, so changes do not "
            "reach Kafka. Run `lineage recover`."
        )
    if slot.wal_status == "unreserved":
        return (
            "The slot is past max_slot_wal_keep_size and will be lost at the next checkpoint. "
            "Get the connector running, or raise that limit."
        )
    return None


def drop_slot(connection: Connection, name: str) -> None:
    """Drop the slot if it exists, as soon as its stopped connector lets go of it."""

    def dropped() -> bool:
        with suppress(errors.ObjectInUse):
            connection.execute(
                """SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
                WHERE slot_name = %s AND database = current_database()""",
                (name,),
            )
            return True
        return False

    if not within(60, dropped):
        raise CannotRun(f"The slot {name} is still in use. Stop what reads it.")
