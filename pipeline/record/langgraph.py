"""Records a LangGraph run from its checkpoints, which say what each task wrote and so set off."""

import json
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import zip_longest
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.constants import START, TASKS
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import PregelTask

from pipeline.record import Cause, Outcome, Recorder, Relation
from pipeline.record.steps import without_hiding

Graph = Pregel[Any, Any, Any, Any]
Writes = list[tuple[str, Any]]

_IDS = uuid.UUID("8f6f2f0e-3a59-4c1d-b7a4-52d0c9e1f3b6")
_INTERRUPT, _RESUME, _ERROR = "__interrupt__", "__resume__", "__error__"
_NOT_RESULTS = {_INTERRUPT, _RESUME, _ERROR, "__error_source_node__"}


@contextmanager
def recording(
    graph: Graph, config: RunnableConfig, recorder: Recorder, tenant_id: str
) -> Iterator[None]:
    """Records the run that the block invokes or resumes, also if it fails."""
    _saver(graph)
    try:
        yield
    except BaseException as error:
        with without_hiding(error, graph.get_name()):
            record_run(graph, config, recorder, tenant_id)
        raise
    record_run(graph, config, recorder, tenant_id)


def record_run(
    graph: Graph, config: RunnableConfig, recorder: Recorder, tenant_id: str
) -> list[Outcome]:
    """Records the thread's latest run, as far as it has got. The thread's id is the flow.

    Safe to repeat, and after a resume in another process.
    """
    thread = config["configurable"]["thread_id"]
    run = _Run(graph, Outcome("", tenant_id, str(thread), workflow_id=graph.get_name()))
    run.follow(graph, {"configurable": {"thread_id": thread}}, None)
    for outcome, causes in run.found:
        recorder.record(outcome, causes)
    return [outcome for outcome, _ in run.found]


@dataclass(frozen=True)
class _Done:
    """A task that has ended, as the cause of others."""

    outcome_id: str
    is_policy: bool = False
    wrote: tuple[str, ...] = ()  # keys of the state


