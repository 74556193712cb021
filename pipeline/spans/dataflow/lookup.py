"""Asks the stored fingerprints which spans held a value. It only reads."""

from collections.abc import Collection, Iterator

from pipeline.postgres.connection import Connection, scalar
from pipeline.record import values
from pipeline.spans.dataflow import keeping
from pipeline.spans.dataflow.clues import Clue
from pipeline.spans.dataflow.fingerprints import Fingerprints

_HOLDING = "SELECT clues FROM lineage.traces WHERE tenant_id = %s AND identifiers && %s::bigint[]"
_OF_FLOWS = "SELECT clues FROM lineage.traces WHERE tenant_id = %s AND flow = ANY (%s::text[])"


class Lookup:
    def __init__(self, connection: Connection, tenant: str) -> None:
        self._connection, self._tenant = connection, tenant
        installed = scalar(connection, "SELECT to_regclass('lineage.traces')")
        self._key = keeping.stored_key(connection, tenant) if installed else b""
        self.prints = Fingerprints(self._key)

    def holding(self, value: str) -> list[str]:
        """The spans with it in their arguments, result or prompt."""
        wanted = {self.prints[values.as_value(value)], self.prints[value.lower()]}
        return [clue.id for clue in self._clues(_HOLDING, [*wanted]) if wanted & clue.identifiers]

    def of_flows(self, flows: Collection[str]) -> dict[str, Clue]:
        # A column of UUIDs spells a trace's id with hyphens.
        traces = [flow.replace("-", "") for flow in flows]
        return {clue.id: clue for clue in self._clues(_OF_FLOWS, traces)}

    def _clues(self, query: str, wanted: list[int] | list[str]) -> Iterator[Clue]:
        if self._key and wanted:
            with self._connection.cursor(binary=True) as cursor:
                for (blob,) in cursor.stream(query.encode(), (self._tenant, wanted)):
                    yield from keeping.unpacked(blob)[0].values()
