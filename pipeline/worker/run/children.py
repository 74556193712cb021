"""Several workers as child processes. One that dies or hangs is replaced, with back-off."""

import multiprocessing
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import structlog

from pipeline.changes.mapping import ColumnMapping
from pipeline.errors import CannotRun, PipelineError
from pipeline.settings import Settings
from pipeline.telemetry import metrics
from pipeline.telemetry.health import Health, Pulse
from pipeline.telemetry.logs import configure_logs, crash, log
from pipeline.worker.run.process import work
from pipeline.worker.run.signals import stopping_on_signals

_REPORT_SECONDS = 1
_STOP_SECONDS = 45
_STEADY_SECONDS = 60
_LONGEST_DELAY = 30
_CRASHES = 3
_CRASHED = 1  # the exit status after an exception


@dataclass
class Restarts:
    """When to replace a worker. One that has run steadily starts with a clean record."""

    deaths: int = 0
    crashes: int = 0

    def delay(self, lived: float, *, crashed: bool) -> float:
        """Seconds until the next start. Raises CannotRun if starting again is futile."""
        if lived >= _STEADY_SECONDS:
            self.deaths = self.crashes = 0
        self.deaths, self.crashes = self.deaths + 1, self.crashes + crashed
        if self.crashes >= _CRASHES:
            raise CannotRun(f"A worker crashed {_CRASHES} times in a row. The log says where.")
        return float(min(2 ** (self.deaths - 1), _LONGEST_DELAY))


@dataclass
class _Child:
    number: int
    pulse: Pulse = field(default_factory=Pulse)
    restarts: Restarts = field(default_factory=Restarts)
    start_at: float = 0
    process: BaseProcess | None = None


class Children:
    def __init__(self, settings: Settings, mapping: ColumnMapping, workers: int) -> None:
        self.metrics = metrics.WorkerMetrics()
        self._settings, self._mapping = settings, mapping
        self._children = [_Child(number) for number in range(workers)]
        self._running: dict[Connection, tuple[_Child, BaseProcess]] = {}

    def health(self) -> Health:
        """As bad as the worst of them."""
        each = [child.pulse.health(self._settings.liveness_timeout) for child in self._children]
        return Health(*(next(filter(None, problems), None) for problems in zip(*each, strict=True)))

    def supervise(self, stop: threading.Event) -> None:
        """Returns once `stop` is set. Raises CannotRun if a worker needs a person."""
        try:
            while not stop.is_set():
                for child in self._children:
                    self._tend(child)
                for reports in wait(list(self._running), timeout=0.2):
                    assert isinstance(reports, Connection)
                    self._hear(reports, stop)
        finally:
            self._stop_all()

    def _tend(self, child: _Child) -> None:
        if child.process is None:
            child.pulse.beat()
            if child.start_at <= time.monotonic():
                self._start(child)
        # Twice the timeout, so that a liveness probe has its turn first.
        elif child.pulse.silence() > 2 * self._settings.liveness_timeout:
            log.error("killing a worker that is stuck", worker=child.number)
            child.process.kill()
            child.pulse.beat()

    def _start(self, child: _Child) -> None:
        context = multiprocessing.get_context("spawn")  # librdkafka's threads do not survive a fork
        reports, theirs = context.Pipe(duplex=False)
        arguments = self._settings, self._mapping, child.number, theirs
        child.process = context.Process(target=_work_and_report, args=arguments)
        child.process.start()
        theirs.close()
        child.start_at = time.monotonic()
        self._running[reports] = child, child.process

    def _hear(self, reports: Connection, stop: threading.Event) -> None:
        child, process = self._running[reports]
        try:
            report = reports.recv()
        except (EOFError, OSError):
            del self._running[reports]
            reports.close()
            process.join()
            if not stop.is_set():
                self._replace(child, process.exitcode)
            return
        if isinstance(report, str):
            raise CannotRun(report)
        child.pulse, self.metrics.latest[child.number] = report

    def _replace(self, child: _Child, status: int | None) -> None:
        self.metrics.latest.pop(child.number, None)
        child.process, child.pulse = None, Pulse("a worker is being replaced")
        now = time.monotonic()
        delay = child.restarts.delay(now - child.start_at, crashed=status == _CRASHED)
        child.start_at = now + delay
        metrics.RESTARTS.inc()
        log.warning(
            "a worker ended; starting another", worker=child.number, status=status, delay=delay
        )

    def _stop_all(self) -> None:
        for reports, (child, process) in self._running.items():
            child.pulse = Pulse("stopping")
            reports.close()
            process.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        for _, process in self._running.values():
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()


def _work_and_report(
    settings: Settings, mapping: ColumnMapping, number: int, reports: Connection
) -> None:
    """Reports its pulse and metrics while it runs, and a message if it cannot go on."""
    configure_logs(settings.log_level)
    structlog.contextvars.bind_contextvars(worker=number)
    stop, pulse = threading.Event(), Pulse()

    def report() -> None:
        with suppress(OSError):
            while not stop.wait(_REPORT_SECONDS):
                reports.send((pulse, list(metrics.REGISTRY.collect())))
        stop.set()  # the pipe breaks when the supervisor dies, and no worker may outlive it

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    with stopping_on_signals(stop):
        try:
            work(settings, mapping, stop, pulse)
        except PipelineError as error:
            stop.set()
            reporter.join()
            with suppress(OSError):
                reports.send(str(error))
        except Exception as error:
            log.error("crashed", **crash(error))
            sys.exit(_CRASHED)
