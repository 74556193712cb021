"""Chat messages, as the conventions, the models' own APIs and LangChain write them."""

import re
from typing import Any, Literal, NamedTuple

import orjson

from pipeline.record.values import parsed
from pipeline.spans.conventions.meaning import Call, Document, short
from pipeline.spans.decoded import Attributes

Role = Literal["system", "assistant", "other"]

_ASSISTANT = ("assistant", "ai", "model", "AIMessageChunk", "function_call", "reasoning")
_ROLES: dict[str, Role] = {"system": "system", "developer": "system"}
_ROLES |= dict.fromkeys(_ASSISTANT, "assistant")
_LISTS = ("messages", "input", "contents", "generations", "choices", "candidates", "output")
_CALLS = {"tool_call", "tool-call", "tool_use", "function_call", "function"}
_RESULTS = {"tool_call_response", "tool-result", "tool_result", "function_call_output"}
# Gemini and Bedrock give a part no type, but wrap it.
_WRAPPED = dict.fromkeys(("functionCall", "function_call", "toolUse"), "tool_call") | dict.fromkeys(
    ("functionResponse", "function_response", "toolResult"), "tool_result"
)
_ADDRESS = re.compile(r"(\w+://)(?:[^/?#]*@)?([^?]*)")  # without a login or a signature
_IDS = ("call_id", "toolCallId", "tool_use_id", "toolUseId", "id", "name")


class Message(NamedTuple):
    role: Role
    texts: list[str]
    calls: list[Call]
    results: list[tuple[str, Any]]  # each with its call's id


def loaded(value: Any) -> Any:
    """An attribute's JSON. Any other value stays as it is."""
    if not isinstance(value, str) or value[:1] not in '[{"':
        return value
    try:
        return orjson.loads(value)
    except orjson.JSONDecodeError:
        return parsed(value)


def listed(value: Any) -> list[Any] | None:
    """The messages in a request's or a reply's body, if it has any."""
    value = loaded(value)
    for _ in range(4):
        if isinstance(value, dict):
            inner = [value[key] for key in _LISTS if isinstance(value.get(key), list)]
            value = inner[0] if inner else [value] if "role" in value else None
        elif not (isinstance(value, list) and value):
            return None
        elif isinstance(value[0], list) or pick(value[0], "object") == "response":
            value = value[0]
        else:
            return value if isinstance(value[0], dict) else None
    return None


def unflattened(attributes: Attributes, prefix: str) -> list[Any] | None:
    """The list that attributes such as `PREFIX.0.role` spell out."""
    tree: dict[str, Any] = {}
    for name in [name for name in attributes if name.startswith(prefix)]:
        *path, last = name[len(prefix) :].split(".", 8)
        place = tree
        for key in path:
            place = place.setdefault(key, {}) if isinstance(place, dict) else {}
        if isinstance(place, dict):
            place[last] = attributes[name]
    return found if isinstance(found := _with_lists(tree), list) else None


def _with_lists(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    if numbers := [key for key in tree if key.isdecimal() and len(key) < 10]:
        return [_with_lists(tree[key]) for key in sorted(numbers, key=int)]
    return {key: _with_lists(one) for key, one in tree.items()}


def pick(holder: Any, *keys: str) -> Any:
    if isinstance(holder, dict):
        for key in keys:
            if (found := holder.get(key)) is not None:
                return found
    return None


def read(raw: Any) -> Message:
    for key in "message", "kwargs", "data":
        if isinstance(raw, dict) and isinstance(raw.get(key), dict):
            raw = raw[key]
    if not isinstance(raw, dict):
        return Message("other", [raw] if isinstance(raw, str) else [], [], [])
    said = raw.get("role") or raw.get("type")
    message = Message(_ROLES.get(said, "other") if isinstance(said, str) else "other", [], [], [])
    content = pick(raw, "parts", "content", "contents", "text")
    if call_id := raw.get("tool_call_id"):
        message.results.append((str(call_id), content))
    elif said in ("function_call", "function_call_output"):
        _add(message, raw)
    else:
        for part in content if isinstance(content, list) else [content]:
            _add(message, part)
    if isinstance(calls := raw.get("tool_calls"), list) and calls:
        message.calls[:] = [_call(pick(one, "tool_call") or one) for one in calls]
    return message


def _add(message: Message, part: Any) -> None:
    if isinstance(part, str):
        message.texts.append(part)
        return
    if not isinstance(part, dict):
        return
    part = part["message_content"] if isinstance(part.get("message_content"), dict) else part
    type_ = part.get("type")
    if not isinstance(type_, str):
        type_, part = next(
            ((t, part[k]) for k, t in _WRAPPED.items() if part.get(k)), ("text", part)
        )
    if type_ in _CALLS:
        message.calls.append(_call(part))
    elif type_ in _RESULTS:
        content = pick(part, "response", "result", "output", "content")
        message.results.append((str(pick(part, *_IDS)), content))
    elif type_.endswith("text") and isinstance(text := pick(part, "content", "text"), str):
        message.texts.append(text)


def _call(part: Any) -> Call:
    inner = pick(part, "function") or part
    name = str(pick(inner, "name", "toolName"))
    return Call(str(pick(part, *_IDS) or name), name, pick(inner, "arguments", "args", "input"))


def tool_result(value: Any) -> tuple[Any, bool]:
    """What the tool itself returned, and whether its envelope calls that an error."""
    value, failed = loaded(value), False
    inner = pick(value, "kwargs", "data") or value
    if pick(inner, "type") == "tool" and "content" in inner:  # LangChain's ToolMessage
        value, failed = loaded(inner["content"]), inner.get("status") == "error"
    parts = pick(value, "content")
    if isinstance(parts, list) and parts and pick(parts[0], "type"):  # MCP's
        value, failed = parts, pick(value, "isError", "is_error") is True
    only = value[0] if isinstance(value, list) and len(value) == 1 else value
    if pick(only, "type") == "text" and "text" in only:
        value = loaded(only["text"])
    return value, failed


def documents(found: Any) -> list[Document] | None:
    if not isinstance(found, list):
        return None
    return [_document(pick(one, "document", "kwargs") or one) for one in found]


def _document(one: Any) -> Document:
    id_ = pick(one, "id") or pick(loaded(pick(one, "metadata")), "id", "source")
    if isinstance(id_, str) and (address := _ADDRESS.match(id_)):
        id_ = "".join(address.groups())
    text = one if isinstance(one, str) else pick(one, "content", "page_content", "text")
    return Document(short(id_), text if isinstance(text, str) else "")
