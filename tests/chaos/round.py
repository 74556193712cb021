"""One round of the fault suite: a pipeline under load, in one phase, with faults to inject."""

import json
import math
import random
import signal
import threading
from contextlib import ExitStack
from urllib.parse import urlsplit

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pipeline.limits import RECORD_BYTES
from tests.chaos.agents import Agents
from tests.chaos.witness import Witness
from tests.support.load import Load
from tests.support.proxy import Proxy
from tests.support.receivers import receiving
from tests.support.stores import QUICK_GROUP
from tests.support.waiting import until

ROWS = 2_500
POLL_INTERVAL_SECONDS = 8
REBUILDS = ["rebuild", "rebuild-from-nothing"]
SETTINGS = {
    "LINEAGE_BATCH_RECORDS": 200,
    "LINEAGE_LINGER_MS": 250,  # or tiny batches would take up most of a core
    "LINEAGE_TRANSACTION_TIMEOUT": 4,
    "LINEAGE_KAFKA_OPTIONS": json.dumps(
        QUICK_GROUP | {"max.poll.interval.ms": POLL_INTERVAL_SECONDS * 1000}
    ),
}


class Round:
    """A fault calls `begin`, then `strike`, and then heals what it broke."""

    def __init__(self, rig, phase, seed, memory):
        self.rig, self.phase, self.seed = rig, phase, seed
        self.random = random.Random(seed)
        self.workers, self.rebuild, self.bad_rows = [], None, []
        self.struck_in_phase = None
        self.has_memory, self.agents = memory, None
        self._exits = ExitStack()

    def __enter__(self):
        rig, enter = self.rig, self._exits.enter_context
        # The connector and a rebuild read Postgres through this, so that they can be held midway.
        self._postgres = enter(Proxy(int(conninfo_to_dict(rig.url)["port"])))
        self._slow = {"LINEAGE_POSTGRES_URL": make_conninfo(rig.url, port=self._postgres.port)}
        # The victim reaches Neo4j through this: the first worker, or every other time the rebuild.
        self.bolt = enter(Proxy(urlsplit(rig.env["NEO4J_URI"]).port))
        self._victim_env = {"NEO4J_URI": f"bolt://127.0.0.1:{self.bolt.port}"}
        self.victim_is_rebuild = self.phase in REBUILDS and self.random.random() < 0.5

        rig.create_loose_tables()
        rig.fill(ROWS)
        Witness.install(rig)
        if self.phase == "snapshot":
            self._postgres.throttle(400_000, cap=480_000)
        flags = ["--history", *["--memory"] * self.has_memory]
        rig.setup(*flags, **self._slow if self.phase == "snapshot" else {})
        self.witness = Witness(rig)
        self.load = enter(Load(rig, self.seed, ROWS, memory=self.has_memory, honest=True))
        return self

    def __exit__(self, *_):
        self._exits.close()

    def add_agents(self, expires):
        receiver = self._exits.enter_context(receiving())
        self.agents = Agents(self.rig, receiver, random.Random(self.seed), expires)

    def add_worker(self, **env):
        self.workers.append(self.rig.start_worker(**SETTINGS, **env))
        return self.workers[-1]

    @property
    def victim(self):
        return self.rebuild if self.victim_is_rebuild else self.workers[0]

    def begin(self, arm=lambda: None, workers=2):
        rig = self.rig
        if self.phase == "rebuild-from-nothing":
            self._begin_from_nothing(arm, workers)
            return
        if self.phase == "snapshot":
            arm()
        self.add_worker(**{} if self.victim_is_rebuild else self._victim_env)
        if self.phase == "snapshot":
            # The victim starts alone, or the others might leave it none of the snapshot.
            until(lambda: any(rig.checkpoints().values()) or self.struck())
        for _ in range(workers - 1):
            self.add_worker()
        if self.phase == "snapshot":
            return
        rig.balanced(workers)
        rig.wait()
        if self.phase == "rebuild":
            # Damage that only the rebuild can mend.
            rig.cypher("CREATE (:Outcome {outcome_id: 'forged', tenant_id: 'a'})")
            rig.cypher("MATCH (n:Outcome {outcome_id: 'o2400'}) SET n.summary = 'forged'")
            self._start_rebuild(arm, cap=170_000)  # enough for the outcomes, not for the links
        if not self.victim_is_rebuild:
            arm()

    def _begin_from_nothing(self, arm, workers):
        """The rebuild writes without looking first, and workers then bring the same rows."""
        rig = self.rig
        assert not rig.cypher("MATCH (n:Outcome) RETURN n LIMIT 1")
        written = self.random.choice(["(:Outcome)", "()-[:invoked]->()"])
        self._start_rebuild(arm, cap=math.inf)
        until(lambda: rig.cypher(f"MATCH {written} RETURN 1 LIMIT 1") or self.struck())
        self._postgres.hold()
        self.add_worker(**{} if self.victim_is_rebuild else self._victim_env)
        for _ in range(workers - 1):
            self.add_worker()
        rig.balanced(workers)
        if not self.victim_is_rebuild:
            arm()

    def _start_rebuild(self, arm, cap):
        self._postgres.throttle(200_000, cap)
        if self.victim_is_rebuild:
            arm()
        env = SETTINGS | self._slow | (self._victim_env if self.victim_is_rebuild else {})
        self.rebuild = self.rig.spawn("rebuild", **env)
        until(lambda: self._rebuild_is_queued() or self.struck())

    def struck(self):
        return self.struck_in_phase is not None

    def _rebuild_is_queued(self):
        return self.rig.cypher("MATCH (r:LineageRepair) WHERE r.repair CONTAINS 'rebuild' RETURN 1")

    def in_phase(self):
        if self.phase in REBUILDS:
            return bool(self._rebuild_is_queued())
        claims = self.rig.cypher("MATCH (c:LineageCheckpoint) RETURN max(c.complete_through)")
        return (claims == [(0,)]) == (self.phase == "snapshot")

    def strike(self, action):
        """Run the action while the phase is known to last, and then let the phase go on."""
        in_phase = self.in_phase()
        if self.agents:
            self.agents.refund()
        self.witness.take_checkpoints()
        try:
            return action()
        finally:
            self.struck_in_phase = in_phase
            self._postgres.release()

    def strike_at_commit(self, action):
        self.begin(lambda: self.bolt.on_commit(lambda commit: self.strike(lambda: action(commit))))
        until(self.struck)

    def replace_victim(self):
        self.victim.wait()
        if not self.victim_is_rebuild:
            self.workers.pop(0)
            self.add_worker()

    def write_on(self, commits=50):
        enough = self.load.commits + commits
        until(lambda: self.load.commits >= enough)


