"""OpenTelemetry's GenAI conventions, which Pydantic AI and the Vercel AI SDK 7 follow."""

from pipeline.spans.conventions import messages
from pipeline.spans.conventions.meaning import Kind, Meaning, first, which
from pipeline.spans.decoded import Span

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "embeddings"), "model"),
    **dict.fromkeys(("create_agent", "agent_step"), "plumbing"),
    "retrieval": "retriever",
    "invoke_agent": "agent",
    "execute_tool": "tool",
    "invoke_workflow": "workflow",
    "plan": "step",
}
# Without an operation, the first kind that the span has a name for. Calls carry their agent's too.
_NAMES: dict[Kind, tuple[str, ...]] = {
    "tool": ("gen_ai.tool.name",),
    "retriever": ("gen_ai.data_source.id",),
    "model": ("gen_ai.request.model", "gen_ai.response.model"),
    "agent": ("gen_ai.agent.id", "gen_ai.agent.name"),
    "workflow": ("gen_ai.workflow.name",),
}
_WITHOUT_WORKFLOWS = ("pydantic-ai", "gen_ai")  # there an agent's run is the most that there is


def read(span: Span) -> Meaning:
    given = span.attributes
    kind = _KINDS.get(first(given, "gen_ai.operation.name") or "")
    if kind is None:
        kind = next((one for one, names in _NAMES.items() if first(given, *names)), None)
    found = Meaning(
        kind,
        first(given, *_NAMES[kind]) if kind in _NAMES else None,
        workflow=first(given, "gen_ai.workflow.name"),
        session=first(given, "gen_ai.conversation.id", "session.id"),
        user=first(given, "user.id", "enduser.id"),
        input_at=which(
            given,
            *("gen_ai.tool.call.arguments", "tool_arguments"),
            *("gen_ai.input.messages", "gen_ai.retrieval.query.text"),
        ),
        output_at=which(
            given,
            *("gen_ai.tool.call.result", "tool_response"),
            *("gen_ai.output.messages", "gen_ai.retrieval.documents", "final_result"),
        ),
    )
    if kind == "model":
        found.version = first(given, "gen_ai.response.model")
        found.input_tokens = given.get("gen_ai.usage.input_tokens")
        found.output_tokens = given.get("gen_ai.usage.output_tokens")
        found.prompt = messages.listed(given.get("gen_ai.input.messages"))
        found.instructions = given.get("gen_ai.system_instructions")
        found.reply = messages.listed(given.get("gen_ai.output.messages"))
    elif kind == "tool":
        found.call_id = first(given, "gen_ai.tool.call.id")
        found.arguments = given.get(found.input_at or "")
        found.result = given.get(found.output_at or "")
        found.status = "interrupted" if "pydantic_ai.tool.deferral.name" in given else None
    elif kind == "retriever":
        found.arguments = given.get("gen_ai.retrieval.query.text")
        found.documents = messages.documents(messages.loaded(given.get(found.output_at or "")))
    elif kind == "agent":
        found.version = first(given, "gen_ai.agent.version")
        if span.origin.library in _WITHOUT_WORKFLOWS:
            found.workflow = found.workflow or found.name
    elif span.name in ("running tools", "running tool") and span.origin.library == "pydantic-ai":
        found.kind = "plumbing"
    return found
