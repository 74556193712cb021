"""Keeps the memory tier's schema in place. Without it, Neo4j would refuse good rows."""

import time

from pipeline.graph import memory_schema
from pipeline.graph.connection import Graph
from pipeline.postgres import catalog
from pipeline.postgres.connection import connect
from pipeline.projections.edits import Edits
from pipeline.projections.memory import MEMORY_TABLES
from pipeline.settings import Settings

_TRUSTED_SECONDS = 10
_ANY_DIMENSIONS = 384  # for old records, where Postgres was restored from before it had memory


class MemorySchema:
    """Memory can be set up while a worker runs, so its rows are what tells the worker."""

    def __init__(self, settings: Settings, graph: Graph) -> None:
        self._settings = settings
        self._graph = graph
        self._dimensions: int | None = None
        self._trusted_until = 0.0

    def prepare(self, edits: Edits) -> None:
        if time.monotonic() < self._trusted_until:
            return
        if any(map(edits.touches, MEMORY_TABLES.values())):
            if self._dimensions is None:
                with connect(self._settings) as postgres:
                    self._dimensions = catalog.memory_dimensions(postgres)
            memory_schema.ensure(self._graph, self._dimensions or _ANY_DIMENSIONS)
            self._trusted_until = time.monotonic() + _TRUSTED_SECONDS

    def doubt(self) -> None:
        """After a failed write, which is how a wiped or restored Neo4j shows."""
        self._trusted_until = 0
