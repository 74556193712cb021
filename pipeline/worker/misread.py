"""Tells the records in which someone else's connector has put values into the wrong columns.

At a new enum label Debezium describes the table anew from the catalog. That has the generated
columns, which the WAL lacks, so each value behind one slips forward. Such a record gives itself
away by having that column, even if it was dropped since. Our own connector is kept from the
catalog, and needs none of this.
"""

import time
from functools import lru_cache

from pipeline.changes.envelope import Change
from pipeline.changes.mapping import EXTRAS, ColumnMapping, avro_name
from pipeline.postgres import catalog
from pipeline.postgres.connection import connect
from pipeline.projections import TABLES
from pipeline.settings import Settings

_TRUSTED_SECONDS = 60


class Misread:
    def __init__(self, settings: Settings, mapping: ColumnMapping) -> None:
        self._settings, self._mapping = settings, mapping
        self._has_unsent = lru_cache(256)(self._ask)

    def __call__(self, change: Change) -> bool:
        """Asks Postgres when a table's records have other columns than before."""
        if change.operation == "snapshot":
            return False
        columns = tuple(change.after or change.before or ())
        # A column can stop being generated, so a yes is not kept for long.
        return self._has_unsent(change.table, columns, 0) and self._has_unsent(
            change.table, columns, time.monotonic() // _TRUSTED_SECONDS + 1
        )

    def _ask(self, table: str, columns: tuple[str, ...], _: float) -> bool:
        mapping = self._mapping.by_name[table]
        with connect(self._settings) as postgres:
            schema = catalog.locate(postgres, TABLES[table], mapping)
            found = catalog.columns_at_risk(postgres, schema, mapping.table) if schema else {}
        sent = {spelt: found[name] for name in found if name for spelt in (name, avro_name(name))}
        theirs = [name for name in columns if name not in (*mapping.mapped, EXTRAS)]
        while theirs and not sent.get(theirs[-1]):  # nothing stands behind these
            theirs.pop()
        return not all(sent.get(name, None not in found) for name in theirs)
