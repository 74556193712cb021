"""A call that is refused has no span. The next prompt has the framework's words for that."""

from typing import Any

from pipeline.spans.conventions.meaning import Call

_REFUSALS = (
    "The tool call was denied.",  # Pydantic AI
    "Tool execution was not approved.",  # OpenAI Agents
    "User rejected the tool call for ",  # LangChain
)
# These calls only carry a model's answer, or pass the turn. No tool runs for them.
_PRETENDED_NAMES = ("final_result", "transfer_")
_PRETENDED_RESULTS = ("Returning structured response: ", "Final result processed.")


def is_refusal(result: Any) -> bool:
    if isinstance(result, dict):  # the Vercel AI SDK 6 and 7
        return result.get("type") == "execution-denied" or result.get("denied") is True
    return isinstance(result, str) and result.startswith(_REFUSALS)


def is_pretended(call: Call, result: Any) -> bool:
    said = isinstance(result, str) and result.startswith(_PRETENDED_RESULTS)
    return said or call.name.startswith(_PRETENDED_NAMES)
