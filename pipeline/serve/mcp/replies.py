"""A call's answer as a tool's result: of bounded size, and saying how far it can be trusted."""

import json
from typing import Any

from fastmcp.tools import ToolResult
from mcp.types import TextContent
from pydantic import BaseModel

from pipeline.memory.journal import Reply
from pipeline.memory.raw import REPLY_CHARACTERS

_TRUST = ("truncated", "complete_through", "readable", "caught_up")
_SHORTEST_TEXT = 1_100  # longer than any id
_CUT = "A limit cut this result. Ask for less at a time, or raise the limit if there is one."
_ECHO_CUT = "All was stored. Only this reply is shortened."
_UNKNOWN = "The graph may lack rows: it is being filled or repaired, or no worker has run."
_NOT_YET = "This is stored, but reads do not show it yet. Do not repeat the call."


def result_of(answer: BaseModel, *, of_graph: bool) -> ToolResult:
    """The first text is the result as JSON, and the second says how fresh and whole it is."""
    data = answer.model_dump(mode="json")
    trust = {name: data[name] for name in _TRUST if data.get(name) is not None}
    result, shortened = fit(data["result"] if isinstance(answer, Reply) else data)
    trust["truncated"] = shortened or trust.get("truncated", False)
    cut = _ECHO_CUT if shortened and "readable" in trust else _CUT
    notes = [cut] * trust["truncated"] + [_NOT_YET] * (trust.get("readable") is False)
    if of_graph and not (trust.setdefault("complete_through", None) or data.get("read_through")):
        notes.append(_UNKNOWN)
    if notes:
        trust["note"] = " ".join(notes)
    if not isinstance(answer, Reply):
        structured = result = result | {"truncated": True} if shortened else result
    elif isinstance(result, dict) and "entities" in result:
        structured = result
    else:
        structured = {"result": result}
    texts = result if isinstance(result, str) else _json(result), _json(trust)
    return ToolResult([TextContent(type="text", text=text) for text in texts], structured | trust)


def refusal(message: str) -> ToolResult:
    return ToolResult([TextContent(type="text", text=message)], is_error=True)


def fit(value: Any) -> tuple[Any, bool]:
    """Shortens the longest texts, and then the longest lists. With whether it had to."""
    characters = items = REPLY_CHARACTERS
    fitted = value
    while len(_json(fitted)) > REPLY_CHARACTERS and items:
        if characters > _SHORTEST_TEXT:
            characters = max(characters // 2, _SHORTEST_TEXT)
        else:
            items = min(items * 3 // 4, 2_000)
        fitted = _cut(value, characters, items)
    return fitted, fitted is not value


def _cut(value: Any, characters: int, items: int, top: bool = True) -> Any:
    if isinstance(value, dict):
        kept = list(value.items())[: None if top else max(items, 30)]  # 30 spares a record's fields
        return {name: _cut(one, characters, items, False) for name, one in kept}
    if isinstance(value, list):
        return [_cut(one, characters, items, False) for one in value[:items]]
    return value[:characters] + "…" if isinstance(value, str) and len(value) > characters else value


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
