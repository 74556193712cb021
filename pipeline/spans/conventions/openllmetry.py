"""OpenLLMetry: GenAI's attributes, its older ones, and Traceloop's own."""

from typing import Any

from pipeline.record import verdicts
from pipeline.spans.conventions import genai, langgraph, messages
from pipeline.spans.conventions.meaning import Document, Kind, Meaning, first, short, which
from pipeline.spans.decoded import Span

MARKS = frozenset(
    {"traceloop.span.kind", "traceloop.workflow.name", "llm.request.type", "gen_ai.prompt.0.role"}
    | {"gen_ai.workflow.nodes", "gen_ai.guardrail.name", "gen_ai.guardrail.status"}
    | {"gen_ai.handoff.to_agent"}
)
_ASSOCIATED = "traceloop.association.properties."
_KINDS: dict[str, Kind] = {"workflow": "workflow", "task": "step", "agent": "agent", "tool": "tool"}
_OPERATIONS: dict[str, Kind] = {
    "vector_db_retrieve": "retriever",
    "guard": "policy",
    "guardrail.run": "policy",
}
RESULT_EVENTS = ("db.query.result", "db.search.result")


def read(span: Span) -> Meaning:
    given, found = span.attributes, genai.read(span)
    associated = {
        name[len(_ASSOCIATED) :]: one for name, one in given.items() if name.startswith(_ASSOCIATED)
    }
    found.workflow = found.workflow or first(given, "traceloop.workflow.name")
    found.session = found.session or first(associated, "session_id", "conversation_id", "chat_id")
    found.user = (
        found.user or first(given, "gen_ai.user", "llm.user") or first(associated, "user_id")
    )
    if found.kind == "model":
        _model(span, found)
        return found

    found.kind = _kind(span) or found.kind
    # The id of an agent is new for each run, and its children carry its name.
    names = ("gen_ai.agent.name",) if found.kind in ("agent", "workflow") else ()
    found.name = first(
        given, "gen_ai.guardrail.name", "gen_ai.tool.name", "traceloop.entity.name", *names
    )
    found.input_at = found.input_at or which(given, "traceloop.entity.input", "gen_ai.task.input")
    found.output_at = found.output_at or which(
        given, "traceloop.entity.output", "gen_ai.task.output"
    )
    asked = given.get(found.input_at or "")
    langgraph.apply(found, found.name or "", associated, asked, _input)
    if found.kind in ("tool", "retriever"):
        found.arguments = _input(asked)
    if found.kind not in ("plumbing", "workflow"):
        found.result = _unwrapped(given.get(found.output_at or ""), "outputs", "output")
    if found.kind == "retriever":
        found.documents = messages.documents(messages.pick(found.result, "documents")) or [
            Document(first(one["attributes"], f"{one['name']}.id"), _text_of(one))
            for one in span.events
            if one["name"] in RESULT_EVENTS
        ]
    elif found.kind == "policy" and "gen_ai.guardrail.status" in given:
        found.status = verdicts.of_policy(given["gen_ai.guardrail.status"])
    elif found.kind == "handoff":
        found.handed_to = first(given, "gen_ai.handoff.to_agent")
    return found


def _kind(span: Span) -> Kind | None:
    given = span.attributes
    if which(given, "gen_ai.guardrail.name", "gen_ai.guardrail.status"):
        return "policy"
    if "gen_ai.handoff.to_agent" in given:
        return "handoff"
    if "gen_ai.workflow.nodes" in given:
        return "workflow"
    if any(event["name"] in RESULT_EVENTS for event in span.events):
        return "retriever"
    return _OPERATIONS.get(first(given, "gen_ai.operation.name") or "") or _KINDS.get(
        first(given, "traceloop.span.kind") or ""
    )


def _model(span: Span, found: Meaning) -> None:
    given = span.attributes
    found.input_tokens = found.input_tokens or given.get("gen_ai.usage.prompt_tokens")
    found.output_tokens = found.output_tokens or given.get("gen_ai.usage.completion_tokens")
    if not found.output_at:
        found.output_at = "gen_ai.completion."
        found.reply = messages.unflattened(given, found.output_at)
    if not found.input_at and (found.reply or not span.cut):
        found.input_at = "gen_ai.prompt."
        found.prompt = messages.unflattened(given, found.input_at)


def _input(value: Any) -> Any:
    return _unwrapped(value, "inputs", "query", "input_str")


def _unwrapped(value: Any, *keys: str) -> Any:
    """LangChain's callbacks, and Traceloop's decorators, add their own arguments."""
    value = messages.loaded(value)
    if not (isinstance(value, dict) and "kwargs" in value):
        return value
    if isinstance(value.get("args"), list):
        return value["kwargs"] if not value["args"] else [*value["args"], value["kwargs"]]
    return messages.pick(value, *keys)


def _text_of(event: dict[str, Any]) -> str:
    return short(event["attributes"].get(f"{event['name']}.document")) or ""
