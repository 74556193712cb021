import operator
import runpy
import uuid
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Annotated, TypedDict

import psycopg
import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, Send, interrupt
from pydantic import TypeAdapter

from pipeline.record import Recorder
from pipeline.record.langgraph import record_run, recording

CONFIG = {"configurable": {"thread_id": "t"}}


class State(TypedDict):
    said: Annotated[list, operator.add]
    ok: bool


def graph_of(edges, checkpointer=True, options=None, breakpoints=None, **nodes):
    builder = StateGraph(State)
    for name in {*nodes, *(end for _, end in edges)}:
        builder.add_node(
            name, nodes.get(name, lambda _: {"said": ["private"]}), **(options or {}).get(name, {})
        )
    for edge in edges:
        builder.add_edge(*edge)
    return builder.compile(
        {True: InMemorySaver(), False: None, "own": True}[checkpointer],
        name="g",
        **breakpoints or {},
    )


class Notes:
    """Stands where the recorder does, for graphs whose rows need no database to be judged."""

    def __init__(self):
        self.outcomes, self.causes = {}, set()

    def record(self, outcome, causes, apart=False):
        before = self.outcomes.get(outcome.outcome_id, outcome)
        assert before.status == outcome.status or outcome.source_type == "workflow"
        self.outcomes[outcome.outcome_id] = outcome
        assert "private" not in repr((outcome, causes))
        self.causes |= {(cause.outcome_id, cause.relation, outcome.outcome_id) for cause in causes}

    def statuses(self, name):
        return [one.status for one in self.outcomes.values() if one.source_id == name]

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
    flags = "--tenant", "acme", "--correlation-id", trace["correlation_id"], "--strict", "--json"
    audit = fresh.ok("audit", "policy-audit", *flags).json
    assert {one["escalated"] for one in audit["successes_after_denial"]} == {True}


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
    assert notes.links() == ["g! invoked a!"]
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


POLICY = {"metadata": {"source_type": "policy", "status_key": "ok"}}


def noted(graph, *inputs, config=CONFIG, **options):
    notes = Notes()
    for given in inputs:
        with suppress(KeyError), recording(graph, config, notes, "a"):
            graph.invoke(given, config, **options)
    return notes


def crash(_):
    raise KeyError("private")


@pytest.mark.parametrize("thread", [uuid.UUID(int=7), 7])
def test_a_thread_id_need_not_be_text(thread):
    notes = noted(
        graph_of([(START, "a")]), {"said": []}, config={"configurable": {"thread_id": thread}}
    )
    assert [one.correlation_id for one in notes.outcomes.values()] == [str(thread)] * 2


def test_a_policy_that_says_nothing_has_no_verdict():
    graph = graph_of([(START, "limit")], options={"limit": POLICY})
    assert noted(graph, {"said": []}).statuses("limit") == [None]


def test_each_tool_has_its_name_and_its_own_result():
    def lookup() -> str:
        """Finds."""
        return "private"

    def pay() -> str:
        """Pays."""
        raise KeyError("private")

    def calling(*names, handled):
        builder = StateGraph(MessagesState)
        builder.add_node("tools", ToolNode([lookup, pay], handle_tool_errors=handled))
        builder.add_edge(START, "tools")
        asking = AIMessage("", tool_calls=[{"name": n, "args": {}, "id": n} for n in names])
        notes = noted(builder.compile(InMemorySaver(), name="g"), {"messages": [asking]})
        return sorted((o.source_type, o.source_id, o.status) for o in notes.outcomes.values())

    assert calling("lookup", "pay", handled=True) == [
        ("tool", "lookup", "success"),
        ("tool", "pay", "failed"),
        ("workflow", "g", "success"),
    ]
    assert calling("pay", handled=False) == [("tool", "pay", "failed"), ("workflow", "g", "failed")]


