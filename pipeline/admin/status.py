"""`lineage status`: asks every service, and goes on when one does not answer."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import combinations

from pydantic import BaseModel

from pipeline.bookkeeping import checkpoints, repair_queue, self_check_state, workers
from pipeline.bookkeeping.checkpoints import Identity
from pipeline.bookkeeping.freshness import read_freshness
from pipeline.bookkeeping.letter_states import LetterStates
from pipeline.bookkeeping.waiting import recorded_identity
from pipeline.changes.times import to_datetime
from pipeline.errors import CannotRun, PipelineError
from pipeline.graph.connection import Graph
from pipeline.postgres import catalog, duties, history, migrations
from pipeline.postgres.connection import connect
from pipeline.postgres.slot import Slot, read_slot, slot_trouble
from pipeline.projections.configuration import mapping_of
from pipeline.settings import Settings
from pipeline.stream.cluster import Cluster, Member
from pipeline.stream.connect import Connector, ConnectorStatus, connector_trouble
from pipeline.stream.connector_options import connector_options

_MISSED_BEATS = 12
_SEALING_LAG = timedelta(minutes=2)


class PartitionStatus(BaseModel):
    partition: int
    checkpoint: int | None = None
    end: int | None = None
    lag: int | None = None
    complete_through: datetime | None = None
    place: str | None = None  # with external topics, TOPIC/PARTITION


class PendingRepair(BaseModel):
    scope: str
    reason: str
    running: bool
    error: str | None


class SelfCheckStatus(BaseModel):
    """Its counts are of the whole life of this graph."""

    running: bool
    compared: int
    differences: int
    last_difference_at: datetime | None
    last_round_at: datetime | None


class HistoryStatus(BaseModel):
    sealing: bool
    sealed_through: datetime | None
    survey: str | None  # why rows are being compared with the logs, if they are


class Status(BaseModel):
    """None stands for what could not be found out."""

    pipeline: str
    complete_through: datetime | None = None
    read_through: datetime | None = None  # stands in for it with external topics
    partitions: list[PartitionStatus] = []
    members: list[Member] | None = None
    open_dead_letters: int | None = None
    pending_repairs: int | None = None
    repairs: list[PendingRepair] = []
    self_check: SelfCheckStatus | None = None  # also None if it has never run
    history: HistoryStatus | None = None  # also None if none is kept
    connector: ConnectorStatus | None = None
    slot: Slot | None = None
    problems: list[str] = []  # each needs a person, and says what to do
    unreachable: list[str] = []


def status(settings: Settings) -> Status:
    found = Status(pipeline=settings.name)
    identities: list[Identity] = []
    partitions: dict[int, PartitionStatus] = {}
    with _asking(found):
        identities += _ask_graph(settings, found, partitions)
    with _asking(found):
        if settings.log.ours:
            identities += _ask_postgres(settings, found)
        elif settings.has_postgres:
            with connect(settings) as postgres:
                catalog.external_tables(postgres, mapping_of(settings), settings.topics)
        elif found.repairs:
            found.problems.append(
                f"The graph may be wrong or incomplete, because {found.repairs[0].reason}. "
                "A worker with LINEAGE_POSTGRES_URL repairs it."
            )
    with _asking(found):
        identities += _ask_kafka(settings, found, partitions)
    with _asking(found), Graph(settings) as graph:
        if found.pending_repairs is not None:
            found.open_dead_letters = LetterStates.read(settings).count_open(graph)
            if found.open_dead_letters > settings.dead_letter_limit:
                found.problems.append(
                    f"{found.open_dead_letters:,} dead letters are open, which is over "
                    "LINEAGE_DEAD_LETTER_LIMIT. All other rows go on. See `lineage dlq list`."
                )
    for earlier, later in combinations(identities, 2):
        if (problem := checkpoints.mismatch(earlier, later)) and problem not in found.problems:
            found.problems.insert(0, problem)
        ids = {earlier.topic_id, later.topic_id} - {None}
        if earlier.topic != later.topic or len(ids) > 1:
            _disown(found, partitions)
    found.partitions = [partitions[number] for number in sorted(partitions)]
    with _asking(found):
        if settings.log.ours:
            _ask_connect(settings, found)
    return found


def _disown(found: Status, partitions: dict[int, PartitionStatus]) -> None:
    """The graph's offsets and claims are of another log, and say nothing of this one."""
    found.complete_through = found.read_through = None
    for number, partition in list(partitions.items()):
        partitions[number] = PartitionStatus(
            partition=number, end=partition.end, place=partition.place
        )
        if partition.end is None:
            del partitions[number]


@contextmanager
def _asking(found: Status) -> Iterator[None]:
    try:
        yield
    except PipelineError as error:
        if str(error) not in found.unreachable:
            found.unreachable.append(str(error))


