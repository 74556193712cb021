"""What a task's values say of how it ended. None of the values is kept: they may be private."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage

from pipeline.record import verdicts
from pipeline.record.langgraph.history import Writes


def of_key(value: object) -> str | None:
    if isinstance(value, bool):
        return "allowed" if value else "denied"
    return value[:100] if value and isinstance(value, str) else None


def of_error(error: object) -> str:
    """Only its type: its message may quote a prompt."""
    shown = error if isinstance(error, str) else f"{type(error).__name__}("
    return found[0] if (found := re.match(r"[\w.]{1,100}(?=\()", shown)) else "Error"


def tools_run(writes: Writes) -> list[tuple[str | None, str]]:
    """The name and status of each, if the task's only messages are tools' results."""
    found: list[tuple[str | None, str]] = []
    for one in items(value for _, value in writes):
        if isinstance(one, ToolMessage):
            one = {"role": "tool", "name": one.name, "status": one.status, "content": one.content}
        if isinstance(one, dict) and one.get("role") == "tool":
            said = verdicts.of_result(one.get("content"), one.get("name") or "") or "success"
            found.append((one.get("name"), "failed" if one.get("status") == "error" else said))
        elif hasattr(one, "content") or (isinstance(one, dict) and "role" in one):
            return []
    return found


def tool_asked(given: Any) -> str | None:
    """The one tool that a state, or a `Send`, asks for."""
    if isinstance(given, Mapping) and "tool_call" in given:
        given = [given["tool_call"]]
    state = [*items(given.values() if isinstance(given, Mapping) else [given])]
    asking = next((one for one in reversed(state) if isinstance(one, AIMessage)), None)
    calls = asking.tool_calls if asking else state
    names = {one.get("name") for one in calls if isinstance(one, dict) and "args" in one}
    return names.pop() if len(names) == 1 else None


def items(values: Any) -> Iterator[Any]:
    for value in values:
        yield from value if isinstance(value, list | tuple) else [value]
