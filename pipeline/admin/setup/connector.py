"""The connector for a database, and waiting until it streams."""

import re
import time

from pipeline.admin.setup.capture import captured_marks, captured_table
from pipeline.admin.setup.login import connector_login
from pipeline.changes.mapping import ColumnMapping, avro_name
from pipeline.changes.marks import MARKS
from pipeline.errors import CannotRun, TryLater
from pipeline.limits import within
from pipeline.postgres import marks
from pipeline.postgres.connection import Connection
from pipeline.postgres.numerics import numerics
from pipeline.postgres.slot import confirmed_through, read_slot, wal_end
from pipeline.projections import ALL_TABLES
from pipeline.settings import Settings
from pipeline.stream.connect import Connector, advice_for
from pipeline.stream.connector_options import password_reference
from pipeline.stream.definition import Captured, Room, definition

_START_SECONDS = 120
_RESTART_SECONDS = 10


def connector_config(
    settings: Settings,
    postgres: Connection,
    mapping: ColumnMapping,
    schemas: dict[str, str],
    partitions: int,
    room: Room = Room(),  # noqa: B008
) -> dict[str, str]:
    """It captures the projected columns and no others, so a large payload never enters Kafka."""
    login = connector_login(settings, postgres)
    captured = [captured_marks(schemas[MARKS], room.value_bytes)]
    for name, table in ALL_TABLES.items():
        if name in schemas:
            theirs, schema = mapping.by_name[name], schemas[name]
            numbers = numerics(postgres, schema, theirs.table) if theirs.extras else {}
            captured.append(captured_table(table, theirs, schema, numbers, room.value_bytes))
    _require_routable(captured, partitions, settings.encoding == "avro")
    return definition(settings, login, captured, partitions, room)


def _require_routable(tables: list[Captured], partitions: int, avro: bool) -> None:
    """Debezium adds up the hashes of all routing columns that a row has, whatever its table."""
    if partitions == 1:
        return
    routing = {table.tenant for table in tables}
    for table in tables:
        others = routing.intersection(table.columns) - {table.tenant}
        if table.tenant is None:
            why = "has one constant tenant"
        elif re.search(r"[.,]|^\s|\s$", table.tenant):
            why = "has a dot or a comma in the name of its tenant column"
        elif avro and avro_name(table.tenant) != table.tenant:
            why = "has a tenant column whose name Avro does not allow"
        elif others:
            why = f"has the column {others.pop()}, which is another table's tenant column"
        else:
            continue
        raise CannotRun(
            f"{table.schema}.{table.table} {why}, so its rows cannot be routed by tenant. "
            "That works with one partition only: set up a new pipeline with --partitions 1."
        )


def has_failed(connector: Connector) -> bool:
    status = connector.status()
    return status is not None and status.state == "FAILED"


def await_streaming(
    settings: Settings, postgres: Connection, connector: Connector, *, failed: bool = False
) -> None:
    """Returns once the slot exists: from then on no commit can be missed.

    A connector that had `failed` runs until it meets the cause again, so it has to get past all
    that is committed now. It confirms to the slot only what Kafka has acknowledged.
    """
    began = stamp_at = time.monotonic()
    goal = wal_end(postgres) if failed else 0
    confirmed: int | None = None  # until it has run

    def streams() -> bool:
        nonlocal confirmed, stamp_at
        status, slot = connector.status(), read_slot(postgres, settings.slot)
        # A task that was just restarted shows its old failure for a moment.
        if status and status.state == "FAILED" and time.monotonic() - began > _RESTART_SECONDS:
            advice = advice_for(status.error or "", password_reference(settings))
            raise CannotRun(
                f"The connector failed: {status.error}{advice} Mend that, and run this command "
                "again; if it has lost its place in the WAL, run `lineage recover`."
            )
        if not (status and status.state == "RUNNING" and slot and not slot.lost):
            return False
        confirmed = confirmed_through(postgres, settings.slot)
        if not failed or confirmed > goal:
            return True
        if time.monotonic() >= stamp_at:  # a quiet database gives it nothing to confirm
            marks.stamp(postgres, settings.name)
            stamp_at = time.monotonic() + 1
        return False

    if within(_START_SECONDS, streams, progress=lambda: confirmed):
        return
    if confirmed is not None:
        raise TryLater(
            "The connector has started again, but has not got past the place where it "
            "failed. It may be taking a snapshot. Follow it with `lineage status`."
        )
    raise TryLater(
        "The connector has not created its slot yet. Postgres holds that up until "
        "transactions that were already open have ended. Run this command again."
    )
