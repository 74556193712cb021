"""OpenInference, and what its instrumentation of the OpenAI Agents SDK does its own way."""

import re
from typing import Any

from pipeline.spans.conventions import langgraph, messages
from pipeline.spans.conventions.meaning import Kind, Meaning, first, short
from pipeline.spans.decoded import Span

MARK = "openinference.span.kind"

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("LLM", "EMBEDDING"), "model"),
    **dict.fromkeys(("RETRIEVER", "RERANKER"), "retriever"),
    "TOOL": "tool",
    "AGENT": "agent",
    "GUARDRAIL": "policy",
    "PROMPT": "plumbing",
}
_NAMES = {
    "model": ("llm.request.model_name", "llm.model_name", "embedding.model_name"),
    "tool": ("tool.name",),
    "retriever": ("tool.name",),
    "agent": ("agent.name", "graph.node.name", "graph.node.id"),
    "policy": ("validator_name",),
}
_HIDDEN = "__REDACTED__"
_TRIPPED = re.compile(r"Guardrail tripwire triggered: \{'guardrail': '(.+?)'")
_TOOL_TRIPPED = re.compile(r"'error': .Tool (input|output) guardrail .{1,200} triggered tripwire")
_OF_A_TOOL = ("Tool input (", "Tool output (")


def read(span: Span) -> Meaning:
    given = span.attributes
    kind = _KINDS.get(str(given[MARK]).upper(), "step")
    asked, result = (_unless_hidden(given.get(name)) for name in ("input.value", "output.value"))
    found = Meaning(
        kind,
        first(given, *_NAMES.get(kind, ())),
        session=first(given, "session.id"),
        user=first(given, "user.id"),
        input_at="input.value" if "input.value" in given else "llm.input_messages.",
        output_at="output.value" if "output.value" in given else "llm.output_messages.",
        call_id=first(given, "tool.id", "tool_call.id"),
        arguments=asked,
        result=result,
    )
    if kind == "model":
        _model(span, found)
    elif kind == "retriever":
        listed = messages.unflattened(given, "retrieval.documents.")
        listed = listed or messages.unflattened(given, "reranker.output_documents.")
        found.documents = messages.documents(listed)
    elif kind == "step" and not span.has_parent:
        found.kind = "workflow"
    if span.origin.library == "openinference.instrumentation.openai_agents":
        _openai_agents(span, found)
    elif isinstance(metadata := messages.loaded(given.get("metadata")), dict):
        langgraph.apply(found, span.name, metadata, asked, messages.loaded)
    return found


def _model(span: Span, found: Meaning) -> None:
    given = span.attributes
    found.version = first(given, "llm.model_name")
    found.input_tokens = given.get("llm.token_count.prompt")
    found.output_tokens = given.get("llm.token_count.completion")
    # Each message takes attributes of its own, and the SDK drops those past its limit of 128.
    found.prompt, found.reply = messages.listed(found.arguments), messages.listed(found.result)
    found.reply = found.reply or messages.unflattened(given, "llm.output_messages.")
    if not found.prompt and (found.reply or not span.cut):
        found.prompt = messages.unflattened(given, "llm.input_messages.")
    if not found.prompt and isinstance(found.arguments, str) and found.arguments[:1] not in "[{":
        found.prompt = [found.arguments]


def _openai_agents(span: Span, found: Meaning) -> None:
    if found.kind == "agent" and not found.name:
        # The SDK's trace. It ends as a success whatever happened, so it is no workflow's result.
        found.kind, found.workflow = "plumbing", short(span.name)
    elif found.kind in ("step", "workflow"):
        found.kind = "plumbing"
    elif found.kind == "tool" and span.name.startswith("handoff to "):
        found.kind, found.name = "handoff", None
        found.handed_to, found.arguments = short(span.name.removeprefix("handoff to ")), None
    elif found.kind == "policy":
        # A tool's guardrail can refuse it without a word in any span.
        found.awaits = not (span.name.startswith(_OF_A_TOOL) or found.result)
    elif found.kind == "tool":
        # A call that waits for approval looks like one that returned None.
        found.awaits = "output.value" not in span.attributes
        if str(found.result).startswith(f"Tool '{found.name}' timed out after "):
            found.status = "timed_out"
    if span.failed and (tripped := _TRIPPED.match(span.message)):
        found.tripped, found.status = tripped[1], "blocked"
    elif span.failed and (tripped := _TOOL_TRIPPED.search(span.message[:1_000])):
        found.ran = found.kind == "tool" and tripped[1] == "output"
        found.status = "success" if found.ran else "blocked"


def _unless_hidden(value: Any) -> Any:
    return None if value == _HIDDEN else value
