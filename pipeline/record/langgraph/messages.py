"""Data flow between a run's tasks, as the messages that they were given and wrote show it."""

from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage

from pipeline.record import values
from pipeline.record.langgraph.history import Writes
from pipeline.record.langgraph.meanings import items
from pipeline.record.values import Holders

Link = tuple[str, str, str]  # cause, how it is known, effect


class Messages:
    """Of one graph's state. A subgraph has its own, so that no two agents are mixed up."""

    def __init__(self) -> None:
        self._replies: dict[str, str] = {}
        self._holders = Holders()
        # By the id of the call
        self._open: dict[str, tuple[str, object]] = {}
        self._approvals: dict[str, str] = {}
        self._results: dict[str, str] = {}

    def asking(self, task: str, given: Any, writes: Writes) -> Iterator[Link]:
        written = [*items(value for _, value in writes)]
        # A node that reviews calls writes them again.
        replies = [
            one for one in written if isinstance(one, AIMessage) and _key(one) not in self._open
        ]
        if replies:
            yield from self._had(task, given)
            self._open.clear()
            self._approvals.clear()
            self._replies[_key(replies[-1])] = task
            self._open |= {one["id"] or "": (task, one["args"]) for one in replies[-1].tool_calls}
        for one in written:
            if isinstance(one, ToolMessage):
                self._open.pop(one.tool_call_id, None)

    def approving(self, answer: str) -> bool:
        """Whether a person's answer is about calls that wait for it."""
        self._approvals |= dict.fromkeys(self._open, answer)
        return bool(self._open)

    def answering(self, tools: list[str], writes: Writes) -> Iterator[Link]:
        """`tools` has an outcome for each of the messages."""
        results = [one for one in items(v for _, v in writes) if isinstance(one, ToolMessage)]
        given = {}
        for tool, result in zip(tools, results, strict=True) if len(tools) == len(results) else ():
            asker, arguments = self._open.pop(result.tool_call_id, (None, None))
            if asker:
                yield asker, "call", tool
            if answer := self._approvals.get(result.tool_call_id):
                yield answer, "approval", tool
            took = values.in_arguments(arguments)
            yield from ((holder, "value", tool) for holder in self._holders.of(took))
            given[tool] = values.in_result(result.content).without(took)
            self._results[result.tool_call_id] = tool
        for tool, gave in given.items():  # only now: they ran side by side
            self._holders.add(tool, gave)

    def _had(self, task: str, given: Any) -> Iterator[Link]:
        """The last reply in its state, and the results since."""
        for one in reversed([*items(given.values() if isinstance(given, Mapping) else [given])]):
            if isinstance(one, ToolMessage) and one.tool_call_id in self._results:
                yield self._results[one.tool_call_id], "result", task
            elif isinstance(one, AIMessage):
                if _key(one) in self._replies:
                    yield self._replies[_key(one)], "conversation", task
                return


def _key(reply: AIMessage) -> str:
    return (reply.tool_calls[-1]["id"] or "") if reply.tool_calls else f"\0{reply.content}"
