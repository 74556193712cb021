"""Follows a run from superstep to superstep, and makes its outcomes and links."""

from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any, Literal, cast

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import START, TASKS
from langgraph.prebuilt import ToolNode
from langgraph.types import PregelTask

from pipeline.record import Outcome, verdicts
from pipeline.record.langgraph import meanings
from pipeline.record.langgraph.collected import Done, Run
from pipeline.record.langgraph.history import (
    COMMAND,
    ERROR,
    HANDLED,
    INTERRUPT,
    RESUME,
    Graph,
    History,
    Writes,
    by_task,
    has_result,
    id_of,
    time_of,
)
from pipeline.record.langgraph.messages import Messages

# How the call that made the run ended, if that is known.
Stop = Literal["returned", "raised", None]


def follow(
    run: Run, graph: Graph, history: History, outer: list[Done] | None, stop: Stop
) -> list[Done]:
    """Returns the tasks that ended last. `outer` has the causes of a subgraph's node."""
    walk = _Walk(run, graph, outer or run.earlier_run(history), stop, inner=outer is not None)
    for saved, following in zip_longest(history, history[1:]):
        walk.superstep(saved, following)
    walk.finish(history[-1])
    return walk.latest


class _Walk:
    """Along one history."""

    def __init__(self, run: Run, graph: Graph, latest: list[Done], stop: Stop, inner: bool) -> None:
        self._run, self._graph, self._stop, self._inner = run, graph, stop, inner
        self.latest = latest
        # For each write to a channel, the outcomes that stand for its task.
        self._writers = defaultdict[str, list[list[Done]]](list, {START: [latest]})
        self._workflow: str | None = None
        self._status = "success"
        self._times = run.common
        self._messages = Messages()
        self._values: Any = None  # the state, as the superstep began
        self._ran: set[str] = set()  # the nodes of the superstep before

    def superstep(self, saved: CheckpointTuple, following: CheckpointTuple | None) -> None:
        run, then = self._run, following and following.metadata.get("source")
        ended_at = following and time_of(following)
        self._times = replace(run.common, created_at=time_of(saved), ended_at=ended_at)
        state, written = run.thread.state(saved), by_task(saved)
        self._values = state.values
        command, tasks = written.pop(COMMAND, []), sorted(state.tasks, key=_order)
        if then == "loop":  # a checkpoint that is saved late can show a join as ready too soon
            tasks = [task for task in tasks if task.id in written]
        if then == "fork" or (then == "update" and run.thread.went_on(saved)):
            tasks, written, command = [], {}, []  # they ran on a branch that this one left
        for channel, _ in command:
            self._writers[channel].append(self.latest)
        if then == "update":
            edit = _take_edit(tasks, written)

        ended: list[tuple[list[Done], Writes]] = []
        pauses, handled, self._status = [], [], "success"
        at_breakpoint = self._is_breakpoint(saved, following, tasks, written)
        for task in tasks:
            writes, causes = written.pop(task.id, []), self._set_off_by(saved, task, then)
            own = self._draft(saved, task)
            if at_breakpoint:
                pauses.append(self._pause(own, run.id(task.id, "breakpoint"), causes))
                if writes:
                    said = [verdicts.of_answer(v) for name, v in command if name == RESUME]
                    answer = self._answer(pauses[-1], task.id, "go on", *said or ["resumed"])
                    causes = [*causes, answer]
            done, failure = self._task(saved, task, own, writes, causes, len(tasks), not following)
            if done:
                ended.append((done, writes))
            elif failure and HANDLED in dict(writes):
                handled.append((task.name, failure))
            elif self._status != "failed":
                self._status = (
                    "failed"
                    if failure
                    else "waiting"
                    if pauses or INTERRUPT in dict(writes)
                    else "running"
                )
        ended += self._unnamed(written, handled)
        if following and then == "update":
            ended.append(self._edited(saved, following, edit, pauses))

        self._ran = {task.name for task in tasks}
        if ended:
            self.latest = [one for done, _ in ended for one in done]
            if then == "loop":
                self._writers[TASKS] = []
        for done, writes in ended:
            for channel, _ in writes:
                self._writers[channel].append(done)

    def finish(self, last: CheckpointTuple) -> None:
        """The workflow's outcome says how the run stands."""
        if self._workflow:
            status = self._status
            if status == "running" and self._stop == "raised":
                status = "failed"
            # No checkpoint follows a crash, so this is the first time that is known to be after it.
            ended_at = {"success": time_of(last), "failed": datetime.now(UTC)}.get(status)
            outcome, causes = self._run.found[self._workflow]
            self._run.found[self._workflow] = (
                replace(outcome, status=status, ended_at=ended_at),
                causes,
            )

    def _task(
        self,
        saved: CheckpointTuple,
        task: PregelTask,
        own: Outcome,
        writes: Writes,
        causes: list[Done],
        siblings: int,
        is_last: bool,
    ) -> tuple[list[Done], Done | None]:
        """What it ended as, and its failure. Each attempt that stopped short has an outcome."""
        run, written = self._run, dict(writes)
        if inner := dict(self._graph.get_subgraphs()).get(task.name):
            stop: Stop = (
                "returned" if has_result(writes) else "raised" if ERROR in written else None
            )
            histories = run.thread.within(saved, task.name, task.id)
            for history in histories:
                causes = follow(run, cast(Graph, inner), history, causes, stop)
            own = replace(own, source_type="workflow") if histories else own
        if INTERRUPT in written and not (inner and histories):
            answers = written.get(RESUME, ())
            for turn in range(
                max(len(answers) + (not has_result(writes) and ERROR not in written), 1)
            ):
                pause = self._pause(own, run.id(task.id, f"interrupt {turn}"), causes)
                if turn < len(answers):
                    status = verdicts.of_answer(answers[turn])
                    causes = [*causes, self._answer(pause, task.id, f"resume {turn}", status)]
        failure = self._failure(own, task.id, written[ERROR], causes) if ERROR in written else None
        if not writes and is_last and self._inner and self._stop == "returned":
            # It left by Command.PARENT, which writes nothing here. Of several, any may have.
            known = siblings == 1 and own.source_type != "policy"
            return [run.add(own, run.id(task.id), "success" if known else None, causes, [])], None
        if not has_result(writes):
            return [], failure

        metadata = self._graph.nodes[task.name].metadata or {}
        said = meanings.of_key(written.get(metadata.get("status_key", "")))
        results = [(own, said or (None if own.source_type == "policy" else "success"))]
        if own.source_type == "tool" or not (
            "source_type" in metadata or own.source_type == "workflow"
        ):
            results = [
                (replace(own, source_type="tool", source_id=name or own.source_id), said or status)
                for name, status in meanings.tools_run(writes)
            ] or results
        if results[0][0].source_type == "tool":
            causes = [self._as_cause_of_tool(one, task.name) for one in causes]
        done = [
            run.add(draft, run.id(task.id, f"tool {n}" if n else ""), status, causes, writes)
            for n, (draft, status) in enumerate(results)
        ]
        if results[0][0].source_type == "tool":
            links = self._messages.answering([one.outcome_id for one in done], writes)
        else:
            links = self._messages.asking(done[0].outcome_id, self._input(saved, task), writes)
        for link in links:
            run.observe(*link)
        for one in done:
            run.add_reads(task.id, one.outcome_id)
        if task.name == START:
            self._workflow = done[0].outcome_id
        for one, (_, ending) in zip(done, results, strict=True):
            if ending == "failed":
                self._within_workflow(one)
        return done, failure

    def _as_cause_of_tool(self, cause: Done, node: str) -> Done:
        """Where a router chose the tool after a denial, it may well be the refusal notice."""
        builder = cast(Any, self._graph).builder
        fixed = builder.edges | {(one, end) for ones, end in builder.waiting_edges for one in ones}
        routed = cause.denier and (cause.denier, node) not in fixed
        return replace(cause, is_policy=False) if routed else cause

    def _draft(self, saved: CheckpointTuple, task: PregelTask) -> Outcome:
        if task.name == START:
            return replace(self._times, source_type="workflow", source_id=self._graph.get_name())
        node, name = self._graph.nodes[task.name], task.name
        is_tool = isinstance(node.bound, ToolNode)
        kind = (node.metadata or {}).get("source_type", "tool" if is_tool else "agent")
        if is_tool:
            name = meanings.tool_asked(self._input(saved, task)) or name
        return replace(self._times, source_type=kind, source_id=name)

    def _input(self, saved: CheckpointTuple, task: PregelTask) -> Any:
        sends, place = saved.checkpoint["channel_values"].get(TASKS, ()), task.path[1]
        return sends[place].arg if isinstance(place, int) and place < len(sends) else self._values

    def _is_breakpoint(
        self,
        saved: CheckpointTuple,
        following: CheckpointTuple | None,
        tasks: list[PregelTask],
        written: dict[str, Writes],
    ) -> bool:
        """Whether the run stood still here, by `interrupt_before` or `interrupt_after`."""
        if saved.metadata.get("source") != "loop":
            return False
        before, after = self._graph.interrupt_before_nodes, self._graph.interrupt_after_nodes
        if "*" in (before, after) or {t.name for t in tasks} & {*before} or self._ran & {*after}:
            return True
        # Breakpoints that were given to one call show only by their effect.
        own = {name for task in tasks for name, _ in written.get(task.id, ())}
        if following is None:
            return not own and self._stop == "returned" and not self._inner
        if not own:
            return True
        old, new = (one.checkpoint["versions_seen"].get(INTERRUPT) for one in (saved, following))
        sent = {name for name, _ in by_task(saved).get(COMMAND, ())} - {RESUME}
        return old != new and not (sent or own & {INTERRUPT, ERROR})

    def _pause(self, own: Outcome, id_: str, causes: list[Done]) -> Done:
        return Done(self._run.add(own, id_, "interrupted", causes, []).outcome_id)

    def _answer(self, pause: Done, task_id: str, part: str, status: str) -> Done:
        person = replace(self._times, source_type="human", source_id="resume")
        answer = self._run.add(person, self._run.id(task_id, part), status, [], [])
        self._run.link(pause.outcome_id, "escalated-to", answer.outcome_id)
        if self._messages.approving(answer.outcome_id):
            self._run.observe(pause.outcome_id, "approval", answer.outcome_id)
        return answer

    def _failure(self, own: Outcome, task_id: str, error: object, causes: list[Done]) -> Done:
        draft = replace(own, summary=meanings.of_error(error))
        failure = self._run.add(draft, self._run.id(task_id, "error"), "failed", causes, [])
        self._within_workflow(failure)
        return failure

    def _within_workflow(self, failure: Done) -> None:
        """So that the run's own end tells whether it got over this."""
        if self._workflow:
            self._run.link(self._workflow, "invoked", failure.outcome_id)

    def _unnamed(
        self, written: dict[str, Writes], handled: list[tuple[str, Done]]
    ) -> list[tuple[list[Done], Writes]]:
        """Tasks that no checkpoint announces: error handlers, and those of the functional API."""
        ended, failures = [], [failure for _, failure in handled]
        names = sorted({self._graph.node_error_handler_map[name] for name, _ in handled})
        for task_id, writes in written.items():
            handles = handled and "__return__" not in dict(writes)
            kind, name = ("agent", " or ".join(names)) if handles else (None, "unnamed task")
            own = replace(self._times, source_type=kind, source_id=name)
            causes = failures if handles else self.latest
            if ERROR in dict(writes):
                self._failure(own, task_id, dict(writes)[ERROR], causes)
            if has_result(writes):
                done = self._run.add(own, self._run.id(task_id), "success", causes, writes)
                ended.append(([done], writes))
        if len(ended) < len(handled):
            self._status = "failed"
        return ended

    def _edited(
        self,
        saved: CheckpointTuple,
        following: CheckpointTuple,
        edit: tuple[str, Writes] | None,
        pauses: list[Done],
    ) -> tuple[list[Done], Writes]:
        old, new = (one.checkpoint["channel_versions"] for one in (saved, following))
        changed: Writes = [(name, None) for name in new if new[name] != old.get(name)]
        task_id, writes = edit or (id_of(following), changed)
        person = replace(self._times, source_type="human", source_id="update_state")
        # An edit during a pause answers it, but nothing shows whether it agrees.
        status = "answered" if pauses else "success"
        done = self._run.add(person, self._run.id(task_id), status, self.latest, writes)
        for pause in pauses:
            self._run.link(pause.outcome_id, "escalated-to", done.outcome_id)
        return [done], writes

    def _set_off_by(self, saved: CheckpointTuple, task: PregelTask, then: object) -> list[Done]:
        """The sender of a Send, or those who wrote to the channels that woke the node."""
        if isinstance(place := task.path[1], int):
            return [one for done in self._writers[TASKS][place : place + 1] for one in done]
        values, causes = saved.checkpoint["channel_values"], []
        for name in self._graph.nodes[task.name].triggers:
            channel = cast(Any, self._graph.channels[name])
            # A join that still waits for others has a value too.
            if name not in values or channel.from_checkpoint(values[name]).is_available():
                causes += [one for done in self._writers[name] for one in done]
                if then == "loop":
                    del self._writers[name]
        return causes


def _take_edit(tasks: list[PregelTask], written: dict[str, Writes]) -> tuple[str, Writes] | None:
    """What `update_state` wrote, and under which id. It may have used a waiting task's."""
    ids = [id_ for id_ in written if id_ not in {task.id for task in tasks}]
    if not ids and all(has_result(written.get(task.id, [])) for task in tasks):
        ids = [t.id for t in tasks if len(tasks) == 1 or INTERRUPT in dict(written[t.id])]
    if not ids:
        return None
    writes = written.pop(ids[-1])
    written[ids[-1]] = [one for one in writes if not has_result([one])]
    return ids[-1], writes


def _order(task: PregelTask) -> list[str]:
    """That in which LangGraph applies writes, and so numbers the Sends."""
    return [f"{part:010d}" if isinstance(part, int) else str(part) for part in task.path[:2]]