def test_a_run_that_goes_round_until_it_is_stopped_has_failed():
    graph, notes = graph_of([(START, "a"), ("a", "a")]), Notes()
    with pytest.raises(RecursionError), recording(graph, CONFIG, notes, "a"):
        graph.invoke({"said": []}, CONFIG | {"recursion_limit": 2})
    assert (notes.statuses("g"), notes.statuses("a")) == (["failed"], ["success"] * 2)


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (True, "approved"),
        (False, "rejected"),
        (" Yes", "approved"),
        ("deny", "rejected"),
        ({"approved": False, "why": "private"}, "rejected"),
        ({"decisions": [{"type": "approve"}]}, "approved"),
        ({"decisions": [{"type": "approve"}, {"type": "reject"}]}, "answered"),
        ("private", "answered"),
    ],
)
def test_what_a_person_answers_is_told_apart(answer, status):
    graph = graph_of([(START, "ask")], ask=lambda _: {"said": [interrupt("?")]})
    assert noted(graph, {"said": []}).statuses("g") == ["waiting"]
    notes = noted(graph, Command(resume=answer))
    assert (notes.statuses("resume"), notes.statuses("g")) == ([status], ["success"])


@pytest.mark.parametrize("where", [{"interrupt_before": ["pay"]}, {"interrupt_after": ["a"]}])
@pytest.mark.parametrize("compiled", [True, False])
def test_a_breakpoint_is_a_pause(where, compiled):
    graph = graph_of([(START, "a"), ("a", "pay")], breakpoints=where if compiled else {})
    notes = noted(graph, {"said": []}, **{} if compiled else where)
    assert (notes.links(), notes.statuses("g")) == (["a invoked pay?", "g invoked a"], ["waiting"])
    notes = noted(graph, None)
    assert notes.links() == [
        "a contributed-to pay",
        "a invoked pay?",
        "g invoked a",
        "pay? escalated-to resume",
        "resume contributed-to pay",
    ]
    assert notes.statuses("resume") == ["resumed"]


def test_an_edit_in_place_of_a_waiting_policy_is_not_that_policys_verdict():
    graph = graph_of(
        [(START, "limit"), ("limit", "pay")],
        options={"limit": POLICY},
        breakpoints={"interrupt_before": ["limit"]},
    )
    graph.invoke({"said": []}, CONFIG)
    graph.update_state(CONFIG, {"ok": True}, as_node="limit")
    assert noted(graph, None).links() == [
        "g invoked limit?",
        "g invoked update_state",
        "limit? escalated-to update_state",
        "update_state invoked pay",
    ]


@pytest.mark.parametrize("edited", [True, False])
def test_after_time_travel_each_payment_has_only_its_own_branchs_decision(edited):
    verdicts = iter([False, True])
    graph = graph_of(
        [(START, "a"), ("a", "limit"), ("limit", "pay")],
        options={"limit": POLICY},
        limit=lambda _: {"ok": next(verdicts)},
    )
    notes = Notes()
    with recording(graph, CONFIG, notes, "a"):
        graph.invoke({"said": []}, CONFIG)
        back = next(s.config for s in graph.get_state_history(CONFIG) if s.next == ("limit",))
        graph.invoke(None, graph.update_state(back, {"said": []}, "a") if edited else back)
    record_run(graph, CONFIG, notes, "a")
    governed = [(notes.outcomes[a].status, b) for a, how, b in notes.causes if how == "governed-by"]
    assert sorted(status for status, _ in governed) == ["allowed", "denied"]
    assert len({payment for _, payment in governed}) == 2


def test_a_failure_leads_to_its_error_handler():
    handled = {"a": {"error_handler": lambda _: Command(goto="z")}}
    graph = graph_of([(START, "a")], options=handled, a=crash, z=lambda _: {})
    assert noted(graph, {"said": []}).links() == [
        "__error_handler__a invoked z",
        "a! invoked __error_handler__a",
        "g invoked a!",
    ]


