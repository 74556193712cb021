"""Records a LangGraph run from its checkpoints, which say what each task wrote and so set off."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import psycopg
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from pipeline.record import Outcome, Recorder, reads
from pipeline.record.langgraph.collected import Run
from pipeline.record.langgraph.history import Graph, Thread
from pipeline.record.langgraph.runs import Stop, follow
from pipeline.record.plans import log
from pipeline.record.reads import Reads

__all__ = ["record_run", "recording"]


@contextmanager
def recording(
    graph: Graph, config: RunnableConfig, recorder: Recorder, tenant_id: str
) -> Iterator[None]:
    """Records the runs that the block invokes or resumes, also if one fails."""
    since = Thread(graph, config).latest_id()
    read: dict[str, Reads] = defaultdict(Reads)

    def note(tenant: str, memories: list[str]) -> None:
        task = (var_child_runnable_config.get() or {}).get("metadata", {})
        if tenant == tenant_id and (space := task.get("langgraph_checkpoint_ns")):
            read[space.rpartition(":")[2]].add(memories)

    try:
        with reads.heard_by(note):
            yield
    except BaseException as error:
        try:  # apart, since the error is about to roll the caller's transaction back
            for outcome, causes in _read(
                graph, config, tenant_id, since, "raised", read
            ).found.values():
                recorder.record(outcome, causes, apart=True)
        except Exception as failure:
            error.add_note(f"{graph.get_name()} could not be recorded: {failure}")
        raise
    run = _read(graph, config, tenant_id, since, "returned", read)
    try:
        for outcome, causes in run.found.values():
            recorder.record(outcome, causes)
    except psycopg.OperationalError:  # raising would invite the caller to do the work again
        log.exception("%s could not be recorded. record_run can do it later", graph.get_name())


def record_run(
    graph: Graph, config: RunnableConfig, recorder: Recorder, tenant_id: str
) -> list[Outcome]:
    """Records the thread's latest run, as far as it has got. The thread's id is the flow.

    Safe to repeat, and after a resume in another process.
    """
    found = _read(graph, config, tenant_id, None, None, {}).found.values()
    for outcome, causes in found:
        recorder.record(outcome, causes)
    return [outcome for outcome, _ in found]


def _read(
    graph: Graph,
    config: RunnableConfig,
    tenant_id: str,
    since: str | None,
    stop: Stop,
    read: Mapping[str, Reads],
) -> Run:
    thread = Thread(graph, config)
    run = Run(thread, Outcome("", tenant_id, thread.id, workflow_id=graph.get_name()), read)
    histories = thread.runs(since)
    for history in histories:
        if history[0].metadata.get("source") == "loop":
            raise ValueError("The run's first checkpoints are not there. Was its durability exit?")
        follow(run, graph, history, None, stop if history is histories[-1] else None)
    return run
