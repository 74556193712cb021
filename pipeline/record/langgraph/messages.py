"""Data flow between a run's tasks, as the messages that they wrote show it."""

from collections.abc import Iterator

from langchain_core.messages import AIMessage, ToolMessage

from pipeline.record import values
from pipeline.record.langgraph.history import Writes
from pipeline.record.langgraph.meanings import items
from pipeline.record.values import Holders

Link = tuple[str, str, str]  # cause, how it is known, effect


class Messages:
    """Of one graph's state. A subgraph has its own, so that no two agents are mixed up."""

    def __init__(self) -> None:
        self._asked: dict[str, tuple[str, object]] = {}  # by the id of the call
        self._holders = Holders()

    def asking(self, task: str, writes: Writes) -> None:
        for one in items(value for _, value in writes):
            for call in one.tool_calls if isinstance(one, AIMessage) else ():
                self._asked[call["id"] or ""] = task, call["args"]

    def answering(self, tools: list[str], writes: Writes) -> Iterator[Link]:
        """`tools` has an outcome for each of the messages."""
        results = [one for one in items(v for _, v in writes) if isinstance(one, ToolMessage)]
        given = {}
        for tool, result in zip(tools, results, strict=True) if len(tools) == len(results) else ():
            asker, arguments = self._asked.get(result.tool_call_id, (None, None))
            if asker:
                yield asker, "call", tool
            took = values.in_arguments(arguments)
            yield from ((holder, "value", tool) for holder in self._holders.of(took))
            given[tool] = values.in_result(result.content).without(took)
        for tool, gave in given.items():  # only now: they ran side by side
            self._holders.add(tool, gave)
