"""The `ai.*` attributes of the Vercel AI SDK up to version 6."""

from pipeline.spans.conventions import messages
from pipeline.spans.conventions.meaning import Meaning, first, which
from pipeline.spans.decoded import Span

MARK = "ai.operationId"


def read(span: Span) -> Meaning:
    given = span.attributes
    operation = first(given, MARK) or ""
    found = Meaning(
        session=first(given, "ai.telemetry.metadata.sessionId", "session.id"),
        user=first(given, "ai.telemetry.metadata.userId", "user.id"),
        input_at=which(
            given, "ai.toolCall.args", "ai.toolCall.input", "ai.prompt.messages", "ai.prompt"
        ),
        output_at=which(
            given,
            *("ai.toolCall.result", "ai.toolCall.output"),
            *("ai.response.toolCalls", "ai.response.text", "ai.response.object"),
        ),
    )
    if operation == "ai.toolCall":
        found.kind, found.name = "tool", first(given, "ai.toolCall.name")
        found.call_id = first(given, "ai.toolCall.id")
        found.arguments = given.get(found.input_at or "")
        found.result = given.get(found.output_at or "")
    elif ".do" in operation:  # doGenerate, doStream, doEmbed
        found.kind, found.name = "model", first(given, "ai.model.id")
        found.version = first(given, "ai.response.model")
        found.input_tokens = messages.pick(given, "ai.usage.inputTokens", "ai.usage.promptTokens")
        found.output_tokens = messages.pick(
            given, "ai.usage.outputTokens", "ai.usage.completionTokens"
        )
        found.prompt = messages.listed(given.get("ai.prompt.messages"))
        if found.output_at:
            calls = messages.loaded(given.get("ai.response.toolCalls"))
            text = messages.pick(given, "ai.response.text", "ai.response.object")
            found.reply = [{"role": "assistant", "content": text, "tool_calls": calls}]
    elif operation.startswith(("ai.generate", "ai.stream")):
        found.kind = "agent"
        found.name = found.workflow = first(given, "ai.telemetry.functionId")
    else:
        found.kind = "plumbing"
    return found