def test_no_task_of_a_subgraph_is_lost():
    def outer(node, *inputs):
        graph = graph_of([(START, "sub")], sub=node, z=lambda _: {})
        return [link for link in noted(graph, *inputs).links() if link != "g invoked g"]

    once, start = ["g invoked x", "x invoked sub"], {"said": []}
    keeping = graph_of([(START, "x")], checkpointer="own")
    assert outer(keeping, start, start) == sorted([*once, *once, "sub invoked g"])
    plain = graph_of([(START, "x")], checkpointer=False)

    def twice(state):
        return plain.invoke(plain.invoke(state))

    assert outer(twice, start) == sorted([*once, "g invoked x", "x invoked g"])
    leave = Command(graph=Command.PARENT, goto="z")
    leaving = graph_of([(START, "x")], checkpointer=False, x=lambda _: leave)
    assert outer(leaving, start) == sorted([*once, "sub invoked z"])


def test_tasks_that_the_caller_starts_have_their_names():
    graph = graph_of([(START, "a")], y=lambda _: {}, z=lambda _: {})
    notes = noted(graph, {"said": []}, Command(goto=["z", Send("y", {})]))
    assert notes.links() == ["a invoked y", "a invoked z", "g invoked a"]


def test_a_crash_stays_on_record_and_an_interrupt_within_a_step_is_a_pause(database, postgres):
    def ask(_):
        with recorder.step("asking", tenant_id="a"):
            interrupt("?")
        raise KeyError

    graph = graph_of([(START, "ask")], ask=ask)
    with suppress(KeyError), psycopg.connect(database.url) as connection:
        recorder = Recorder(connection)
        graph.invoke({"said": []}, CONFIG)
        with recording(graph, CONFIG, recorder, "a"):
            graph.invoke(Command(resume=True), CONFIG)
    rows = postgres.execute("SELECT source_id, status FROM lineage.outcomes ORDER BY 1, 2")
    assert rows.fetchall() == [
        ("ask", "failed"),
        ("ask", "interrupted"),
        ("asking", "interrupted"),
        ("asking", "success"),
        ("g", "failed"),
        ("resume", "approved"),
    ]


@pytest.mark.parametrize(
    ("routed", "ok", "relation"),
    [(True, False, "invoked"), (True, True, "governed-by"), (False, False, "governed-by")],
)
def test_a_tool_that_a_denial_was_routed_to_is_not_governed_by_it(routed, ok, relation):
    builder = StateGraph(State)
    policy = {"source_type": "policy", "status_key": "ok"}
    builder.add_node("limit", lambda _: {"ok": ok}, metadata=policy)
    builder.add_node("send", lambda _: {"said": []}, metadata={"source_type": "tool"})
    builder.add_edge(START, "limit")
    if routed:
        builder.add_conditional_edges("limit", lambda _: "send")
    else:
        builder.add_edge("limit", "send")
    assert f"limit {relation} send" in run(builder.compile(InMemorySaver()), {"said": []})


def test_a_tool_is_linked_to_the_result_that_its_argument_came_from_and_gives_its_verdict():
    def find() -> str:
        """Finds."""
        return '{"customer_id": "C-4711"}'

    def check(customer_id: str) -> str:
        """Checks."""
        return "denied"

    calls = iter([("find", {}), ("check", {"customer_id": "C-4711"})])

    def agent(_):
        asked = [{"id": "c", "name": name, "args": args} for name, args in islice(calls, 1)]
        return {"messages": [AIMessage("", tool_calls=asked)]}

    builder = StateGraph(MessagesState).add_node(agent).add_node(ToolNode([find, check]))
    builder.add_edge(START, "agent").add_edge("tools", "agent")
    builder.add_conditional_edges("agent", tools_condition)
    graph, notes = builder.compile(InMemorySaver()), Notes()
    with recording(graph, CONFIG, notes, "a"):
        graph.invoke({"messages": []}, CONFIG)
    assert "find contributed-to check" in notes.links()
    assert notes.statuses("check") == ["denied"]
