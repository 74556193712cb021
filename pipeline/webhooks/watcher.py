"""Follows the log, examines the flows that it touches, and saves what it finds.

A round's findings, their messages and our place in the log are one transaction. So a crash repeats
a round and loses none, and the workers can replay without anything being told again.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime

from psycopg.types.json import Jsonb

from pipeline.bookkeeping.freshness import read_freshness
from pipeline.bookkeeping.waiting import wait_until_projected
from pipeline.errors import CannotRun
from pipeline.graph.connection import Graph
from pipeline.postgres import duties
from pipeline.postgres.connection import Connection, connect, pooled, scalar
from pipeline.projections.configuration import mapping_of
from pipeline.settings import Settings
from pipeline.settings.rules import GOVERNED
from pipeline.stream.following import Follower, following
from pipeline.stream.schema_registry import decoder_for
from pipeline.telemetry import metrics
from pipeline.telemetry.logs import log
from pipeline.webhooks import findings, outbox, touched
from pipeline.webhooks.findings import Round
from pipeline.webhooks.looking import look
from pipeline.webhooks.sending import Receiver, deliver

_ROUND_SECONDS = 0.2
_COUNT_SECONDS = 2
_BEGIN = """INSERT INTO lineage.watching (pipeline, began) VALUES (%s, now() - interval '15 min')
    ON CONFLICT DO NOTHING"""


@contextmanager
def watching(settings: Settings) -> Iterator[None]:
    """In the background, if there are rules or webhooks. Of several commands, one does it."""
    if settings.webhooks and not settings.has_postgres:
        raise CannotRun("Webhooks need Postgres for their outbox. Set LINEAGE_POSTGRES_URL.")
    if not ((settings.rules or settings.webhooks) and settings.has_postgres):
        yield
        return
    receivers, stop = [Receiver(hook) for hook in settings.webhooks], threading.Event()
    thread = threading.Thread(target=_watch, args=(settings, receivers, stop), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(timeout=10)


def _watch(settings: Settings, receivers: list[Receiver], stop: threading.Event) -> None:
    trouble = duties.Trouble("watching waits", stop)
    while not stop.is_set():
        with trouble.outlasted(), connect(settings) as postgres:
            while not duties.take(postgres, duties.Duty.WATCHING, settings.name):
                if stop.wait(1):
                    return
            with _sending(settings, receivers) as news, Graph(settings) as graph:
                # The outbox is emptied even while Kafka or Neo4j is away.
                while not stop.is_set() and not postgres.closed:
                    with trouble.outlasted():
                        _Watcher(settings, postgres, graph, news, stop).run()


@contextmanager
def _sending(settings: Settings, receivers: list[Receiver]) -> Iterator[list[threading.Event]]:
    ended, news = threading.Event(), [threading.Event() for _ in receivers]
    with ExitStack() as stack:
        if receivers:
            lend = stack.enter_context(pooled(settings))
        for receiver, own in zip(receivers, news, strict=True):
            given = receiver, settings.name, lend, own, ended
            threading.Thread(target=deliver, args=given, daemon=True).start()
        metrics.WATCHED_THROUGH.value = 0
        try:
            yield news
        finally:
            ended.set()
            metrics.VIOLATIONS.clear()
            metrics.WEBHOOK_BACKLOG.clear()
            metrics.WATCHED_THROUGH.value = None


class _Watcher:
    def __init__(
        self,
        settings: Settings,
        postgres: Connection,
        graph: Graph,
        news: list[threading.Event],
        stop: threading.Event,
    ) -> None:
        self._settings, self._postgres, self._graph = settings, postgres, graph
        self._news, self._stop = news, stop
        self._counted = 0.0

    def run(self) -> None:
        settings, postgres = self._settings, self._postgres
        postgres.execute(_BEGIN, (settings.name,))
        outbox.drop_orphans(postgres, settings)
        query = "SELECT began, offsets FROM lineage.watching WHERE pipeline = %s"
        began, saved = postgres.execute(query, (settings.name,)).fetchall()[0]
        self._count()
        decoder = decoder_for(settings, mapping_of(settings))
        with following(settings, saved, began) as follower:
            if follower.skipped:
                log.warning(
                    "Records left Kafka before they were watched. See `lineage audit violations`.",
                    records=follower.skipped,
                )
            log.info("watching", rules=len(settings.rules), webhooks=len(settings.webhooks))
            while not self._stop.is_set():
                ids: dict[str, set[str]] = defaultdict(set)
                latest = None
                for record in follower.read(_ROUND_SECONDS):
                    latest = record.timestamp()[1] / 1000
                    for tenant, id_ in touched.outcomes_in(decoder, record, began):
                        ids[tenant].add(id_)
                now, settled = findings.due(postgres, settings.name)
                for tenant, some in settled.items():
                    ids[tenant] |= some
                if ids or follower.offsets != saved:
                    self._round(ids, now, follower)
                    saved = dict(follower.offsets)
                metrics.WATCHED_THROUGH.value = latest or time.time()
                if time.monotonic() - self._counted > _COUNT_SECONDS:
                    self._count()

    def _round(self, ids: Mapping[str, set[str]], began: datetime, follower: Follower) -> None:
        settings, postgres = self._settings, self._postgres
        if (rounds := self._examined(ids, began)) is None:
            return
        with postgres.transaction():
            now = scalar(postgres, "SELECT now()")
            for one in rounds:
                one.save(postgres, now)
            place = "UPDATE lineage.watching SET offsets = %s WHERE pipeline = %s"
            postgres.execute(place, (Jsonb(follower.offsets), settings.name))
        for own in self._news if ids else ():
            own.set()

    def _examined(self, ids: Mapping[str, set[str]], began: datetime) -> list[Round] | None:
        """None if it was stopped."""
        while ids:
            fresh = wait_until_projected(self._settings, self._graph, stop=self._stop)
            if fresh is None:
                return None
            rounds = [
                look(self._settings, self._graph, self._postgres, *one, began)
                for one in ids.items()
            ]
            # A wipe or a replay that began meanwhile has shown us a graph that lacks rows.
            with self._graph.reading() as tx:
                if read_freshness(tx).through >= fresh.through:
                    return rounds
        return []

    def _count(self) -> None:
        settings, self._counted = self._settings, time.monotonic()
        standing = findings.standing_violations(self._postgres, settings.name)
        for name in GOVERNED, *(rule.name for rule in settings.rules):
            metrics.VIOLATIONS.labels(name).set(standing.get(name, 0))
        counts = outbox.counts(self._postgres, settings.name)
        for hook in settings.webhooks:
            metrics.WEBHOOK_BACKLOG.labels(hook.name).set(counts.get(hook.name, 0))
