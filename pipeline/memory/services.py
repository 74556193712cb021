"""The databases and the embedder that memory's calls use."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from weakref import WeakValueDictionary

from pipeline.bookkeeping.freshness import reading_fresh
from pipeline.bookkeeping.waiting import wait_until_projected
from pipeline.errors import CannotRun, NotFound, PipelineError, TryLater
from pipeline.graph.connection import Graph
from pipeline.memory.embedder import Embedder
from pipeline.postgres import catalog
from pipeline.postgres.connection import Connection
from pipeline.projections.memory import FAMILY
from pipeline.settings import Settings
from pipeline.stream.cluster import Cluster
from pipeline.stream.retention import expiry, kept_for
from pipeline.telemetry.logs import log

NOT_SET_UP = "The memory tier is not set up. Run `lineage setup --memory`."
_TURN_SECONDS = 15
_RETENTION_SECONDS = 600


@dataclass
class Services:
    settings: Settings
    graph: Graph
    lend: Callable[[], AbstractContextManager[Connection]]
    embedder: Embedder | None = None
    _dimensions: int | None = None
    _kept: tuple[float, timedelta | None] | None = None  # with when Kafka was asked
    _writers: WeakValueDictionary[str, threading.Semaphore] = field(
        default_factory=WeakValueDictionary
    )

    def require_set_up(self) -> int:
        """The size of its vectors. Postgres is asked until it has the memory tier."""
        if self._dimensions is None:
            with self.lend() as connection:
                self._dimensions = catalog.families(connection).get(FAMILY, {}).get("dimensions")
        if self._dimensions is None:
            raise NotFound(NOT_SET_UP)
        return self._dimensions

    @contextmanager
    def postgres(self) -> Iterator[Connection]:
        self.require_set_up()
        with self.lend() as connection:
            yield connection

    @contextmanager
    def writing(self, tenant: str) -> Iterator[Connection]:
        """A tenant's writers take turns anyway. Waiting here leaves connections for the others."""
        turn = self._writers.setdefault(tenant, threading.Semaphore())
        if not turn.acquire(timeout=_TURN_SECONDS):
            raise TryLater("This tenant's earlier writes have not ended.")
        try:
            with self.postgres() as connection:
                yield connection
        finally:
            turn.release()

    def embed(self, text: str) -> list[float] | None:
        if self.embedder is None or not text.strip():
            return None
        vector, dimensions = self.embedder.embed(text), self.require_set_up()
        if len(vector) != dimensions:
            raise CannotRun(
                f"The embedder makes vectors of {len(vector)} dimensions, and the memory tier "
                f"was set up for {dimensions}. Check LINEAGE_EMBEDDER."
            )
        return vector if any(vector) else None

    def complete_through(self) -> datetime | None:
        """A read that begins after this finds all that was committed before that moment."""
        with reading_fresh(self.graph, self.settings.query_timeout) as (found, _):
            return found.complete_through

    def log_expiry(self) -> datetime | None:
        """When our topics will have dropped all that they hold now, if that is known."""
        if self._kept is None or time.monotonic() - self._kept[0] > _RETENTION_SECONDS:
            longest = None
            with suppress(PipelineError):  # a server needs no access to Kafka
                cluster, settings = Cluster(self.settings), self.settings
                topics = settings.changes_topic, settings.dead_letter_topic
                changes, letters = (kept_for(cluster, topic) for topic in topics)
                longest = changes and letters and max(changes, letters)
            self._kept = time.monotonic(), longest
        return expiry(self._kept[1])

    def catch_up(self, seconds: float) -> bool:
        """Whether the graph got all that is committed now. A write stands even if it did not."""
        try:
            return wait_until_projected(self.settings, self.graph, timeout=seconds) is not None
        except PipelineError as error:
            log.warning("cannot wait for the graph", why=str(error))
            return False
