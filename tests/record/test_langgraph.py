import operator
import runpy
from pathlib import Path
from typing import Annotated, TypedDict

import psycopg
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import TypeAdapter

from pipeline.record import Recorder
from pipeline.record.langgraph import record_run, recording

CONFIG = {"configurable": {"thread_id": "t"}}


class State(TypedDict):
    said: Annotated[list, operator.add]


def graph_of(edges, checkpointer=True, **nodes):
    builder = StateGraph(State)
    for name in {*nodes, *(end for _, end in edges)}:
        builder.add_node(name, nodes.get(name, lambda _: {"said": ["private"]}))
    for edge in edges:
        builder.add_edge(*edge)
    return builder.compile(InMemorySaver() if checkpointer else None, name="g")


class Notes:
    """Stands where the recorder does, for graphs whose rows need no database to be judged."""

    def __init__(self):
        self.outcomes, self.causes = {}, set()

    def record(self, outcome, causes):
        assert self.outcomes.setdefault(outcome.outcome_id, outcome).status == outcome.status
        assert "private" not in repr((outcome, causes))
        self.causes |= {(cause.outcome_id, cause.relation, outcome.outcome_id) for cause in causes}

    def links(self):
        name = {
            id_: one.source_id + {"failed": "!", "interrupted": "?"}.get(one.status, "")
            for id_, one in self.outcomes.items()
        }
        return sorted(f"{name[a]} {relation} {name[b]}" for a, relation, b in self.causes)


def run(graph, *inputs):
    notes = Notes()
    with recording(graph, CONFIG, notes, "a"):
        for given in inputs:
            graph.invoke(given, CONFIG)
    return notes.links()


def test_the_example_ends_as_the_right_trace(fresh, monkeypatch, capsys):
    monkeypatch.setenv("LINEAGE_POSTGRES_URL", fresh.url)
    made = runpy.run_path(str(Path(__file__).parents[2] / "examples/langgraph_refund.py"))
    with psycopg.connect(fresh.url) as connection:
        record_run(made["graph"], made["config"], Recorder(connection), "acme")
    fresh.start_worker()
    trace = fresh.ok(*capsys.readouterr().out.split()[1:], "--json").json
    name = {
        node["outcome_id"]: node["source_id"] + "?" * (node["status"] == "interrupted")
        for node in trace["subgraph_nodes"]
    }
    assert sorted(
        f"{name[e['source']]} {e['relation']} {name[e['target']]}" for e in trace["edges"]
    ) == [
        "approval invoked pay",
        "approval? escalated-to resume",
        "fraud contributed-to limit",
        "limit governed-by approval",
        "limit governed-by approval?",
        "order contributed-to limit",
        "refund invoked triage",
        "resume contributed-to approval",
        "triage invoked fraud",
        "triage invoked order",
    ]
    assert len(fresh.sql("SELECT * FROM outcomes")) == len(name) == 9
    assert [n["source_id"] for n in trace["subgraph_nodes"] if n["result"] == "denial"] == ["limit"]


def test_a_join_waits_for_branches_of_unequal_length_and_a_second_turn_follows_the_first():
    graph = graph_of([(START, "a"), (START, "b"), ("b", "c"), (["a", "c"], "d")])
    once = ["a contributed-to d", "b invoked c", "c contributed-to d", "g invoked a", "g invoked b"]
    assert run(graph, {"said": []}, {"said": []}) == sorted([*once, *once, "d invoked g"])


def test_each_send_and_goto_comes_from_the_task_that_made_it():
    graph = graph_of(
        [(START, "a"), (START, "b"), ("x", "end"), ("y", "end")],
        a=lambda _: Command(goto=[Send("x", {}), Send("x", {})]),
        b=lambda _: Command(goto=[Send("y", {}), "z"]),
        x=lambda _: {},
        y=lambda _: {},
        z=lambda _: {},
    )
    assert run(graph, {"said": []}) == [
        *["a invoked x"] * 2,
        *["b invoked y", "b invoked z", "g invoked a", "g invoked b"],
        *["x contributed-to end"] * 2,
        "y contributed-to end",
    ]


def test_a_failure_and_its_retry_are_both_recorded():
    tries = iter([lambda: TypeAdapter(int).validate_python("private"), dict])
    graph, notes = graph_of([(START, "a"), ("a", "b")], a=lambda _: next(tries)()), Notes()
    with pytest.raises(ValueError, match="private"), recording(graph, CONFIG, notes, "a"):
        graph.invoke({"said": []}, CONFIG)
    assert notes.links() == ["g invoked a!"]
    graph.invoke(None, CONFIG)
    record_run(graph, CONFIG, notes, "a")
    assert notes.links() == ["a invoked b", "g invoked a", "g invoked a!"]


def test_a_subgraph_with_an_interrupt_is_followed():
    inner = graph_of([(START, "ask")], checkpointer=False, ask=lambda _: {"said": [interrupt("?")]})
    graph = graph_of([(START, "a"), ("a", "sub"), ("sub", "z")], sub=inner)
    assert run(graph, {"said": []}, Command(resume="private")) == [
        "a invoked g",
        "ask invoked sub",
        "ask? escalated-to resume",
        "g contributed-to ask",
        "g invoked a",
        "g invoked ask?",
        "resume contributed-to ask",
        "sub invoked z",
    ]
    with pytest.raises(ValueError, match="checkpointer"):
        run(inner, {})


def test_a_run_that_kept_no_steps_is_an_error_and_not_a_silent_loss():
    graph = graph_of([(START, "a")])
    with pytest.raises(ValueError, match="durability"), recording(graph, CONFIG, Notes(), "a"):
        graph.invoke({"said": []}, CONFIG, durability="exit")
