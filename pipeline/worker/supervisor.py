"""`lineage run`: one worker in this process, or several as its children."""

import multiprocessing
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from pipeline import metrics
from pipeline.changes.mapping import ColumnMapping
from pipeline.errors import CannotRun, PipelineError
from pipeline.graph.connection import Graph
from pipeline.logs import configure_logs, log
from pipeline.projections.mapping import mapping_of
from pipeline.reconcile.waiting import wait_until_projected
from pipeline.settings import Settings
from pipeline.worker.process import work

_START_SECONDS = 60
_STOP_SECONDS = 45
_RESTART_SECONDS = 1


def run(
    settings: Settings,
    mapping: ColumnMapping | None = None,
    *,
    workers: int = 1,
    until_caught_up: bool = False,
    timeout: float | None = None,
) -> bool:
    """Project until SIGTERM or SIGINT, or until caught up. Call it from the main thread.

    Returns False if it was to catch up and has not.
    """
    mapping = mapping_of(settings, mapping)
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

    collected = metrics.WorkerMetrics()
    collector = metrics.REGISTRY if workers == 1 else collected
    metrics.serve(settings.metrics_host, settings.metrics_port, collector)
    with _on_signals(stop.set):
        if until_caught_up:
            threading.Thread(target=catch_up, daemon=True).start()
        try:
            if workers == 1:
                work(settings, mapping, stop)
            else:
                _supervise(settings, mapping, workers, collected, stop)
        finally:
            stop.set()
    if failures:
        raise failures[0]
    return caught_up.is_set() or not until_caught_up


@contextmanager
def _on_signals(action: Callable[[], None]) -> Iterator[None]:
    def handler(*_: object) -> None:
        # The interrupted code may hold the lock that setting an Event needs.
        threading.Thread(target=action).start()

    before = {number: signal.signal(number, handler) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


@dataclass
class _Child:
    number: int
    process: BaseProcess
    reports: Connection


def _supervise(
    settings: Settings,
    mapping: ColumnMapping,
    workers: int,
    collected: metrics.WorkerMetrics,
    stop: threading.Event,
) -> None:
    context = multiprocessing.get_context("spawn")  # librdkafka's threads do not survive a fork
    children: dict[object, _Child] = {}
    start_at = dict.fromkeys(range(workers), 0.0)
    try:
        while not stop.is_set():
            for number in [n for n, due in start_at.items() if due <= time.monotonic()]:
                del start_at[number]
                reports, theirs = context.Pipe(duplex=False)
                process = context.Process(target=_child, args=(settings, mapping, theirs))
                process.start()
                theirs.close()
                children[reports] = _Child(number, process, reports)
            for ready in wait([child.reports for child in children.values()], timeout=0.1):
                child = children[ready]
                try:
                    report = child.reports.recv()
                except (EOFError, OSError):
                    children.pop(ready).process.join()
                    collected.latest.pop(child.number, None)
                    if child.process.exitcode == 1:
                        raise CannotRun("A worker crashed; its traceback is above.") from None
                    if not stop.is_set():
                        log.warning("a worker ended; starting another", pid=child.process.pid)
                    start_at[child.number] = time.monotonic() + _RESTART_SECONDS
                    continue
                if isinstance(report, str):
                    raise CannotRun(report)
                collected.latest[child.number] = report
    finally:
        _stop_all(list(children.values()))


def _stop_all(children: list[_Child]) -> None:
    for child in children:
        child.reports.close()
        child.process.terminate()
    deadline = time.monotonic() + _STOP_SECONDS
    for child in children:
        child.process.join(max(deadline - time.monotonic(), 0))
        child.process.kill()
        child.process.join()


def _child(settings: Settings, mapping: ColumnMapping, reports: Connection) -> None:
    """Reports its metrics while it runs, and a message if it cannot go on."""
    configure_logs(settings.log_level)
    stop = threading.Event()

    def report() -> None:
        with suppress(OSError):
            while not stop.wait(0.5):
                reports.send(list(metrics.REGISTRY.collect()))
        stop.set()  # the pipe breaks when the supervisor dies, and no worker may outlive it

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    with _on_signals(stop.set):
        try:
            work(settings, mapping, stop)
        except PipelineError as error:
            stop.set()
            reporter.join()
            with suppress(OSError):
                reports.send(str(error))