def kill_worker(round):
    round.begin()
    round.write_on(round.random.randrange(30))
    round.strike(round.victim.kill)
    round.replace_victim()


def kill_between_commits(round):
    def commit_then_kill(commit):
        commit()
        round.victim.kill()

    round.strike_at_commit(commit_then_kill)
    round.replace_victim()


def cut_during_commit(round):
    reaches_neo4j = round.random.random() < 0.5
    round.strike_at_commit(lambda commit: commit() if reaches_neo4j else None)


def freeze_worker(round):
    """It holds a checkpoint's lock, and sends its COMMIT only after another has moved on."""
    rig, woken = round.rig, threading.Event()

    def freeze(_):
        round.strike(lambda: round.victim.send_signal(signal.SIGSTOP))
        return woken.wait(120)

    round.begin(lambda: round.bolt.on_commit(freeze))
    try:
        until(round.struck)
        before = rig.checkpoints()
        rig.balanced(2 if round.victim_is_rebuild else 1)
        until(lambda: all(offset > before[p] for p, offset in rig.checkpoints().items()))
    finally:
        round.victim.send_signal(signal.SIGCONT)
        woken.set()
    rig.balanced(2)


def scale_out_and_in(round):
    round.begin(workers=1)

    def grow():
        extra = round.add_worker(), round.add_worker()
        until(lambda: len(round.rig.members()) == 3)
        return extra

    extra = round.strike(grow)
    round.rig.balanced(3)
    round.write_on()
    for worker in extra:
        worker.stop()
        round.workers.remove(worker)
    round.rig.balanced(1)


def _restart(service):
    def fault(round):
        round.begin()
        crash = round.random.random() < 0.5
        round.strike(lambda: round.rig.stack.stop(service, kill=crash))
        round.rig.stack.start(service)
        round.rig.reconnect()

    return fault


def neo4j_down_past_the_poll_interval(round):
    round.begin()
    members = round.rig.balanced(2)
    round.strike(lambda: round.rig.stack.stop("neo4j", kill=True))
    # The load makes at most 100 commits a second.
    round.write_on(POLL_INTERVAL_SECONDS * 100)
    assert round.rig.members() == members, "a worker left the group"
    round.rig.stack.start("neo4j")


def dead_letters_unwritable(round):
    rig = round.rig
    round.begin()

    def break_topic():
        rig.configure_topic(rig.letter_topic, "max.message.bytes", 1)
        round.bad_rows.append(rig.link("o1", "o5", "caused"))

    round.strike(break_topic)
    until(lambda: any("cannot be written" in worker.log for worker in round.workers))
    round.write_on()
    bad = round.bad_rows[0].encode()
    offset = next(r.offset() for r in rig.consume(rig.topic, 1) if bad in r.value())
    assert rig.checkpoints()[1] <= offset
    assert rig.committed().get(1, 0) <= offset
    rig.configure_topic(rig.letter_topic, "max.message.bytes", RECORD_BYTES)
    until(lambda: any(bad in (copy.value() or b"") for copy in rig.consume(rig.letter_topic)))
    rig.sql("DELETE FROM agent_lineage_links WHERE id = %s", round.bad_rows[0])


FAULTS = {
    "kill": kill_worker,
    "kill-between-commits": kill_between_commits,
    "cut-during-commit": cut_during_commit,
    "freeze": freeze_worker,
    "scale": scale_out_and_in,
    **{f"restart-{name}": _restart(name) for name in ("neo4j", "kafka", "connect", "postgres")},
    "neo4j-down-long": neo4j_down_past_the_poll_interval,
    "dead-letters-unwritable": dead_letters_unwritable,
}
PHASES = ["snapshot", "streaming", *REBUILDS]
