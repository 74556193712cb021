"""Waits until history has all that is committed. Where no sealer runs, it does the sealing."""

import time
from collections.abc import Callable
from contextlib import ExitStack

from pipeline.errors import CannotRun, PipelineError
from pipeline.evidence.history.sealer import sealer
from pipeline.postgres import duties, history, marks
from pipeline.postgres.connection import Connection, connect, sorted_errors
from pipeline.postgres.history import State
from pipeline.settings import Settings

PATIENCE = 20.0  # seconds without progress
OFF = "No history is kept of these tables. `lineage setup --history` turns it on."
_STALLED = "The connector passes nothing on, or the sealer is stuck. See `lineage status`."
_STAMP_SECONDS = 1


def require_on(settings: Settings, postgres: Connection) -> State:
    if not settings.log.ours:
        raise CannotRun("History needs a connector of our own, and LINEAGE_TOPICS is set.")
    if (state := history.kept(postgres)) is None:
        raise CannotRun(OFF)
    return state


def catch_up(settings: Settings, patience: float = PATIENCE, *, survey: bool = False) -> str | None:
    """Returns why it has not, or None. A `survey` also seals what has bypassed the stream."""
    with connect(settings) as postgres:
        if (state := history.kept(postgres)) is None:
            return None
        if survey:
            postgres.execute("UPDATE lineage.history SET asked = true")
        first, stamped = marks.stamp(postgres, state.pipeline or settings.name), time.monotonic()

        def reached(now: State) -> bool:
            nonlocal stamped
            # A stamp that fell into a snapshot shows nothing, but any later one does as well.
            if time.monotonic() - stamped > _STAMP_SECONDS:
                stamped = time.monotonic()
                marks.stamp(postgres, now.pipeline or settings.name)
            return now.has_sealed(first)

        return until(settings, postgres, reached, patience)


def until(
    settings: Settings,
    postgres: Connection,
    reached: Callable[[State], bool],
    patience: float = PATIENCE,
) -> str | None:
    """Returns why it gave up, or None."""
    why, steps, deadline, next_try, own = _STALLED, None, 0.0, 0.0, None
    with ExitStack() as sealing:
        while (state := history.kept(postgres)) and not reached(state):
            now = time.monotonic()
            if state.steps != steps:
                steps, deadline = state.steps, now + patience
            elif now > deadline:
                return why
            try:
                with sorted_errors():
                    if not (
                        own or now < next_try or duties.is_taken(postgres, duties.Duty.SEALING)
                    ):
                        own, next_try = sealing.enter_context(sealer(settings)), now + 1
                    if own:
                        own.step()
                        continue
            except PipelineError as error:
                why, own, next_try = f"This command cannot seal it either: {error}", None, now + 2
            sealing.close()
            time.sleep(0.02)
    return None
