"""A refund with parallel checks and a person's approval, recorded from LangGraph.

It needs no model and no API key, only LINEAGE_POSTGRES_URL and a pipeline that is set up.
"""

import operator
import os
import uuid
from typing import Annotated, TypedDict

import psycopg
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt

from pipeline.record import Recorder
from pipeline.record.langgraph import record_run, recording


class Refund(TypedDict, total=False):
    amount: int
    findings: Annotated[list[str], operator.add]
    approved: bool
    paid: int


def limit(refund: Refund) -> Refund:
    return {"approved": refund["amount"] <= 500}


builder = StateGraph(Refund)
builder.add_node("triage", lambda _: {"findings": ["damaged"]})
builder.add_node("order", lambda _: {"findings": ["delivered"]}, metadata={"source_type": "tool"})
builder.add_node("fraud", lambda _: {"findings": ["low risk"]})
builder.add_node("limit", limit, metadata={"source_type": "policy", "status_key": "approved"})
builder.add_node("approval", lambda refund: {"approved": interrupt(refund["findings"])})
builder.add_node("pay", lambda refund: {"paid": refund["amount"]}, metadata={"source_type": "tool"})
builder.add_edge(START, "triage")
builder.add_edge("triage", "order")
builder.add_edge("triage", "fraud")
builder.add_edge(["order", "fraud"], "limit")
builder.add_conditional_edges("limit", lambda refund: "pay" if refund["approved"] else "approval")
builder.add_conditional_edges("approval", lambda refund: "pay" if refund["approved"] else END)
graph = builder.compile(checkpointer=InMemorySaver(), name="refund")

config = {"configurable": {"thread_id": str(uuid.uuid4())}}
with psycopg.connect(os.environ["LINEAGE_POSTGRES_URL"], autocommit=True) as connection:
    recorder = Recorder(connection)
    with recording(graph, config, recorder, "acme"):
        graph.invoke({"amount": 1840}, config)  # stops, to ask a person
    graph.invoke(Command(resume=True), config)
    *_, payment = record_run(graph, config, recorder, "acme")
print(f"lineage trace {payment.outcome_id} --tenant acme --wait 30")
