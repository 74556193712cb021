"""Every metric, and the endpoint that serves them beside the probes.

No label takes its values from rows, so the number of series is bounded.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from importlib.metadata import version
from socket import getaddrinfo
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    make_wsgi_app,
)
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pipeline.errors import CannotRun
from pipeline.telemetry.health import Health
from pipeline.telemetry.logs import log

DEFAULT_PORT = 9464
REGISTRY = CollectorRegistry()  # of each process that does work
COMMAND = CollectorRegistry()  # of a command as a whole


class Reading(Collector):
    """A gauge that has no sample while its value is unknown."""

    def __init__(self, name: str, documentation: str) -> None:
        self._name, self._documentation = name, documentation
        self.value: float | None = None
        COMMAND.register(self)

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(self._name, self._documentation, self.value)


EVENTS = Counter(
    "lineage_events",
    "Records that a committed batch held",
    ["table", "operation", "result"],
    registry=REGISTRY,
)
BATCH_RECORDS = Histogram(
    "lineage_batch_records",
    "Records in a batch",
    buckets=(1, 10, 100, 500, 1000, 2000, 5000),
    registry=REGISTRY,
)
BATCH_SECONDS = Histogram("lineage_batch_seconds", "Time to apply a batch", registry=REGISTRY)
COMMIT_TO_GRAPH = Histogram(
    "lineage_commit_to_graph_seconds",
    "From the commit in Postgres to the commit in Neo4j, of a batch's oldest change",
    buckets=(0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 3600),
    registry=REGISTRY,
)
LAG_SECONDS = Gauge(
    "lineage_lag_seconds",
    "Age of a partition's oldest record that is not in the graph yet",
    ["partition"],
    registry=REGISTRY,
)
LAG = Gauge(
    "lineage_lag_records",
    "Records in a partition that are not in the graph yet",
    ["partition"],
    registry=REGISTRY,
)
DEAD_LETTERS = Counter(
    "lineage_dead_letters", "Records that were dead-lettered", ["reason"], registry=REGISTRY
)
RETRIES = Counter(
    "lineage_retries", "Times that a partition waited for a service", registry=REGISTRY
)
REBALANCES = Counter(
    "lineage_rebalances", "Times that the group moved partitions", ["kind"], registry=REGISTRY
)
FENCED = Counter(
    "lineage_fenced_batches", "Batches dropped because the checkpoint had moved", registry=REGISTRY
)
REPAIRS = Counter("lineage_repairs", "Queued repairs that this worker ran", registry=REGISTRY)
SELF_CHECK_COMPARED = Counter(
    "lineage_self_check_compared", "Keys that the self-check compared", registry=REGISTRY
)
SELF_CHECK_DIFFERENCES = Counter(
    "lineage_self_check_differences", "Differences that it found", registry=REGISTRY
)
SELF_CHECK_SECONDS = Counter("lineage_self_check_seconds", "Time that it took", registry=REGISTRY)
QUERY_SECONDS = Histogram(
    "lineage_query_seconds", "Time to answer, without any wait", ["query"], registry=REGISTRY
)
QUERY_NODES = Histogram(
    "lineage_query_nodes",
    "Outcomes in an answer",
    ["query"],
    buckets=(1, 10, 100, 1000, 10_000),
    registry=REGISTRY,
)
QUERY_TRUNCATED = Counter(
    "lineage_query_truncated", "Answers that a limit cut", ["query", "limit"], registry=REGISTRY
)
HTTP_REQUESTS = Counter("lineage_http_requests", "Requests served", ["status"], registry=REGISTRY)
ProcessCollector("lineage", registry=REGISTRY)

BUILD = Gauge("lineage_build_info", "Always 1", ["version"], registry=COMMAND)
RESTARTS = Counter("lineage_worker_restarts", "Workers that were replaced", registry=COMMAND)
READY = Reading("lineage_ready", "1 while /readyz passes")
SERVICE_UP = Gauge("lineage_service_up", "1 if it answers us", ["service"], registry=COMMAND)
PARTITIONS = Reading("lineage_partitions", "Partitions of the log")
COMPLETE_THROUGH = Reading(
    "lineage_complete_through_timestamp_seconds", "All that was committed before is in the graph"
)
PENDING_REPAIRS = Reading("lineage_pending_repairs", "Repairs in the queue")
OPEN_DEAD_LETTERS = Reading("lineage_open_dead_letters", "Neither resolved nor dismissed")
DEAD_LETTER_LIMIT = Reading("lineage_dead_letter_limit", "More open ones than this are a flood")
RETAINED_WAL = Reading("lineage_retained_wal_bytes", "WAL that Postgres keeps for the slot")
SLOT_USABLE = Reading("lineage_slot_usable", "0 if the replication slot is missing or lost")
SELF_CHECK_ROUND = Reading(
    "lineage_self_check_round_timestamp_seconds", "When the self-check last got through all rows"
)
LAST_VERIFY = Reading("lineage_last_verify_timestamp_seconds", "When a whole verify last ended")
LAST_VERIFY_DRIFT = Reading("lineage_last_verify_drift", "Differences that it found")

VIOLATIONS = Gauge(
    "lineage_violations", "Found by watching, and not withdrawn", ["rule"], registry=COMMAND
)
WATCHED_THROUGH = Reading(
    "lineage_watched_through_timestamp_seconds", "The log has been watched up to this time"
)
SEALED_THROUGH = Reading(
    "lineage_sealed_through_timestamp_seconds", "All that was committed before is in history"
)
WEBHOOK_BACKLOG = Gauge(
    "lineage_webhook_backlog", "Messages that are not yet accepted", ["webhook"], registry=COMMAND
)
WEBHOOK_ATTEMPTS = Counter(
    "lineage_webhook_attempts", "Messages that were sent", ["webhook", "result"], registry=COMMAND
)


class WorkerMetrics(Collector):
    """The latest metrics of each worker process, told apart by a `worker` label."""

    def __init__(self) -> None:
        self.latest: dict[int, list[Metric]] = {}

    def collect(self) -> Iterator[Metric]:
        merged: dict[str, Metric] = {}
        for worker, metrics in sorted(self.latest.copy().items()):
            for metric in metrics:
                if metric.name not in merged:
                    merged[metric.name] = copy(metric)
                    merged[metric.name].samples = []
                merged[metric.name].samples += [
                    sample._replace(labels=sample.labels | {"worker": str(worker)})
                    for sample in metric.samples
                ]
        yield from merged.values()


def serve(
    host: str, port: int | None, collector: Collector, health: Callable[[], Health] | None = None
) -> bool:
    """Returns whether it serves. Port 0 turns it off, and only a port asked for has to be free."""
    if port == 0:
        return False
    BUILD.labels(version("lineage-pipeline")).set(1)
    try:

        class Server(ThreadingWSGIServer):
            address_family = getaddrinfo(host, port or DEFAULT_PORT)[0][0]

        app = _application(collector, health)
        server = make_server(host, port or DEFAULT_PORT, app, Server, _Handler)
    except OSError as error:
        if port:
            raise CannotRun(
                f"Metrics cannot be served on {host}:{port}: {error.strerror}. "
                "Change --metrics-port or LINEAGE_METRICS_PORT, or set it to 0."
            ) from None
        log.warning("metrics are off: the default port is taken", port=DEFAULT_PORT)
        return False
    server.handle_error = lambda *_: None  # type: ignore[method-assign]
    threading.Thread(target=server.serve_forever, args=(60,), daemon=True).start()
    return True


class _Handler(WSGIRequestHandler):
    timeout = 30  # or a client that sends nothing keeps its thread for ever

    def log_message(self, *_: Any) -> None:
        pass


def _application(collector: Collector, health: Callable[[], Health] | None) -> Any:
    registry = CollectorRegistry()
    registry.register(collector)
    registry.register(COMMAND)
    scrape = make_wsgi_app(registry)

    def application(request: dict[str, Any], start: Callable[..., Any]) -> Iterable[bytes]:
        path, now = request["PATH_INFO"].rstrip("/"), health() if health else None
        if now and path in ("/livez", "/readyz"):
            problem = now.stuck if path == "/livez" else now.unready
            status, text = ("503 Service Unavailable", problem) if problem else ("200 OK", "ok")
        elif path.endswith(("z", "health", "live", "ready")):  # a mistaken probe must not pass
            status, text = "404 Not Found", "The probes are /livez and /readyz."
        else:
            READY.value = float(not now.unready) if now else None
            return scrape(request, start)  # type: ignore[no-any-return]
        start(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{text}\n".encode()]

    return application
