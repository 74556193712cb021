"""One node per partition says how far the graph has got. Its lock admits one writer."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import orjson
from neo4j import Transaction

from pipeline.bookkeeping.formats import whole
from pipeline.errors import CannotRun, TryLater
from pipeline.graph.connection import Graph, require_present, scalar
from pipeline.graph.cypher import STEADY, lock
from pipeline.projections.kinds import MARKER
from pipeline.settings.guarantees import THEIRS

FORMAT = 1
_NEEDED = (
    *("pipeline", "topic", "partitions", "partition"),
    *("next_offset", "complete_through", "mark", "snapshot", "streaks"),
)


class Fenced(TryLater):
    """The checkpoint is not where this writer left it: another writer, a replay or a wipe."""


class Mismatch(CannotRun):
    """The graph, the log and Postgres do not belong together, or no longer do."""


class Growing(TryLater):
    """The graph expects more partitions than there are yet."""


@dataclass(frozen=True)
class Identity:
    """What a graph is a projection of. None means that the holder does not know."""

    pipeline: str
    topic: str
    partitions: int
    topic_id: str | None = None
    source: str | None = None

    @property
    def own_log(self) -> bool:
        """As the log was when this was stored, whatever the settings say now."""
        return not self.topic.endswith(THEIRS)

    def checkpoint_id(self, partition: int) -> str:
        return f"{self.topic}/{partition}"


@dataclass(frozen=True)
class Checkpoint:
    """Times are microseconds since 1970, and 0 means unknown."""

    partition: int
    next_offset: int = 0
    complete_through: int = 0  # of external topics: all that was in Kafka then has been applied
    mark: int = 0  # the last stamp seen, to which the next one must refer
    snapshot: int = 0  # the last snapshot seen
    streaks: Mapping[str, int] = field(default_factory=dict)  # dead letters in a row, per table
    columns: Mapping[str, str] = field(default_factory=dict)  # what each table's last row had


def read_all(graph: Graph) -> list[tuple[Identity, Checkpoint]]:
    with graph.reading() as tx:
        nodes = scalar(
            tx, f"MATCH (c:LineageCheckpoint) WHERE c.{MARKER} RETURN collect(properties(c))"
        )
    return sorted(map(_parse, filter(_whole, nodes)), key=lambda pair: pair[1].partition)


def _whole(node: dict[str, Any]) -> bool:
    return whole(node, _NEEDED, FORMAT, "checkpoints")


def _parse(node: dict[str, Any]) -> tuple[Identity, Checkpoint]:
    return (
        Identity(*(node.get(name) for name in Identity.__dataclass_fields__)),  # type: ignore[arg-type]
        Checkpoint(
            node["partition"],
            node["next_offset"],
            node["complete_through"],
            node["mark"],
            node["snapshot"],
            orjson.loads(node["streaks"]),
            orjson.loads(node.get("columns", "{}")),
        ),
    )


def _properties(checkpoint: Checkpoint) -> dict[str, Any]:
    return {
        name: orjson.dumps(value).decode() if isinstance(value, dict) else value
        for name, value in vars(checkpoint).items()
    }


def mismatch(stored: Identity, ours: Identity) -> str | None:
    """Why a graph with the stored identity cannot go on from our log, and what to do."""
    if stored.pipeline != ours.pipeline:
        return (
            f"This Neo4j database belongs to the pipeline {stored.pipeline!r}, not to "
            f"{ours.pipeline!r}. Check LINEAGE_NAME, or give this pipeline its own database."
        )
    if stored.own_log != ours.own_log:
        how = "without" if stored.own_log else "with"
        return (
            f"The graph was built {how} LINEAGE_TOPICS. Check that setting; if the change is "
            "intended, run `lineage recover`."
        )
    if not ours.own_log and stored.topic_id != ours.topic_id:
        return (
            "The topics of LINEAGE_TOPICS are not those that the graph was built from: one was "
            "added, left out, created again or given more partitions. Run `lineage recover`."
        )
    if stored.source and ours.source and stored.source != ours.source:
        return (
            "The graph was built from another Postgres database than the one in "
            "LINEAGE_POSTGRES_URL. If that is intended, run `lineage recover --force`."
        )
    if stored.topic_id and ours.topic_id and stored.topic_id != ours.topic_id:
        return (
            f"The topic {ours.topic} was deleted and created again, so the graph's offsets mean "
            "nothing in it. Run `lineage recover`."
        )
    if stored.partitions > ours.partitions:
        return (
            f"The partition count is being raised from {ours.partitions} to {stored.partitions}. "
            f"If that was interrupted, run `lineage grow --partitions {stored.partitions}`."
        )
    if stored.partitions < ours.partitions:
        return (
            f"The partition count of {ours.topic} changed from {stored.partitions} to "
            f"{ours.partitions}, which moves tenants between partitions. Run `lineage recover`."
        )
    return None


def require(graph: Graph, identity: Identity) -> list[Checkpoint]:
    """The checkpoints that exist, unless they belong to something else."""
    stored = read_all(graph)
    for theirs, _ in stored:
        if problem := mismatch(theirs, identity):
            grown = replace(identity, partitions=max(identity.partitions, theirs.partitions))
            raise Mismatch(problem) if mismatch(theirs, grown) else Growing(problem)
    return [checkpoint for _, checkpoint in stored]


def lock_partitions(tx: Transaction, identity: Identity, partitions: Iterable[int]) -> int:
    """Take these partitions' locks, in order, and return how many partitions the graph expects.

    A checkpoint that is missing starts at 0.
    """
    locked, expected = tx.run(
        f"""UNWIND $checkpoints AS new
        MERGE (c:LineageCheckpoint {{id: new.id}}) ON CREATE SET c += new, c += $identity
        {lock("c")}
        SET c.topic_id = coalesce(c.topic_id, $identity.topic_id),
            c.source = coalesce(c.source, $identity.source)
        RETURN count(c.partition) = count(*), max(c.partitions)""",
        checkpoints=[
            _properties(Checkpoint(partition))
            | {"id": identity.checkpoint_id(partition), "format": FORMAT, MARKER: True}
            for partition in sorted(partitions)
        ],
        identity=asdict(identity),
    ).single(strict=True)
    require_present(locked)
    return int(expected or identity.partitions)


def _read_locked(
    tx: Transaction, identity: Identity, partition: int
) -> tuple[Identity, Checkpoint]:
    lock_partitions(tx, identity, [partition])
    id_ = identity.checkpoint_id(partition)
    node = scalar(tx, "MATCH (c:LineageCheckpoint {id: $id}) RETURN properties(c)", id=id_)
    if not _whole(node):  # under its lock, so nobody is deleting it
        raise CannotRun(
            f"The node LineageCheckpoint with the id {id_!r} has lost properties. Delete it, "
            "and its partition is projected again."
        )
    return _parse(node)


def rewind(tx: Transaction, identity: Identity, partition: int, offset: int | None) -> Checkpoint:
    """Lower a checkpoint to the offset, if there is one and it is lower, and return it."""
    _, at = _read_locked(tx, identity, partition)
    if offset is None or offset >= at.next_offset:
        return at
    # Older records may have other columns, but a mapping that changed must still be noticed.
    digests = {table: known.partition(",")[0] for table, known in at.columns.items()}
    to = Checkpoint(partition, offset, snapshot=at.snapshot, columns=digests)
    query = "MATCH (c:LineageCheckpoint {id: $id}) SET c += $to"
    tx.run(query, id=identity.checkpoint_id(partition), to=_properties(to))
    return to


def advance(tx: Transaction, identity: Identity, start: int, to: Checkpoint) -> None:
    """Move a checkpoint that is at `start`, or raise Fenced."""
    advance_all(tx, identity, [(start, to)])


def advance_all(
    tx: Transaction, identity: Identity, moves: Iterable[tuple[int, Checkpoint]]
) -> None:
    """Each lock comes before its check, and the locks are taken in order."""
    ordered = sorted(moves, key=lambda move: move[1].partition)
    moved = scalar(
        tx,
        f"""{STEADY} UNWIND $moves AS move
        MATCH (c:LineageCheckpoint {{id: move[0]}}) {lock("c")}
        WITH c, move WHERE c.next_offset = move[1] AND c.topic_id = $topic_id
        SET c += move[2], c.source = coalesce(c.source, $source)
        RETURN collect(c.partition)""",
        moves=[[identity.checkpoint_id(to.partition), at, _properties(to)] for at, to in ordered],
        topic_id=identity.topic_id,
        source=identity.source,
    )
    for start, to in ordered:
        if to.partition not in moved:
            raise Fenced(f"The checkpoint of partition {to.partition} is no longer at {start}.")


def probe(tx: Transaction, identity: Identity, partition: int) -> None:
    """A write that holds no data, and fails if Neo4j cannot commit any."""
    tx.run(
        "MATCH (c:LineageCheckpoint {id: $id}) SET c.probes = coalesce(c.probes, 0) + 1",
        id=identity.checkpoint_id(partition),
    )


def adopt(tx: Transaction, identity: Identity, ends: Mapping[int, int]) -> None:
    """Make the graph follow this log. Offsets that do not exist in it start again at 0.

    The caller holds the locks, and has read the partitions' ends under them.
    """
    tx.run(
        f"MATCH (c:LineageCheckpoint) WHERE c.{MARKER} AND c.topic <> $ours DELETE c",
        ours=identity.topic,
    )
    for partition in range(identity.partitions):
        stored, at = _read_locked(tx, identity, partition)
        if stored.topic_id != identity.topic_id or at.next_offset > ends.get(partition, 0):
            rewind(tx, identity, partition, 0)
    tx.run(
        f"""MATCH (c:LineageCheckpoint) WHERE c.{MARKER} SET c += $identity
        WITH c WHERE c.partition >= c.partitions DELETE c""",
        identity=asdict(identity),
    )
