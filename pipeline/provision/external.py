"""Setup and recovery for someone else's topics, which touch neither Postgres nor Connect."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from confluent_kafka import Message
from neo4j import Transaction

from pipeline.changes.envelope import Change, Decoder
from pipeline.changes.mapping import ColumnMapping, Row
from pipeline.changes.marks import Repair
from pipeline.changes.values import is_unavailable
from pipeline.errors import BadRecord, CannotRun
from pipeline.graph import checkpoints, repairs, schema
from pipeline.graph.checkpoints import Identity
from pipeline.graph.connection import Graph
from pipeline.postgres import catalog
from pipeline.postgres.connection import connect
from pipeline.projections import TABLES, doubts
from pipeline.settings import TOML_FILE, Settings
from pipeline.stream import samples
from pipeline.stream.cluster import Cluster
from pipeline.stream.registry import decoder_for

# These lie in the settings rather than in a row, so one is as bad as all.
_SYSTEMATIC = ("needs-schema", "unknown-schema")


@dataclass
class Sample:
    """What came of a topic's last records."""

    good: int = 0
    problems: Counter[tuple[str, str]] = field(default_factory=Counter)  # code and reason
    versions: set[str] = field(default_factory=set)  # Debezium's
    doubtful: set[str] = field(default_factory=set)

    def take(self, decoder: Decoder, record: Message) -> None:
        try:
            change = decoder.read(record)
            if isinstance(change, Change):
                if change.after and change.table in TABLES and not _partial(change.after):
                    TABLES[change.table].element(change.after)
                self.doubtful.update(doubts.in_doubt(change))
                self.good += change.operation != "delete"
                self.versions |= {change.version} if type(change.version) is str else set()
            elif change.table is not None and _is_one_tables(record, change.table):
                self.problems["unmapped", f"The table {change.table} is not mapped."] += 1
        except BadRecord as bad:
            self.problems[bad.code, str(bad)] += 1

    @property
    def unreadable(self) -> str | None:
        for (code, reason), _ in self.problems.most_common():
            if code in _SYSTEMATIC or not self.good:
                return reason
        return None


def _partial(row: Row) -> bool:
    return any(map(is_unavailable, row.values()))


def _is_one_tables(record: Message, table: str) -> bool:
    """A shared topic may well hold only other tables' records for a while."""
    topic = record.topic() or ""
    return topic.count(".") >= 2 or topic.endswith(table)


def sample(settings: Settings, mapping: ColumnMapping, cluster: Cluster) -> dict[str, Sample]:
    decoder, found = decoder_for(settings, mapping), defaultdict[str, Sample](Sample)
    for record in samples.latest(settings, cluster):
        found[record.topic() or ""].take(decoder, record)
    return dict(found)


def unreadable(topic: str, why: str) -> str:
    return f"The last records of {topic} cannot be projected. {why} Check [tables] in {TOML_FILE}."


def cluster_for(settings: Settings, partitions: int | None) -> Cluster:
    if partitions is not None:
        raise CannotRun("The topics of LINEAGE_TOPICS are not ours, so leave out --partitions.")
    return Cluster(settings)


def check(
    settings: Settings, mapping: ColumnMapping, cluster: Cluster
) -> tuple[Identity, list[str]]:
    """The log, and its tables if Postgres can be asked. Raises CannotRun for what cannot work."""
    log, tables = cluster.changes(), {}
    if settings.has_postgres:
        with connect(settings) as postgres:
            tables = catalog.external_tables(postgres, mapping, settings.topics)
    for topic, found in sample(settings, mapping, cluster).items():
        if found.unreadable:
            raise CannotRun(unreadable(topic, found.unreadable))
    identity = Identity(settings.name, settings.log, log.partitions, log.id)
    return identity, [table.label for table in tables.values()]


def prepare(settings: Settings, cluster: Cluster, identity: Identity) -> None:
    with Graph(settings) as graph:
        checkpoints.require(graph, identity)
        cluster.ensure_topic(settings.dead_letter_topic, 1)
        schema.ensure(graph)
        everything = range(identity.partitions)
        graph.write(lambda tx: checkpoints.lock_partitions(tx, identity, everything))


def follow(settings: Settings, cluster: Cluster, identity: Identity) -> None:
    """Make the graph follow the topics as they are now, from their start."""

    def adopt(tx: Transaction) -> None:
        everything = range(identity.partitions)
        checkpoints.lock_partitions(tx, identity, everything)
        checkpoints.adopt(tx, identity, cluster.ends(everything))
        reason = "the topics changed, so old records may have been applied out of order"
        repairs.enqueue(tx, Repair(reason=reason), held_at=0, due=None)

    with Graph(settings) as graph:
        for stored, _ in checkpoints.read_all(graph):
            if problem := checkpoints.mismatch(stored, replace(stored, pipeline=settings.name)):
                raise CannotRun(problem)
        cluster.ensure_topic(settings.dead_letter_topic, 1)
        schema.ensure(graph)
        graph.write(adopt)
