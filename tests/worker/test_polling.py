"""Kafka takes the partitions from a worker that does not poll, however busy it is."""

import time
from itertools import pairwise

from pipeline.bookkeeping import checkpoints
from pipeline.graph.connection import Graph
from pipeline.projections.configuration import mapping_of
from pipeline.worker import membership
from pipeline.worker.loop import Worker
from pipeline.worker.projector import Projector
from tests.support.rig import until


def test_there_is_a_poll_between_any_two_writes_and_buffers_stay_small(fresh, monkeypatch):
    events = []

    class Watched(membership.Consumer):
        def consume(self, *arguments):
            events.append("poll")
            return super().consume(*arguments)

    def apply(*arguments, real=Projector.apply):
        events.append("write")
        return real(*arguments)

    monkeypatch.setattr(membership, "Consumer", Watched)
    monkeypatch.setattr(Projector, "apply", apply)
    fresh.fill(40)
    until(lambda: sum(len(fresh.consume(fresh.topic, p)) for p in range(4)) >= 76)
    fresh.use(LINEAGE_BATCH_RECORDS="2")
    with Graph(fresh.settings) as graph:
        identity = checkpoints.read_all(graph)[0][0]
        worker = Worker(fresh.settings, mapping_of(fresh.settings), graph, identity)
        try:
            deadline, most = time.monotonic() + 120, 0
            while fresh.cypher("MATCH ()-[r]->() RETURN count(r)") != [(36,)]:
                assert time.monotonic() < deadline
                worker.step()
                most = max(most, *(len(p.records) for p in worker._partitions.values()), 0)
        finally:
            worker.close()
    assert events.count("write") > 20
    assert ("write", "write") not in set(pairwise(events))
    assert most < 10
