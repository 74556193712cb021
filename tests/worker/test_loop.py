"""The loop's decisions, on a Kafka client, a graph and a clock that the test holds."""

import time
from itertools import pairwise

import pytest
from confluent_kafka import Message, TopicPartition

from pipeline.bookkeeping.checkpoints import Checkpoint, Fenced
from pipeline.changes.mapping import REFERENCE
from pipeline.errors import CannotRun, TryLater
from pipeline.graph.connection import TooMuch
from pipeline.settings import Settings
from pipeline.stream.lanes import Lanes
from pipeline.telemetry.health import Pulse
from pipeline.worker.fold.batch import Batch
from pipeline.worker.loop import Worker
from pipeline.worker.membership import Membership
from tests.support.events import event, records

TOPIC = "t.changes"


class World:
    """Stands for the client, the committer and the positions, and notes what the loop does."""

    def __init__(self, rows, partitions=1, age=0, **settings):
        committed = round((time.time() - age) * 1e6) if age else None
        row = event("outcomes", "c", None, {"outcome_id": "x", "tenant_id": "a"}, ts_us=committed)
        self.row = row
        self.logs = {p: records([row] * rows, 0, p) for p in range(partitions)}
        self.graph = {p: Checkpoint(p) for p in self.logs}
        self.fetched, self.offsets, self.paused = {}, {}, set()
        self.done, self.failures, self.now = [], [], 0.0
        settings = Settings(name="t", kafka_bootstrap_servers="none", linger_ms=0, **settings)
        self.pulse = Pulse()
        self.group = Membership(settings, Lanes({TOPIC: partitions}), "t", self.connect, self.clock)

        def fold(records, start):
            return Batch(records, start, settings, REFERENCE)

        self.worker = Worker(settings, self.group, fold, self, self, self.pulse, self.clock)

    def clock(self):
        return self.now

    def connect(self, _):
        self.client = Client(self)
        return self.client

    def run(self, steps, seconds=0.0):
        for _ in range(steps):
            self.now += seconds
            self.worker.step()

    def commit(self, batch):
        self.done.append("write")
        if self.failures:
            raise self.failures.pop(0)
        self.graph[batch.start.partition] = batch.checkpoint
        return batch.checkpoint

    def commit_in_halves(self, records, start, error):
        self.done.append(f"halve {len(records)}")
        self.graph[start.partition] = Checkpoint(start.partition, records[-1].offset() + 1)
        return self.graph[start.partition]

    def commit_together(self, batches):
        return False

    def next_batch(self):
        pass

    def doubt(self):
        pass

    def find(self, partition, committed):
        return self.graph[partition]

    def stored(self):
        return self.graph

    def ends(self, partitions):
        return {p: len(self.logs[p]) for p in partitions}


class Client:
    def __init__(self, world):
        self.world, self.joining = world, None

    def subscribe(self, topics, on_assign, on_revoke, on_lost):
        self.joining, self.revoke, self.lose = on_assign, on_revoke, on_lost

    def consume(self, most, _):
        world, found = self.world, []
        world.done.append("poll")
        if assign := self.joining:
            self.joining = None
            assign(self, [TopicPartition(TOPIC, p) for p in world.logs])
        for p in sorted(world.fetched.keys() - world.paused, key=world.fetched.get):
            more = world.logs[p][world.fetched[p] :][: most - len(found)]
            world.fetched[p] += len(more)
            found += more
        return found

    def seek(self, where):
        self.world.fetched[where.partition] = where.offset

    def pause(self, places):
        self.world.paused |= {where.partition for where in places}

    def resume(self, places):
        self.world.paused -= {where.partition for where in places}

    def commit(self, offsets, asynchronous):
        self.world.offsets |= {where.partition: where.offset for where in offsets}

    def committed(self, places, timeout):
        return places

    def get_watermark_offsets(self, where, cached):
        return 0, len(self.world.logs[where.partition])

    def incremental_assign(self, places):
        pass

    def poll(self, seconds):
        return None

    def memberid(self):
        return "member"


def test_there_is_a_poll_between_any_two_writes_and_buffers_stay_small():
    """Kafka takes the partitions from a worker that does not poll, however busy it is."""
    world, most = World(rows=19, partitions=4, batch_records=2), 0
    for _ in range(200):
        world.run(1, seconds=0.2)
        most = max(most, *(len(one.records) for one in world.group.partitions.values()))
    assert [at.next_offset for at in world.graph.values()] == [19] * 4
    assert world.done.count("write") > 20
    assert ("write", "write") not in set(pairwise(world.done))
    assert most < 10


def test_an_outage_pauses_the_partition_commits_nothing_and_is_tried_again_later():
    world = World(rows=3)
    world.failures = [TryLater("away")] * 2
    world.run(10)
    assert (world.paused, world.done.count("write"), world.pulse.unready) == ({0}, 1, "away")
    world.run(2, seconds=1)
    assert (world.done.count("write"), world.offsets.get(0, 0)) == (2, 0)
    world.run(4, seconds=1)
    assert (world.paused, world.offsets, world.pulse.unready) == (set(), {0: 3}, None)


def test_a_fenced_batch_is_read_again_from_the_checkpoint_without_a_pause():
    world = World(rows=3)
    world.failures = [Fenced("moved")]
    world.run(2)
    assert (world.paused, world.graph[0].next_offset) == (set(), 0)
    world.run(2)
    assert world.graph[0].next_offset == 3


def test_a_lowered_checkpoint_is_noticed_although_no_record_comes():
    world = World(rows=3)
    world.run(3)
    world.graph[0] = Checkpoint(0, 1)
    world.run(4, seconds=1)
    assert (world.done.count("write"), world.graph[0].next_offset) == (2, 3)


def test_a_batch_that_is_too_much_is_halved_and_one_that_needs_a_person_ends_the_loop():
    world = World(rows=8, batch_records=4)
    world.failures = [TooMuch("slow"), CannotRun("help")]
    with pytest.raises(CannotRun):
        world.run(5, seconds=1)
    assert ("halve 4" in world.done, world.graph[0].next_offset) == (True, 4)


@pytest.mark.parametrize(("how", "offsets"), [("revoke", {0: 3}), ("lose", {0: 0})])
def test_only_a_partition_that_is_given_up_in_good_order_has_its_offset_committed(how, offsets):
    world = World(rows=3)
    world.run(3)
    getattr(world.client, how)(world.client, [TopicPartition(TOPIC, 0)])
    assert (world.offsets, world.group.partitions) == (offsets, {})


@pytest.mark.parametrize(("age", "linger"), [(0, 0), (5, 0.5), (3600, 1)])
def test_rows_that_arrive_late_wait_for_more_but_never_over_a_second(age, linger):
    world = World(rows=1, age=age)
    world.run(3)
    world.logs[0] += records([world.row], 1)
    world.run(1)
    world.run(1, seconds=linger * 0.9)
    assert world.graph[0].next_offset == (1 if linger else 2)
    world.run(1, seconds=linger * 0.4)
    assert world.graph[0].next_offset == 2


def test_the_end_of_an_old_backlog_waits_for_nothing():
    world = World(rows=1, age=3600)
    world.run(3)
    written = 1, round((time.time() - 60) * 1000)
    world.logs[0].append(Message(TOPIC, 0, 1, value=world.row, timestamp=written))
    world.run(1)
    assert world.graph[0].next_offset == 2
