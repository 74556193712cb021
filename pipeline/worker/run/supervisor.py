"""`lineage run`: one worker in this process, or several as its children."""

import threading
from functools import partial

from pipeline.bookkeeping.waiting import wait_until_projected
from pipeline.graph.connection import Graph
from pipeline.projections.configuration import mapping_of
from pipeline.settings import Settings
from pipeline.telemetry import metrics
from pipeline.telemetry.health import Pulse
from pipeline.worker.run.children import Children
from pipeline.worker.run.process import work
from pipeline.worker.run.signals import stopping_on_signals
from pipeline.worker.run.watch import watch

_START_SECONDS = 60


def run(
    settings: Settings,
    *,
    workers: int = 1,
    until_caught_up: bool = False,
    timeout: float | None = None,
) -> bool:
    """Project until SIGTERM or SIGINT, or until caught up. Call it from the main thread.

    Returns False if it was to catch up and has not.
    """
    mapping = mapping_of(settings)
    stop, caught_up = threading.Event(), threading.Event()
    failures: list[Exception] = []

    def catch_up() -> None:
        try:
            with Graph(settings) as graph:
                if wait_until_projected(
                    settings, graph, timeout=timeout, start_within=_START_SECONDS, stop=stop
                ):
                    caught_up.set()
        except Exception as error:
            failures.append(error)
        finally:
            stop.set()

    serve = partial(metrics.serve, settings.metrics_host, settings.metrics_port)
    if workers == 1:
        pulse = Pulse()
        serving = serve(metrics.REGISTRY, partial(pulse.health, settings.liveness_timeout))
        project = partial(work, settings, mapping, stop, pulse)
    else:
        children = Children(settings, mapping, workers)
        serving = serve(children.metrics, children.health)
        project = partial(children.supervise, stop)
    with stopping_on_signals(stop):
        if serving:
            threading.Thread(target=watch, args=(settings, stop), daemon=True).start()
        if until_caught_up:
            threading.Thread(target=catch_up, daemon=True).start()
        try:
            project()
        finally:
            stop.set()
    if failures:
        raise failures[0]
    return caught_up.is_set() or not until_caught_up
