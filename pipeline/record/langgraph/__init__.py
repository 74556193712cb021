"""Records a LangGraph run from its checkpoints, which say what each task wrote and so set off."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from langchain_core.runnables import RunnableConfig

from pipeline.record import Outcome, Recorder
from pipeline.record.langgraph.history import Graph, Thread
from pipeline.record.langgraph.runs import Run, Stop
from pipeline.record.plans import log

__all__ = ["record_run", "recording"]


@contextmanager
def recording(
    graph: Graph, config: RunnableConfig, recorder: Recorder, tenant_id: str
) -> Iterator[None]:
    """Records the runs that the block invokes or resumes, also if one fails."""
    since = Thread(graph, config).latest_id()
    try:
        yield
    except BaseException as error:
        try:  # apart, since the error is about to roll the caller's transaction back
            for outcome, causes in _read(graph, config, tenant_id, since, "raised").found.values():
                recorder.record(outcome, causes, apart=True)
        except Exception as failure:
            error.add_note(f"{graph.get_name()} could not be recorded: {failure}")
        raise
    run = _read(graph, config, tenant_id, since, "returned")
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
    found = _read(graph, config, tenant_id, None, None).found.values()
    for outcome, causes in found:
        recorder.record(outcome, causes)
    return [outcome for outcome, _ in found]


def _read(
    graph: Graph, config: RunnableConfig, tenant_id: str, since: str | None, stop: Stop
) -> Run:
    thread = Thread(graph, config)
    run = Run(thread, Outcome("", tenant_id, thread.id, workflow_id=graph.get_name()))
    histories = thread.runs(since)
    for history in histories:
        if history[0].metadata.get("source") == "loop":
            raise ValueError("The run's first checkpoints are not there. Was its durability exit?")
        run.follow(graph, history, None, stop if history is histories[-1] else None)
    return run
