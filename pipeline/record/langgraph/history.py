"""A thread's checkpoints. Time travel makes them a tree, and subgraphs a tree of trees."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, copy_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.constants import TASKS
from langgraph.pregel import Pregel
from langgraph.types import StateSnapshot

Graph = Pregel[Any, Any, Any, Any]
Writes = list[tuple[str, Any]]
History = list[CheckpointTuple]  # of one run along one branch, from its input on

INTERRUPT, RESUME, ERROR = "__interrupt__", "__resume__", "__error__"
HANDLED = "__error_source_node__"
COMMAND = "00000000-0000-0000-0000-000000000000"  # stands for a task where the caller wrote
_PAGE = 25


class Thread:
    def __init__(self, graph: Graph, config: RunnableConfig) -> None:
        if not isinstance(graph.checkpointer, BaseCheckpointSaver):
            raise ValueError("Compile the graph with a checkpointer. InMemorySaver() will do.")
        self._graph, self._saver = graph, graph.checkpointer
        self.id = str(config["configurable"]["thread_id"])  # as LangGraph stores it
        self._root: RunnableConfig = {"configurable": {"thread_id": self.id, "checkpoint_ns": ""}}
        self._read: dict[str, CheckpointTuple] = {}
        self._continued: set[str] = set()

    def latest_id(self) -> str:
        latest = self._saver.get_tuple(self._root)
        return id_of(latest) if latest else ""

    def runs(self, since: str | None) -> list[History]:
        """The latest run, and with `since` all that got past that checkpoint. Oldest first."""
        newest = self._newest_first()
        if not (latest := next(newest, None)):
            return []
        new = [latest]
        while since is not None and (saved := next(newest, None)) and id_of(saved) > since:
            new.append(saved)  # ids sort by time
        histories = self._histories(new)
        # What branched off these tells whose their writes are.
        first = min(id_of(history[0]) for history in histories)
        while (saved := next(newest, None)) and id_of(saved) > first:
            pass
        return histories

    def within(self, saved: CheckpointTuple, node: str, task_id: str) -> list[History]:
        """The runs of subgraphs that this task made."""
        space = saved.config["configurable"]["checkpoint_ns"]
        parents = {**saved.metadata.get("parents", {}), space: id_of(saved)}
        thread: RunnableConfig = {"configurable": {"thread_id": self.id}}
        inner = []
        for one in [*self._saver.list(thread, filter={"parents": parents})]:
            parts = one.config["configurable"]["checkpoint_ns"].split("|")
            # A further call adds a number, and a subgraph that keeps its state has no task's id.
            last = next(part for part in reversed(parts) if not part.isdigit())
            if one.metadata.get("parents") == parents and last in (node, f"{node}:{task_id}"):
                inner.append(self._note(one))
        return self._histories(inner)

    def parent(self, saved: CheckpointTuple) -> CheckpointTuple | None:
        if not (config := saved.parent_config):
            return None
        found = self._read.get(_parent_id(saved) or "") or self._saver.get_tuple(config)
        return found and self._note(found)

    def went_on(self, saved: CheckpointTuple) -> bool:
        """Whether its tasks ran to the end of their superstep, on any branch."""
        return id_of(saved) in self._continued

    def state(self, saved: CheckpointTuple) -> StateSnapshot:
        """With the tasks that a `Command(goto=…)` added, which the checkpoint itself lacks."""
        sent = [
            (channel, value)
            for channel, value in by_task(saved).get(COMMAND, ())
            if channel == TASKS or channel.startswith("branch:")
        ]
        if not sent or saved.config["configurable"]["checkpoint_ns"]:
            return self._graph.get_state(saved.config)
        changed = copy_checkpoint(saved.checkpoint)
        values, versions = changed["channel_values"], changed["channel_versions"]
        version = self._saver.get_next_version(max(versions.values(), default=None), None)
        for channel, value in sent:
            values[channel] = [*values.get(TASKS, ()), value] if channel == TASKS else value
            versions[channel] = version
        scratch = InMemorySaver(serde=self._saver.serde)
        config = scratch.put(self._root, changed, saved.metadata, versions)
        return self._graph.copy({"checkpointer": scratch}).get_state(config)

    def _histories(self, saved: Iterable[CheckpointTuple]) -> list[History]:
        found = sorted(saved, key=id_of)
        passed = {_parent_id(one) for one in found if one.metadata.get("source") != "input"}
        histories = []
        for head in (one for one in found if id_of(one) not in passed):
            history = [head]
            while history[-1].metadata.get("source") != "input" and (
                up := self.parent(history[-1])
            ):
                history.append(up)
            histories.append(history[::-1])
        return histories

    def _newest_first(self) -> Iterator[CheckpointTuple]:
        before = None
        while page := [*self._saver.list(self._root, before=before, limit=_PAGE)]:
            yield from [self._note(saved) for saved in page]
            before = page[-1].config

    def _note(self, saved: CheckpointTuple) -> CheckpointTuple:
        self._read[id_of(saved)] = saved
        if saved.metadata.get("source") == "loop":
            self._continued.add(_parent_id(saved) or "")
        return saved


def id_of(saved: CheckpointTuple) -> str:
    return saved.checkpoint["id"]


def time_of(saved: CheckpointTuple) -> datetime:
    return datetime.fromisoformat(saved.checkpoint["ts"])


def by_task(saved: CheckpointTuple) -> dict[str, Writes]:
    found = defaultdict(list)
    for task_id, channel, value in saved.pending_writes or ():
        found[task_id].append((channel, value))
    return dict(found)


def has_result(writes: Writes) -> bool:
    return any(channel not in (INTERRUPT, RESUME, ERROR, HANDLED) for channel, _ in writes)


def _parent_id(saved: CheckpointTuple) -> str | None:
    return saved.parent_config["configurable"]["checkpoint_id"] if saved.parent_config else None
