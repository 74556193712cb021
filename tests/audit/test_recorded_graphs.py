"""A LangGraph run that the recorder wrote gets the answers that its spans would."""

from itertools import islice

import psycopg
import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from pipeline.record import Recorder
from pipeline.record.langgraph import recording
from tests.audit.test_agents_runs import ask

RESULTS = {
    "order_lookup": '{"customer_id": "C-4711"}',
    "policy_check": "denied",
    "send_email": "Sent",
    "issue_refund": "Paid",
}


def play(rig, reviewed=None):
    """The agent asks for each tool in turn, and a person approves the call of one."""
    names = iter(RESULTS)

    def desk(_):
        calls = [
            {"id": n, "name": n, "args": {"to": "C-4711" * (n == "issue_refund")}}
            for n in islice(names, 1)
        ]
        return {"messages": [AIMessage("", tool_calls=calls)]}

    def review(state):
        if [one["name"] for one in state["messages"][-1].tool_calls] == [reviewed]:
            interrupt("May it?")

    def tool(name):
        return StructuredTool.from_function(lambda to: RESULTS[name], name=name, description=name)

    graph = StateGraph(MessagesState).add_node(desk).add_node(review)
    graph.add_node(ToolNode([*map(tool, RESULTS)])).add_conditional_edges("review", tools_condition)
    graph.add_edge(START, "desk").add_edge("desk", "review").add_edge("tools", "desk")
    graph, config = graph.compile(InMemorySaver()), {"configurable": {"thread_id": "t"}}
    with psycopg.connect(rig.url, autocommit=True) as connection:
        for given in [{"messages": []}, Command(resume="yes")][: 1 + bool(reviewed)]:
            with recording(graph, config, Recorder(connection, schema="public"), "a"):
                graph.invoke(given, config)


def test_it_is_explained_by_what_it_relied_on(live):
    play(live)
    why = ask(live, "decision-explanation", "t")
    assert why["sentences"][:3] == [
        "issue_refund succeeded.",
        "issue_refund was asked for by desk, which had the results of order_lookup, "
        "policy_check (denied) and send_email.",
        "Its arguments hold a value from order_lookup.",
    ]
    assert why["asked_by"]["source_id"] == "desk"


@pytest.mark.parametrize("reviewed", ["send_email", "issue_refund"])
def test_an_approval_excuses_only_the_call_that_it_was_about(live, reviewed):
    play(live, reviewed)
    audit = ask(live, "policy-audit", "t")
    names = {node["outcome_id"]: node["source_id"] for node in audit["subgraph_nodes"]}
    excused = {
        names[one["outcome_id"]] for one in audit["successes_after_denial"] if one["escalated"]
    }
    assert excused & {*RESULTS} == {reviewed}
