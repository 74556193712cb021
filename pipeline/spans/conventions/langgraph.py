"""What LangGraph adds to a run's metadata, which OpenInference and OpenLLMetry both pass on."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from pipeline.record import verdicts
from pipeline.spans.conventions.meaning import Meaning, first, short

_PLUMBING = re.compile(
    r"tools|tools_condition|should_continue|_write|__\w+__|ChannelWrite.*|Prompt|\w*PromptTemplate"
    r"|\w*OutputParser|Runnable(Callable|Sequence|Passthrough|Parallel|Assign|Branch)\b.*"
)


def apply(
    found: Meaning, name: str, metadata: Mapping[str, Any], asked: Any, read: Callable[[Any], Any]
) -> None:
    """Every span within a node has that node's metadata. The node's own also has its name.

    `asked` is its input as sent. That may be a whole conversation, so it is seldom `read`.
    """
    found.session = found.session or short(metadata.get("thread_id"))
    if found.kind == "tool":
        found.call_id = found.call_id or short(metadata.get("lc_tool_call_id"))
    if found.kind not in ("step", "agent", "workflow"):
        return
    step = metadata.get("langgraph_step")
    if metadata.get("langgraph_node") == name and isinstance(step, int) and 0 <= step < 2**31:
        is_policy = metadata.get("source_type") == "policy"
        found.kind, found.graph_step = "policy" if is_policy else "agent", step
        found.verdict_at = first(dict(metadata), "status_key") or ""
        found.call_id = short(metadata.get("langgraph_checkpoint_ns"))  # the same once resumed
    elif step is None and (found.kind == "workflow" or "ls_integration" in metadata):
        if metadata.get("ls_integration") == "langgraph":
            found.kind, found.workflow = "workflow", found.workflow or short(name)
        if isinstance(command := read(asked), dict) and {"resume", "goto"} <= command.keys():
            said = command["resume"]
            found.answer = None if said is None else verdicts.of_answer(said)
    # ToolNode is given calls. A user's node may have its name, and do the work itself.
    is_own = name == "tools" and str(asked)[:1] == "{" and "tool_call" not in str(asked)
    if found.kind in ("step", "agent") and _PLUMBING.fullmatch(name) and not is_own:
        found.kind = "plumbing"
