"""Records a LangGraph run from its checkpoints, which say what each task wrote and so set off."""

import json
import re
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
    """Records the runs that the block invokes or resumes, also if one fails."""
    earlier = _saver(graph).get_tuple(_thread(config))
    since = earlier.checkpoint["id"] if earlier else ""
    try:
        yield
    except BaseException as error:
        with without_hiding(error, graph.get_name()):
            _record(graph, config, recorder, tenant_id, since)
        raise
    _record(graph, config, recorder, tenant_id, since)


def record_run(
    graph: Graph, config: RunnableConfig, recorder: Recorder, tenant_id: str
) -> list[Outcome]:
    """Records the thread's latest run, as far as it has got. The thread's id is the flow.

    Safe to repeat, and after a resume in another process.
    """
    return _record(graph, config, recorder, tenant_id, None)


def _record(
    graph: Graph, config: RunnableConfig, recorder: Recorder, tenant_id: str, since: str | None
) -> list[Outcome]:
    """The latest run, and with `since` all that got past that checkpoint."""
    flow = str(config["configurable"]["thread_id"])
    run, at = (
        _Run(graph, Outcome("", tenant_id, flow, workflow_id=graph.get_name())),
        _thread(config),
    )
    while history := run.since_input(at):
        if history[0].metadata.get("source") == "loop":
            raise ValueError("The run's first checkpoints are not there. Was its durability exit?")
        run.follow(graph, history, None)
        before = history[0].parent_config
        # Checkpoints' ids sort by time.
        if before is None or since is None or before["configurable"]["checkpoint_id"] <= since:
            break
        at = before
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
        self, graph: Graph, history: list[CheckpointTuple], outer: list[_Done] | None
    ) -> list[_Done]:
        """Returns the tasks that ended last. `outer` has the causes of a subgraph's node."""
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
                if _has_result(writes) and task_id.strip("0-"):  # all zeros is a Command
                    edited = following and following.metadata.get("source") == "update"
                    who = "update_state" if edited else "unnamed task"
                    edit = replace(times, source_type="human" if edited else None, source_id=who)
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
            causes = self.follow(cast(Graph, inner), self.since_input(task.state), causes)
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
            shown = error if isinstance(error, str) else f"{type(error).__name__}("
            name = found[0] if (found := re.match(r"[\w.]{1,100}(?=\()", shown)) else "Error"
            self._add(replace(own, summary=name), task.id, "error", "failed", causes)
        said = written.get((node.metadata or {}).get("status_key", ""))
        if isinstance(said, bool):
            said = "allowed" if said else "denied"
        status = said[:100] if said and isinstance(said, str) else "success"
        return self._add(own, task.id, "", status, causes, writes) if ended else None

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

    def since_input(self, config: RunnableConfig) -> list[CheckpointTuple]:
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


def _thread(config: RunnableConfig) -> RunnableConfig:
    return {"configurable": {"thread_id": config["configurable"]["thread_id"]}}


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
