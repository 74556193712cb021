"""The connector for a database, and waiting until it streams."""

import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress

from pipeline.changes.mapping import ColumnMapping, TableMapping, avro_name
from pipeline.changes.marks import MARKS
from pipeline.errors import CannotRun, TryLater
from pipeline.postgres import marks
from pipeline.postgres.connection import Connection
from pipeline.postgres.slot import read_slot
from pipeline.postgres.source import SourceTable
from pipeline.projections import ALL_TABLES
from pipeline.projections.shapes import Table
from pipeline.provision.login import connector_login
from pipeline.settings import Settings
from pipeline.stream.connect import Connector, advice_for
from pipeline.stream.definition import Captured, definition
from pipeline.stream.options import password_reference

_START_SECONDS = 120
_RESTART_SECONDS = 10
_UNCUT = ("time", "list", "integer", "float", "boolean")


def connector_config(
    settings: Settings,
    postgres: Connection,
    mapping: ColumnMapping,
    schemas: dict[str, str],
    partitions: int,
) -> dict[str, str]:
    """It captures the projected columns and no others, so a large payload never enters Kafka."""
    login = connector_login(settings, postgres)
    captured = [Captured(schemas[MARKS], MARKS, list(marks.COLUMNS), [], [])]
    captured += [
        _captured(table, mapping.by_name[name], schemas[name])
        for name, table in ALL_TABLES.items()
        if name in schemas
    ]
    _require_routable(captured, partitions, settings.encoding == "avro")
    return definition(settings, login, captured, partitions)


def _captured(table: Table, mapping: TableMapping, schema: str) -> Captured:
    """A column that is read in several ways is cut at the longest of their limits."""
    sources = [(mapping.source(name), type_) for name, type_ in table.columns.items()]
    whole = mapping.columns(
        n for n, type_ in table.columns.items() if n in table.key or type_ in _UNCUT
    )
    texts = [c for source, type_ in sources if type_ != "id" or source.path for c in source.columns]
    for source in mapping.extras.values():
        (texts if source.path or source.type in ("text", "json") else whole).extend(source.columns)
    ids = [column for source, _ in sources for column in source.columns]
    return Captured(
        schema,
        mapping.table,
        whole=list(dict.fromkeys(whole)),
        ids=[column for column in dict.fromkeys(ids) if column not in (*whole, *texts)],
        texts=[column for column in dict.fromkeys(texts) if column not in whole],
        tenant=next(iter(mapping.source("tenant_id").columns), None),
    )


def _require_routable(tables: list[Captured], partitions: int, avro: bool) -> None:
    """Debezium adds up the hashes of all routing columns that a row has, whatever its table."""
    if partitions == 1:
        return
    routing = {table.tenant for table in tables}
    for table in tables:
        others = routing.intersection(table.whole + table.ids + table.texts) - {table.tenant}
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


def uncaptured(config: Mapping[str, str], tables: Iterable[SourceTable]) -> list[str]:
    """The tables, or else the columns, that we read and that this connector leaves out."""
    lacking = []
    for table in tables:
        if _included(config, "schema", table.schema) and _included(config, "table", table.label):
            columns = (f"{table.label}.{column}" for column in table.their_types)
            lacking += [column for column in columns if not _included(config, "column", column)]
        else:
            lacking.append(table.label)
    return lacking


def _included(config: Mapping[str, str], kind: str, name: str) -> bool:
    def listed(patterns: str) -> bool:
        with suppress(re.error):
            return any(re.fullmatch(p.strip(), name, re.IGNORECASE) for p in patterns.split(","))
        return True  # only Java can read this pattern

    if included := config.get(f"{kind}.include.list"):
        return listed(included)
    return not listed(config.get(f"{kind}.exclude.list", ""))


def await_streaming(settings: Settings, postgres: Connection, connector: Connector) -> None:
    """Returns once the slot exists: from then on no commit can be missed."""
    began = time.monotonic()
    while True:
        status, waited = connector.status(), time.monotonic() - began
        slot = read_slot(postgres, settings.slot)
        if status and status.state == "RUNNING" and slot and not slot.lost:
            return
        # A task that was just restarted shows its old failure for a moment.
        if status and status.state == "FAILED" and waited > _RESTART_SECONDS:
            advice = advice_for(status.error or "", password_reference(settings))
            raise CannotRun(
                f"The connector failed: {status.error}{advice} Mend that, and run this command "
                "again; if it has lost its place in the WAL, run `lineage recover`."
            )
        if waited > _START_SECONDS:
            raise TryLater(
                "The connector has not created its slot yet. Postgres holds that up until "
                "transactions that were already open have ended. Run this command again."
            )
        time.sleep(0.1)
