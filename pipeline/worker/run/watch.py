"""Keeps the metrics of the whole pipeline current, beside the workers."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pipeline.bookkeeping import repair_queue, self_check_state, verifications
from pipeline.bookkeeping.freshness import read_freshness
from pipeline.bookkeeping.letter_states import LetterStates
from pipeline.errors import PipelineError
from pipeline.graph.connection import Graph
from pipeline.postgres import dismissals
from pipeline.postgres.connection import connect
from pipeline.postgres.slot import read_slot
from pipeline.settings import Settings
from pipeline.stream.cluster import Cluster
from pipeline.telemetry import metrics

SECONDS = 15
_OF_THE_GRAPH = (
    metrics.COMPLETE_THROUGH,
    metrics.PENDING_REPAIRS,
    metrics.OPEN_DEAD_LETTERS,
    metrics.SELF_CHECK_ROUND,
    metrics.LAST_VERIFY,
    metrics.LAST_VERIFY_DRIFT,
)


def watch(settings: Settings, stop: threading.Event) -> None:
    """Until `stop` is set. It reports no errors, since the workers meet the same ones."""
    metrics.DEAD_LETTER_LIMIT.value = settings.dead_letter_limit
    with suppress(PipelineError), Graph(settings) as graph:
        cluster = Cluster(settings)
        while not stop.is_set():
            states = None if settings.has_postgres else LetterStates()
            if settings.has_postgres:
                with _asking("postgres", metrics.RETAINED_WAL, metrics.SLOT_USABLE):
                    states = _ask_postgres(settings)
            with _asking("neo4j", *_OF_THE_GRAPH):
                _ask_graph(settings, graph, states)
            with _asking("kafka", metrics.PARTITIONS):
                metrics.PARTITIONS.value = cluster.changes().partitions
            stop.wait(SECONDS)


@contextmanager
def _asking(service: str, *readings: metrics.Reading) -> Iterator[None]:
    """An old value would pass for a current one, so it goes when the service does."""
    try:
        yield
    except PipelineError:
        metrics.SERVICE_UP.labels(service).set(0)
        for reading in readings:
            reading.value = None
    else:
        metrics.SERVICE_UP.labels(service).set(1)


def _ask_postgres(settings: Settings) -> LetterStates:
    with connect(settings) as postgres:
        if settings.log.ours:
            slot = read_slot(postgres, settings.slot)
            metrics.RETAINED_WAL.value = slot.retained_bytes if slot else None
            metrics.SLOT_USABLE.value = float(slot is not None and not slot.lost)
        return LetterStates(dismissals.dismissed(postgres, settings.name))


def _ask_graph(settings: Settings, graph: Graph, states: LetterStates | None) -> None:
    if settings.log.carries_marks:
        with graph.reading() as tx:
            metrics.COMPLETE_THROUGH.value = read_freshness(tx).through / 1e6
    metrics.PENDING_REPAIRS.value = repair_queue.count(graph)
    metrics.OPEN_DEAD_LETTERS.value = states.count_open(graph) if states else None
    checked = self_check_state.read(graph)
    metrics.SELF_CHECK_ROUND.value = (checked[0].round_at or 0) / 1e6 if checked else 0
    verified = verifications.last(graph)
    metrics.LAST_VERIFY.value = verified.ended_at / 1e6 if verified else 0
    metrics.LAST_VERIFY_DRIFT.value = verified.drift if verified else None
