"""Waiting until the graph has all that Postgres has committed so far."""

import threading
import time
from dataclasses import replace

from pipeline.bookkeeping import checkpoints, repair_queue, workers
from pipeline.bookkeeping.checkpoints import Identity
from pipeline.bookkeeping.freshness import Freshness, read_freshness, reading_fresh
from pipeline.errors import CannotRun, TryLater
from pipeline.graph.connection import Graph
from pipeline.limits import within
from pipeline.postgres import marks
from pipeline.postgres.connection import Connection, connect
from pipeline.settings import Settings
from pipeline.telemetry.logs import log

_HINT_SECONDS = 15
_STALL_SECONDS = 20
_CONNECTOR_SECONDS = 1  # all that we can grant a connector that passes on no marks


def recorded_identity(settings: Settings, postgres: Connection) -> Identity:
    """Of our own log, as setup noted it in Postgres."""
    layout = marks.require_layout(postgres, settings.name)
    return Identity(settings.name, settings.changes_topic, layout.partitions, source=layout.source)


class Mark:
    """A stamp of ours, which the graph will pass. For external topics it is only a moment."""

    def __init__(self, settings: Settings, graph: Graph) -> None:
        self._settings = settings
        self._graph = graph
        self.streamed = False  # whether only a repair was missing at the last look
        self._stamped_at = self._began = time.monotonic()
        if not settings.log.carries_marks:
            for stored, _ in checkpoints.read_all(graph):
                ours = replace(stored, pipeline=settings.name, topic=settings.log.name)
                if problem := checkpoints.mismatch(stored, ours):
                    raise CannotRun(problem)
            self.stamp = graph.now() + 1
            return
        with connect(settings) as postgres:
            checkpoints.require(graph, recorded_identity(settings, postgres))
            self.stamp = marks.stamp(postgres, settings.name)

    def passed(self) -> Freshness | None:
        with self._graph.reading() as tx:
            likely = read_freshness(tx)
        self.streamed = likely.streamed_through >= self.stamp
        if self._reached(likely):
            with reading_fresh(self._graph) as (freshness, _):
                if self._reached(freshness):
                    return freshness
        if not self._settings.log.carries_marks:
            return None
        # A stamp that fell into a snapshot shows nothing, but any later one does as well.
        now = time.monotonic()
        if now - self._stamped_at > min(0.5 + (now - self._began) / 4, 5):
            self._stamped_at = now
            with connect(self._settings) as postgres:
                marks.stamp(postgres, self._settings.name)
        return None

    def _reached(self, freshness: Freshness) -> bool:
        # Without Postgres no repair will ever finish.
        has_postgres = self._settings.has_postgres
        return (freshness.through if has_postgres else freshness.streamed_through) >= self.stamp

    @property
    def pause(self) -> float:
        """Short at first, when the answer is likely to be near."""
        return min(0.01 + (time.monotonic() - self._began) / 20, 0.2)


def wait_until_projected(
    settings: Settings,
    graph: Graph,
    *,
    timeout: float | None = None,
    start_within: float = 0,
    stop: threading.Event | None = None,
) -> Freshness | None:
    """Block until all that is committed now is in the graph. None if stopped or out of time.

    It outlasts outages, except one at the start that goes on past `start_within` seconds.
    """
    stop = stop or threading.Event()
    began = hinted = time.monotonic()
    mark = None
    while True:
        why = "workers or the connector may be behind or stopped; see `lineage status`"
        try:
            mark = mark or Mark(settings, graph)
            if freshness := mark.passed():
                return freshness
            if mark.streamed:
                why = "a repair is not finished; see `lineage status`"
        except TryLater as error:
            if mark is None and time.monotonic() - began >= min(start_within, timeout or 1e9):
                raise
            why = str(error)
        now = time.monotonic()
        if now - hinted > _HINT_SECONDS:
            hinted = now
            log.info("still waiting", why=why)
        if (timeout is not None and now - began > timeout) or stop.wait(
            mark.pause if mark else 0.5
        ):
            return None


def pass_mark(settings: Settings, graph: Graph) -> int | None:
    """Wait for a new mark while the graph gets closer to it. None if nothing is working on it."""
    if not workers.running(settings):
        return None
    if not settings.log.carries_marks:
        time.sleep(_CONNECTOR_SECONDS)
    mark = Mark(settings, graph)

    def progress() -> object:
        if any(queued.running for queued in repair_queue.pending(graph)):
            return time.monotonic()
        stored = (checkpoint for _, checkpoint in checkpoints.read_all(graph))
        behind = [(c.partition, c.next_offset) for c in stored if c.complete_through < mark.stamp]
        return behind, repair_queue.count(graph)

    return mark.stamp if within(_STALL_SECONDS, mark.passed, 0.03, progress) else None