def _ask_graph(
    settings: Settings, found: Status, partitions: dict[int, PartitionStatus]
) -> list[Identity]:
    with Graph(settings) as graph:
        with graph.reading() as tx:
            freshness = read_freshness(tx)
        stored = checkpoints.read_all(graph)
        _ask_self_check(graph, found)
        found.pending_repairs = repair_queue.count(graph)
        found.repairs = [
            PendingRepair(
                scope=q.repair.scope, reason=q.repair.reason, running=q.running, error=q.error
            )
            for q in repair_queue.pending(graph, limit=20)
        ]
    found.problems += sorted({f"A repair fails: {r.error}" for r in found.repairs if r.error})
    found.complete_through = freshness.complete_through
    found.read_through = freshness.read_through
    for identity, at in stored:
        claimed = at.complete_through and identity.own_log
        partitions[at.partition] = PartitionStatus(
            partition=at.partition,
            checkpoint=at.next_offset,
            complete_through=to_datetime(at.complete_through) if claimed else None,
        )
    return list({identity for identity, _ in stored})


def _ask_self_check(graph: Graph, found: Status) -> None:
    if checked := self_check_state.read(graph):
        state, running = checked
        found.self_check = SelfCheckStatus(
            running=running and not state.error,
            compared=state.compared,
            differences=state.differences,
            last_difference_at=to_datetime(state.difference_at) if state.difference_at else None,
            last_round_at=to_datetime(state.round_at) if state.round_at else None,
        )
        if running and state.error:
            found.problems.append(f"The self-check cannot run: {state.error}")


def _ask_postgres(settings: Settings, found: Status) -> list[Identity]:
    with connect(settings) as postgres:
        ours = recorded_identity(settings, postgres)
        found.slot = read_slot(postgres, settings.slot)
        if kept := history.kept(postgres):
            found.history = HistoryStatus(
                sealing=duties.is_taken(postgres, duties.Duty.SEALING),
                sealed_through=kept.sealed_through,
                survey=kept.survey,
            )
            ahead, sealed = found.complete_through, kept.sealed_through or kept.since
            if ahead and ahead - sealed > _SEALING_LAG and not found.history.sealing:
                found.problems.append(
                    "History is behind the graph, and nothing seals it. The log of `lineage run` "
                    "says why."
                )
        try:
            planned = migrations.plan(postgres, settings, mapping_of(settings), ours.partitions)
            if planned.statements:
                found.problems.append(
                    "Postgres is not as this release's setup leaves it: a migration is due, or a "
                    "table, its replica identity or the publication has changed. The graph may "
                    "miss changes. Run `lineage setup`."
                )
        except CannotRun as refusal:  # Postgres answers, and this must not hide a lost slot
            found.problems.append(str(refusal))
    if trouble := slot_trouble(settings.slot, found.slot):
        found.problems.append(trouble)
    return [ours]


def _ask_kafka(
    settings: Settings, found: Status, partitions: dict[int, PartitionStatus]
) -> list[Identity]:
    cluster = Cluster(settings)
    topic = cluster.changes()
    for number, end in cluster.ends(range(topic.partitions)).items():
        partition = partitions.setdefault(number, PartitionStatus(partition=number))
        partition.end = end
        if not settings.log.ours:
            partition.place = "/".join(map(str, cluster.place(number)))
        if found.pending_repairs is not None:  # the graph answered, so no checkpoint means 0
            partition.lag = max(end - (partition.checkpoint or 0), 0)
        if (partition.checkpoint or 0) > end:
            found.problems.append(
                f"The graph is past the end of partition {number}. Run `lineage recover`."
            )
    found.members = cluster.members()
    if not found.members:
        found.problems.append(
            "No worker is running, so the graph is not kept up. Run `lineage run`."
        )
    if trouble := workers.mapping_trouble(settings, found.members):
        found.problems.append(trouble)
    return [Identity(settings.name, settings.log.name, topic.partitions, topic.id)]


def _ask_connect(settings: Settings, found: Status) -> None:
    found.connector = Connector(settings).status()
    if trouble := connector_trouble(settings.name, found.connector) or _silence(settings, found):
        found.problems.append(trouble)


def _silence(settings: Settings, found: Status) -> str | None:
    """A connector that retries one change for ever still says that it runs."""
    beat = int(connector_options(settings).get("heartbeat.interval.ms", 10_000)) / 1000
    for partition in found.partitions:
        if partition.lag == 0 and partition.complete_through:
            seconds = time.time() - partition.complete_through.timestamp()
            if seconds > _MISSED_BEATS * beat:
                return (
                    f"The connector has passed on no mark for {seconds:,.0f} seconds, so it is far "
                    "behind or stuck. If Connect's log shows it retrying one change, run "
                    "`lineage recover`."
                )
    return None
