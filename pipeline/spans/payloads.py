"""What an outcome's payload keeps of its span. By default that is no text that a person wrote."""

import re
from typing import Any

from pipeline.spans import decoded
from pipeline.spans.conventions.meaning import Meaning, short
from pipeline.spans.decoded import Span

_DOCUMENTS = 1_000
# Libraries name things as they like, and a number may be a card's. So only the known is kept.
_HARMLESS = {
    *("gen_ai.tool.name", "gen_ai.agent.id", "gen_ai.agent.name", "gen_ai.workflow.name"),
    *("error.type", "gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.system"),
    *("gen_ai.conversation.id", "gen_ai.tool.call.id", "gen_ai.tool.type", "gen_ai.response.id"),
    *("gen_ai.request.model", "gen_ai.response.model", "gen_ai.response.finish_reasons"),
    decoded.LEFT_OUT,
}
_HARMLESS_NUMBER = re.compile(
    r"""(gen_ai|llm|ai)\.usage\.[\w.]*[tT]okens | llm\.token_count\.[a-z_.]+
    | (gen_ai|llm)\.request\.(max_tokens|temperature|top_[pk]|(frequency|presence)_penalty)
    | gen_ai\.request\.choice\.count | http\.(response\.)?status_code | rpc\.grpc\.status_code""",
    re.VERBOSE,
)


def payload_of(span: Span, meaning: Meaning, error: str | None, content: bool) -> dict[str, Any]:
    documents = [one.id for one in (meaning.documents or ())[:_DOCUMENTS] if one.id]
    facts = {
        "version": meaning.version or short(span.origin.version),
        "session": meaning.session,
        "user": meaning.user,
        "input_tokens": _count(meaning.input_tokens),
        "output_tokens": _count(meaning.output_tokens),
        "error_type": error,
        "handed_to": meaning.handed_to,
        "documents": documents or None,
    }
    payload: dict[str, Any] = {"span_id": span.span_id, "service": short(span.origin.service)}
    payload |= {name: value for name, value in facts.items() if value is not None}
    if content:
        told = {"attributes": span.attributes, "events": span.events, "message": span.message}
        return payload | told | {"input_at": meaning.input_at, "output_at": meaning.output_at}
    payload["attributes"] = {
        name: value
        for name, value in span.attributes.items()
        if name in _HARMLESS or (type(value) in (int, float) and _HARMLESS_NUMBER.fullmatch(name))
    }
    return payload


def _count(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**53 else None