@dataclass
class _Run:
    root: Graph
    common: Outcome
    found: list[tuple[Outcome, list[Cause]]] = field(default_factory=list)

    def follow(
        self, graph: Graph, config: RunnableConfig, outer: list[_Done] | None
    ) -> list[_Done]:
        """Returns the tasks that ended last. `outer` has the causes of a subgraph's node."""
        history = self._since_input(config)
        latest = outer or self._earlier_run(history)
        writers = defaultdict[str, list[_Done]](list, {START: latest})
        for saved, following in zip_longest(history, history[1:]):
            by_task = _by_task(saved)
            times = replace(
                self.common, created_at=_time(saved), ended_at=following and _time(following)
            )
            ended: list[tuple[_Done, Writes]] = []
            for task in sorted(self.root.get_state(saved.config).tasks, key=_order):
                if writes := by_task.pop(task.id, None):
                    causes = _set_off_by(graph, saved, task, writers)
                    if done := self._task(graph, task, writes, causes, times):
                        ended.append((done, writes))
            for task_id, writes in by_task.items():
                if _has_result(writes):
                    edit = replace(times, source_type="human", source_id="update_state")
                    ended.append((self._add(edit, task_id, "", "success", latest, writes), writes))
            if ended:
                latest, writers[TASKS] = [done for done, _ in ended], []
            for done, writes in ended:
                for channel, _ in writes:
                    writers[channel].append(done)
        return latest

    def _task(
        self, graph: Graph, task: PregelTask, writes: Writes, causes: list[_Done], times: Outcome
    ) -> _Done | None:
        """An outcome never changes, so each attempt that stopped short has one of its own."""
        node, written, ended = graph.nodes[task.name], dict(writes), _has_result(writes)
        usual = "tool" if isinstance(node.bound, ToolNode) else "agent"
        kind = (node.metadata or {}).get("source_type", usual)
        own = replace(times, source_type=kind, source_id=task.name)
        if task.name == START:
            own = replace(times, source_type="workflow", source_id=graph.get_name())
        if isinstance(task.state, dict) and (inner := dict(graph.get_subgraphs()).get(task.name)):
            causes = self.follow(cast(Graph, inner), task.state, causes)
            own = replace(own, source_type="workflow")
        elif _INTERRUPT in written:
            answers = len(written.get(_RESUME, ()))
            for turn in range(max(answers + (not ended and _ERROR not in written), 1)):
                paused = self._add(own, task.id, f"interrupt {turn}", "interrupted", causes)
                if turn < answers:
                    answer = replace(
                        times, source_type="human", source_id="resume", status="success"
                    )
                    answer = replace(answer, outcome_id=self._id(task.id, f"resume {turn}"))
                    self.found.append((answer, [Cause(paused.outcome_id, "escalated-to")]))
                    causes = [*causes, _Done(answer.outcome_id)]
        if _ERROR in written:
            # Only the exception's type: its message may quote a prompt.
            error = written[_ERROR]
            name = error.partition("(")[0] if isinstance(error, str) else type(error).__name__
            self._add(replace(own, summary=name[:100]), task.id, "error", "failed", causes)
        return self._add(own, task.id, "", "success", causes, writes) if ended else None

    def _add(
        self,
        draft: Outcome,
        task_id: str,
        part: str,
        status: str,
        causes: list[_Done],
        writes: Writes | None = None,
    ) -> _Done:
        outcome = replace(draft, outcome_id=self._id(task_id, part), status=status)
        plain: Relation = "invoked" if len(set(causes)) == 1 else "contributed-to"
        links = [
            Cause(one.outcome_id, "governed-by" if one.is_policy else plain, {"wrote": one.wrote})
            for one in dict.fromkeys(causes)
        ]
        self.found.append((outcome, links))
        keys = {name for name, _ in writes or () if not name.startswith(("__", "branch:", "join:"))}
        return _Done(outcome.outcome_id, draft.source_type == "policy", tuple(sorted(keys)))

    def _id(self, task_id: str, part: str) -> str:
        return str(uuid.uuid5(_IDS, json.dumps([self.common.tenant_id, task_id, part])))

    def _since_input(self, config: RunnableConfig) -> list[CheckpointTuple]:
        history, saved = [], _saver(self.root).get_tuple(config)
        while saved:
            history.append(saved)
            saved = None if saved.metadata.get("source") == "input" else self._parent(saved)
        return history[::-1]

    def _earlier_run(self, history: list[CheckpointTuple]) -> list[_Done]:
        """The tasks with which the thread's run before this one ended."""
        final = self._parent(history[0]) if history else None
        last = final and self._parent(final)
        ended = _by_task(last).items() if last else ()
        return [_Done(self._id(task_id, "")) for task_id, writes in ended if _has_result(writes)]

    def _parent(self, saved: CheckpointTuple) -> CheckpointTuple | None:
        return _saver(self.root).get_tuple(saved.parent_config) if saved.parent_config else None


def _set_off_by(
    graph: Graph, saved: CheckpointTuple, task: PregelTask, writers: dict[str, list[_Done]]
) -> list[_Done]:
    """The sender of a Send, or those who wrote to the channels that woke the node."""
    if isinstance(place := task.path[1], int):
        return writers[TASKS][place : place + 1]
    values = saved.checkpoint["channel_values"]
    return [
        done
        for name in graph.nodes[task.name].triggers
        # A join that still waits for others has a value too.
        if name in values
        and cast(Any, graph.channels[name]).from_checkpoint(values[name]).is_available()
        for done in writers.pop(name, ())
    ]


def _saver(graph: Graph) -> BaseCheckpointSaver[Any]:
    if not isinstance(graph.checkpointer, BaseCheckpointSaver):
        raise ValueError("Compile the graph with a checkpointer. InMemorySaver() will do.")
    return graph.checkpointer


def _by_task(saved: CheckpointTuple) -> dict[str, Writes]:
    found = defaultdict(list)
    for task_id, channel, value in saved.pending_writes or ():
        found[task_id].append((channel, value))
    return found


def _has_result(writes: Writes) -> bool:
    return any(channel not in _NOT_RESULTS for channel, _ in writes)


def _order(task: PregelTask) -> list[str]:
    """That in which LangGraph applies writes, and so numbers the Sends."""
    return [f"{part:010d}" if isinstance(part, int) else str(part) for part in task.path[:2]]


def _time(saved: CheckpointTuple) -> datetime:
    return datetime.fromisoformat(saved.checkpoint["ts"])
