"""Whatever the batching, the repeats and the order across partitions, the graph is the rows'."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from pipeline.bookkeeping import checkpoints
from pipeline.bookkeeping.checkpoints import Checkpoint, Fenced, Identity
from pipeline.changes.mapping import REFERENCE
from pipeline.graph import schema
from pipeline.graph.connection import Graph
from tests.support.engine import Engine
from tests.support.events import event, records
from tests.support.oracle import RELATIONS, expected_graph, expected_registry
from tests.support.rig import BLOCKED
from tests.support.waiting import until

IDENTITY = Identity("t", "t.changes", 2, "topic")
# A key's number says whose it is, and so which partition has its changes.
TENANTS = ["even", "odd"]
numbers = st.integers(0, 4)
ends = numbers.map("o{}".format)
times = st.none() | st.datetimes(timezones=st.just(UTC), min_value=datetime(1900, 1, 1))
contexts = st.none() | st.sampled_from("fg").map(lambda f: json.dumps({"correlation_id": f}))
names = st.sampled_from(["x", "y", "y:%"])
outcomes = st.fixed_dictionaries(
    {
        "status": st.none() | st.text(max_size=3),
        "source_type": st.sampled_from(["agent", "agent", "agent", "tool"]),
        "source_id": names,
        "created_at": times,
    }
)
links = st.fixed_dictionaries(
    {
        "source_id": ends,
        "target_id": ends,
        "relation": st.sampled_from(RELATIONS),
        "context": contexts,
        "created_at": times,
    }
)
registry_links = st.fixed_dictionaries(
    {
        "source_type": st.sampled_from(["agent", "workflow"]),
        "source_id": names,
        "target_type": st.sampled_from(["agent", "tool", "policy"]),
        "target_id": names,
        "relation": st.sampled_from(["depends-on", "replaced-by"]),
    }
)
agents = st.fixed_dictionaries({"escalation_path": st.none() | st.lists(names, max_size=2)})


def rows_of(table, *kinds):
    """Mostly a new version of a row, and sometimes its deletion."""
    version = st.sampled_from([*kinds * 3, st.none()]).flatmap(lambda kind: kind)
    return st.tuples(st.just(table), numbers, version)


def escalation(number):
    """Between outcomes of the link's own tenant, which chance alone would seldom give."""
    own = st.sampled_from([f"o{n}" for n in range(number % 2, 5, 2)])
    row = {"source_id": own, "target_id": own, "relation": st.just("escalated-to")}
    version = st.fixed_dictionaries(row | {"created_at": times})
    return st.tuples(st.just("agent_lineage_links"), st.just(number), version)


steps = st.one_of(
    numbers.flatmap(escalation),
    st.integers(3, 9).flatmap(escalation),
    rows_of("outcomes", outcomes),
    rows_of("agent_lineage_links", links, registry_links),
    rows_of("agents", agents),
)
# A history begins with some outcomes, or few would hold an escalation between two.
histories = st.builds(
    lambda first, rest: [("outcomes", n, row) for n, row in enumerate(first)] + rest,
    st.lists(outcomes, min_size=3, max_size=5),
    st.lists(steps, min_size=12, max_size=30),
)


def play(history):
    """The log of each partition, and the final rows."""
    logs, rows = ([], []), {"outcomes": {}, "agent_lineage_links": {}, "agents": {}}
    for table, number, columns in history:
        key = {
            "outcomes": {"outcome_id": f"o{number}"},
            "agent_lineage_links": {"id": str(uuid.UUID(int=number))},
            "agents": {"agent_id": ["x", "y", "y:%"][number // 2 % 3]},
        }[table]
        before = rows[table].pop(number, None)
        after = columns and columns | key | {"tenant_id": TENANTS[number % 2]}
        if after:
            rows[table][number] = after
        if before or after:
            op = "d" if not after else "u" if before else "c"
            logs[number % 2].append(event(table, op, before, after))
    return logs, [list(table.values()) for table in rows.values()]


@pytest.fixture
def graph(neo):
    with Graph(neo.settings) as graph:
        schema.ensure(graph)
        yield graph


def test_any_history_in_any_batches_gives_the_graph_of_the_final_rows(neo, graph):
    engine = Engine(neo.settings, REFERENCE, graph, IDENTITY)
    engine.committer._blame = lambda *_: pytest.fail("Neo4j refused a row, though none is bad")

    @settings(max_examples=100, phases=[Phase.generate])
    @given(histories, st.randoms(use_true_random=True))
    def check(history, chance):
        neo.cypher("MATCH (n) DETACH DELETE n")
        graph.write(lambda tx: checkpoints.lock_partitions(tx, IDENTITY, [0, 1]))
        logs, rows = play(history)
        at, read = [Checkpoint(0), Checkpoint(1)], [0, 0]
        while waiting := [p for p in (0, 1) if read[p] < len(logs[p])]:
            chosen = waiting if chance.random() < 0.3 else [chance.choice(waiting)]
            sizes = {p: chance.randint(1, 8) for p in chosen}
            rest = {p: records(logs[p][read[p] :], at[p].next_offset, p) for p in chosen}
            if len(chosen) == 2:
                at = engine.apply_together([(rest[p][: sizes[p]], at[p]) for p in chosen])
            else:
                ((p, size),) = sizes.items()
                at[p] = engine.apply(rest[p][:size], at[p])
            for p in chosen:
                read[p] += len(rest[p][: sizes[p]])
                if chance.random() < 0.2:  # delivered again from an earlier point
                    read[p] = chance.randrange(read[p])
        assert neo.graph() == expected_graph(*rows[:2])
        registry = neo.registry()
        assert registry == expected_registry(*rows)
        observed.extend(edge for edge in registry[1] if edge[3].get("observed_count"))

    observed = []
    check()
    assert len(observed) > 50


def test_a_writer_whose_checkpoint_has_moved_writes_nothing(neo, graph):
    engine = Engine(neo.settings, REFERENCE, graph, IDENTITY)
    graph.write(lambda tx: checkpoints.lock_partitions(tx, IDENTITY, [0]))
    row = {"outcome_id": "x", "tenant_id": "a"}
    log = records([event("outcomes", "c", None, row), event("outcomes", "d", row)])
    engine.apply(log, Checkpoint(0))
    with pytest.raises(Fenced):
        engine.apply(log[:1], Checkpoint(0))
    assert neo.graph() == ([], [])
    assert neo.checkpoints() == {0: 2}


def test_of_two_writers_at_one_offset_only_one_wins(neo, graph):
    graph.write(lambda tx: checkpoints.lock_partitions(tx, IDENTITY, [0]))

    def advance(tx):
        checkpoints.advance(tx, IDENTITY, 0, Checkpoint(0, 5))

    def advance_and_hold(tx):
        advance(tx)
        rival = pool.submit(graph.write, advance)
        until(lambda: neo.cypher(BLOCKED))
        return rival

    with ThreadPoolExecutor() as pool, pytest.raises(Fenced):
        graph.write(advance_and_hold).result()
