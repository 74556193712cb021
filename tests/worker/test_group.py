"""Workers as a consumer group: sharing, dying, stopping and replaying."""

import json

import pytest

from tests.support.load import Load
from tests.support.waiting import until

GROUP_TOOL = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"


def test_rows_from_before_setup_arrive_by_snapshot(bare):
    bare.create_loose_tables()
    bare.fill(200)
    bare.setup()
    bare.catch_up()
    bare.assert_graph_equals_rows()
    assert bare.committed() == bare.checkpoints()
    assert bare.members() == {}


@pytest.mark.extra
def test_two_workers_share_the_partitions_and_one_finishes_after_the_other_is_killed(fresh):
    doomed, _ = (fresh.start_worker(LINEAGE_BATCH_RECORDS=20) for _ in range(2))
    assert sorted(map(len, fresh.balanced(2).values())) == [2, 2]
    fresh.fill(2000)
    with Load(fresh, seed=1, keys=2000):
        until(lambda: all(offset > 50 for offset in fresh.checkpoints().values()))
        doomed.kill()
        assert fresh.cypher("MATCH ()-[r]->() RETURN count(r)")[0][0] < 1900, "not in mid-stream"
        fresh.balanced(1)
    fresh.converges()


@pytest.mark.extra
def test_kafkas_own_tool_replays_and_a_correct_graph_stays_as_it_is(fresh):
    fresh.fill(40)
    fresh.sql("DELETE FROM outcomes WHERE outcome_id < 'o2'")
    fresh.sql("UPDATE agent_lineage_links SET relation = 'governed-by' WHERE source_id < 'o3'")
    fresh.catch_up()
    before = fresh.graph()
    reset = ["--group", fresh.name, "--topic", fresh.topic, "--reset-offsets", "--execute"]
    fresh.stack.kafka_tool(GROUP_TOOL, *reset, "--to-earliest")
    log = [json.loads(line) for line in fresh.catch_up().log.splitlines()]
    assert [line["offset"] for line in log if line["event"] == "projecting"] == [0, 0, 0, 0]
    assert fresh.graph() == before

    fresh.outcome("not to be skipped")
    until(lambda: any(b"skipped" in r.value() for r in fresh.consume(fresh.topic, 1)))
    fresh.stack.kafka_tool(GROUP_TOOL, *reset, "--to-latest")
    fresh.catch_up()
    fresh.assert_graph_equals_rows()


@pytest.mark.parametrize(
    "options",
    [
        # With a session this long, only a worker that says goodbye is seen to leave.
        {"session.timeout.ms": 290_000},
        pytest.param({"group.protocol": "consumer"}, marks=pytest.mark.extra),
        pytest.param({"partition.assignment.strategy": "range"}, marks=pytest.mark.extra),
    ],
    ids=["cooperative", "consumer-protocol", "eager"],
)
def test_a_worker_is_replaced_under_load_and_the_last_commits_and_leaves(fresh, options):
    fresh.use(LINEAGE_KAFKA_OPTIONS=json.dumps(options))
    old = fresh.start_worker()
    fresh.fill(40)
    with Load(fresh, seed=2, keys=40):
        fresh.balanced(1)
        new = fresh.start_worker()
        fresh.balanced(2)
        group = fresh.admin.describe_consumer_groups([fresh.name])[fresh.name].result()
        assert group.type.name.lower() == options.get("group.protocol", "classic")
        old.stop()
        fresh.balanced(1)
    fresh.converges()
    new.stop()
    until(lambda: fresh.members() == {})
    assert fresh.committed() == fresh.checkpoints()


def test_wait_gives_up_when_asked_and_otherwise_returns_once_the_row_is_in(fresh):
    fresh.outcome("x")
    assert fresh.cli("wait", "--timeout", "0.5").code == 1
    fresh.start_worker()
    assert fresh.ok("wait", "--json").json["caught_up"]
    assert fresh.node("x")


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_wrong_password_stops_the_command_with_one_line(fresh, workers):
    worker = fresh.start_worker("--workers", workers, NEO4J_PASSWORD="not-the-password")
    assert worker.wait(60) == 2
    assert "NEO4J_PASSWORD" in json.loads(worker.log)["event"]
    assert "not-the-password" not in worker.log
    assert len(worker.log.splitlines()) == 1
