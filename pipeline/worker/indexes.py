"""Keeps the indexes of optional families in place. Without them, Neo4j would refuse good rows."""

import time

from pipeline.graph import schema
from pipeline.graph.connection import Graph
from pipeline.postgres import catalog
from pipeline.postgres.connection import connect
from pipeline.projections import OPTIONAL
from pipeline.projections.edits import Edits
from pipeline.projections.families import Family, Options
from pipeline.settings import Settings

_TRUSTED_SECONDS = 10


class Indexes:
    """A family can be set up while a worker runs, so its rows are what tells the worker."""

    def __init__(self, settings: Settings, graph: Graph) -> None:
        self._settings, self._graph = settings, graph
        self._options: dict[Family, Options] = {}
        self._trusted_until: dict[Family, float] = {}

    def prepare(self, edits: Edits) -> None:
        for family in OPTIONAL:
            trusted = time.monotonic() < self._trusted_until.get(family, 0)
            if trusted or not any(map(edits.touches, family.tables.values())):
                continue
            if family not in self._options:
                with connect(self._settings) as postgres:
                    self._options = catalog.families(postgres)
            # Old records may be of a family that a restored Postgres no longer has.
            schema.ensure(self._graph, {family: self._options.get(family, family.default_options)})
            self._trusted_until[family] = time.monotonic() + _TRUSTED_SECONDS

    def doubt(self) -> None:
        """After a failed write, which is how a wiped or restored Neo4j shows."""
        self._trusted_until.clear()
