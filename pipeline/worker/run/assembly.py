"""Makes a worker's parts from the real services."""

from collections.abc import Mapping
from functools import partial

from pipeline.bookkeeping.checkpoints import Identity
from pipeline.bookkeeping.workers import client_id
from pipeline.changes.mapping import ColumnMapping
from pipeline.graph.connection import Graph
from pipeline.settings import Settings
from pipeline.settings.guarantees import Log
from pipeline.stream.cluster import Cluster
from pipeline.stream.lanes import Lanes
from pipeline.stream.schema_registry import decoder_for
from pipeline.telemetry.health import Pulse
from pipeline.worker.commit import Committer, held
from pipeline.worker.fold.batch import Batch, Fold
from pipeline.worker.fold.keyed import Held
from pipeline.worker.loop import Worker
from pipeline.worker.membership import Membership
from pipeline.worker.misread import Misread
from pipeline.worker.position import Positions
from pipeline.worker.sieve import Sieve


def assemble(
    settings: Settings,
    mapping: ColumnMapping,
    graph: Graph,
    identity: Identity,
    log: Log,
    pulse: Pulse,
) -> Worker:
    own = {identity.topic: identity.partitions}
    lanes = Lanes(own) if log.ours else Lanes.of(identity.topic_id or "")
    fold, committer = writing(settings, mapping, graph, identity, log, pulse)
    group = Membership(settings, lanes, client_id(settings, mapping))
    positions = Positions(graph, Cluster(settings), identity)
    return Worker(settings, group, fold, committer, positions, pulse)


def writing(
    settings: Settings,
    mapping: ColumnMapping,
    graph: Graph,
    identity: Identity,
    log: Log,
    pulse: Pulse,
) -> tuple[Fold, Committer]:
    def lookup(keys: Mapping[str, list[str]]) -> Held:
        with graph.reading() as tx:
            return held(tx, keys)

    decoder = decoder_for(settings, mapping)
    fold = partial(Batch, settings=settings, mapping=mapping, decoder=decoder, lookup=lookup)
    if not log.ours and settings.has_postgres:
        fold = partial(fold, misread=Misread(settings, mapping))
    sieve = Sieve(settings, mapping, graph, identity, decoder)
    return fold, Committer(settings, log, identity, graph, fold, sieve, pulse)
