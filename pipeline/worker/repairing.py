"""Runs queued repairs beside the consumer loop, which must go on polling."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pipeline.bookkeeping import repair_queue
from pipeline.bookkeeping.freshness import read_freshness
from pipeline.bookkeeping.repair_queue import Queued
from pipeline.changes.mapping import ColumnMapping
from pipeline.changes.marks import BYTES_PER_REPAIR, KEYS_PER_REPAIR, bytes_of, joined
from pipeline.errors import CannotRun, PipelineError
from pipeline.graph.connection import Graph
from pipeline.reconcile.altered import repair_altered_tables
from pipeline.reconcile.lease import Interrupted, Lease
from pipeline.reconcile.repair import run_repair
from pipeline.reconcile.sides import open_sides, require_trusted
from pipeline.settings import Settings
from pipeline.telemetry import metrics
from pipeline.telemetry.logs import log

_DAMAGE_CHECK_SECONDS = 60
_SHAPE_SECONDS = 5
_LONGEST_PAUSE = 60


def run_queued_repairs(
    settings: Settings, mapping: ColumnMapping, graph: Graph, stop: threading.Event
) -> None:
    """Until `stop` is set. A repair that fails stays queued, with its error for `status`."""
    if not settings.has_postgres:
        stop.wait()  # a worker that has it may run them
    pause, last_problem, check_at, look_at = 1.0, None, 0.0, 0.0
    while not stop.wait(pause):
        began = time.monotonic()
        try:
            if time.monotonic() >= check_at:
                check_at = time.monotonic() + _DAMAGE_CHECK_SECONDS
                graph.write(repair_queue.replace_damaged)
            if not settings.log.carries_marks and time.monotonic() >= look_at:
                look_at = time.monotonic() + _SHAPE_SECONDS
                repair_altered_tables(settings, mapping, graph)
            queue = repair_queue.pending(graph)
            pause = 0.1 if any(not queued.leased for queued in queue) else 1.0
            if queue:
                with suppress(Interrupted):
                    _run_ready(settings, mapping, graph, queue, stop)
            last_problem = None
        except PipelineError as error:
            # A refusal may have counted every row, and will probably come again.
            refused = isinstance(error, CannotRun)
            pause = min(1 + refused * 10 * (time.monotonic() - began), _LONGEST_PAUSE)
            if str(error) != last_problem:
                last_problem = str(error)
                log.warning("repairs are waiting", why=last_problem)


def _run_ready(
    settings: Settings,
    mapping: ColumnMapping,
    graph: Graph,
    queue: list[Queued],
    stop: threading.Event,
) -> None:
    with graph.reading() as tx:
        streamed = read_freshness(tx).streamed_through

    def ready(queued: Queued) -> bool:
        """It needs its mark, or every partition has passed that and can undo nothing."""
        return queued.due is None or queued.due <= streamed

    def check_stop(*_: object) -> None:
        if stop.is_set():
            raise Interrupted

    # The guarded ones come last, so that a refusal keeps no other repair waiting.
    for group in sorted(
        _groups(queued for queued in queue if ready(queued) and not queued.leased),
        key=lambda group: group[0].repair.guarded,
    ):
        check_stop()
        with Lease(graph, *(queued.repair for queued in group)) as lease:
            taken = [queued for queued in lease.take() if ready(queued)]
            if not taken:
                continue
            with open_sides(settings, mapping, graph) as sides:
                if taken[0].repair.guarded:
                    require_trusted(sides)
                    lease.approve(taken)
                    continue
                if unstamped := [queued for queued in taken if queued.due is None]:
                    lease.stamp(sides, unstamped)
                    continue
                repair = joined(queued.repair for queued in taken)
                log.info("repairing", scope=repair.scope, why=repair.reason)
                run_repair(sides, repair, check_stop)
            lease.finish(taken)
            metrics.REPAIRS.inc(len(taken))


def _groups(queue: Iterable[Queued]) -> Iterator[list[Queued]]:
    """Repairs of one scope go together, and so do those of a few keys: most cost is fixed."""
    filling: dict[tuple[object, ...], list[Queued]] = {}
    for queued in queue:
        repair = queued.repair
        kind = repair.table, repair.tenant, repair.keys is None, repair.guarded, queued.due is None
        keys = [k for other in (*filling.get(kind, ()), queued) for k in other.repair.keys or ()]
        if (len(keys) > KEYS_PER_REPAIR or bytes_of(keys) > BYTES_PER_REPAIR) and kind in filling:
            yield filling.pop(kind)
        filling.setdefault(kind, []).append(queued)
    yield from filling.values()
