"""LangGraph, under the instrumentation that INSTRUMENTATION names."""

import os

import shop
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

if os.environ["INSTRUMENTATION"] == "openinference":
    from openinference.instrumentation import TraceConfig
    from openinference.instrumentation.langchain import LangChainInstrumentor

    hidden = TraceConfig(hide_inputs=shop.BLIND, hide_outputs=shop.BLIND)
    LangChainInstrumentor().instrument(tracer_provider=shop.provider, config=hidden)
else:
    from opentelemetry.instrumentation.langchain import LangchainInstrumentor

    os.environ["TRACELOOP_TRACE_CONTENT"] = str(not shop.BLIND).lower()
    LangchainInstrumentor().instrument(tracer_provider=shop.provider)

MODEL = ChatOpenAI(model="mock", use_responses_api=False, stream_usage=True, **shop.MODEL)


class State(MessagesState):
    safe: bool
    notes: str


class Handbook(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(shop.RETURNS, id="returns-v3", metadata={"id": "returns-v3"})]


def injection_guard(state):
    return {"safe": "[guardrail]" not in state["messages"][0].content}


def consult(state):
    return {"notes": Handbook().invoke("returns")[0].page_content}


def ask_a_person(state):
    if state["messages"][-1].content == "denied":
        interrupt("May it be paid all the same?")
    return {}


def review(state):
    """A person is asked about one call, which is not the refund."""
    if "8842" in str(state["messages"][-1].tool_calls):
        interrupt("May it look at another order?")
    return {}


def refunds(scenario, name="refund_agent", checkpointer=None):
    def agent(state):
        told = ("system", f"{name}\n{state.get('notes', '')}".strip())
        return {"messages": [MODEL.bind_tools(shop.TOOLS).invoke([told, *state["messages"]])]}

    graph = StateGraph(State).add_node(name, agent)
    graph.add_node("tools", ToolNode(shop.TOOLS, handle_tool_errors=scenario != "fail"))
    if scenario == "review":
        graph.add_node(review).add_edge(name, "review")
    graph.add_conditional_edges("review" if scenario == "review" else name, tools_condition)
    if scenario == "approval":
        graph.add_node(ask_a_person).add_edge("tools", "ask_a_person")
    graph.add_edge("ask_a_person" if scenario == "approval" else "tools", name)
    if scenario == "guardrail":
        graph.add_node(injection_guard).add_edge(START, "injection_guard")
        graph.add_conditional_edges("injection_guard", lambda s: name if s["safe"] else END)
    elif scenario == "documents":
        graph.add_node(consult).add_edge(START, "consult").add_edge("consult", name)
    else:
        graph.add_edge(START, name)
    return graph.compile(checkpointer, name="refunds")


def side_by_side():
    def desk(name):
        return lambda state: refunds("apart", name).invoke(state) and None

    graph = StateGraph(State)
    for node, name in ("first", "refund_agent"), ("second", "twin"):
        graph.add_node(node, desk(name)).add_edge(START, node)
    return graph.compile(name="refunds")


def play(name, request):
    graph = side_by_side() if name == "apart" else refunds(name, checkpointer=InMemorySaver())
    given, config = {"messages": [("user", request)]}, {"configurable": {"thread_id": name}}
    if name == "stream":
        list(graph.stream(given, config, stream_mode="messages"))
    else:
        graph.invoke(given, config | {"recursion_limit": 200})
    if name == "turns":
        graph.invoke({"messages": [("user", "Go ahead.")]}, config)
    if name in ("approval", "review"):
        graph.invoke(Command(resume="approved"), config)


for name in shop.SCENARIOS:
    with shop.scenario(name) as request:
        play(name, request)
