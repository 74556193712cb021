"""What `lineage run` does beside the workers: it keeps history, and expires old rows."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pipeline.errors import CannotRun
from pipeline.evidence.erasure import expiry
from pipeline.evidence.history import delivering, keeper
from pipeline.evidence.history.sealer import is_ours
from pipeline.postgres import duties, history
from pipeline.postgres.connection import Connection, connect
from pipeline.postgres.duties import Duty
from pipeline.postgres.history import State
from pipeline.settings import Settings
from pipeline.telemetry import metrics

_LOOK_SECONDS = 1
_RETRY_SECONDS = 60
_REST_SECONDS = 15  # after its sealer has ended, in which another command may take over


@contextmanager
def upkeep(settings: Settings) -> Iterator[None]:
    """In the background. Of several commands, one does each."""
    stop, key = threading.Event(), delivering.key_for(settings)
    jobs: dict[str, Callable[[Connection], None]] = {}
    if settings.postgres_url:
        jobs["expiry waits"] = partial(_expire, settings, stop)
        if settings.log.ours:
            jobs["history waits"] = partial(_keep_history, settings, key, stop)

    def repeat(event: str, job: Callable[[Connection], None]) -> None:
        trouble = duties.Trouble(event, stop)
        while not stop.is_set():
            with trouble.outlasted(), connect(settings) as postgres:
                job(postgres)

    threads = [threading.Thread(target=repeat, args=job, daemon=True) for job in jobs.items()]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        deadline = time.monotonic() + 2  # neither minds being cut off
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))


def _keep_history(
    settings: Settings, key: Ed25519PrivateKey | None, stop: threading.Event, postgres: Connection
) -> None:
    def look() -> State | None:
        state = history.kept(postgres)
        through = state and (state.sealed_through or state.since)
        metrics.SEALED_THROUGH.value = through.timestamp() if through else None
        return state if state and is_ours(postgres, state, settings) else None

    while not (look() and duties.take(postgres, Duty.KEEPING)):
        if stop.wait(_LOOK_SECONDS):
            return
    with keeper.started(settings) as child:
        while child.poll() is None:
            if stop.wait(_LOOK_SECONDS) or not (state := look()):
                return
            if key and state.sealed_through:
                delivering.add_due(postgres, settings, state, key)
    postgres.close()
    if child.returncode == 0:
        stop.wait(_REST_SECONDS)
    if not stop.is_set():
        raise CannotRun(f"The sealer ended with the status {child.returncode}, and starts again.")


def _expire(settings: Settings, stop: threading.Event, postgres: Connection) -> None:
    trouble, not_before = duties.Trouble("expiry waits", stop), dict[str, float]()
    while not stop.wait(_LOOK_SECONDS):
        due = [one for one in expiry.due(postgres) if not_before.get(one, 0) < time.monotonic()]
        for tenant in due if due and duties.take(postgres, Duty.EXPIRING) else ():
            not_before[tenant] = time.monotonic() + _RETRY_SECONDS
            with trouble.outlasted():  # one tenant's trouble keeps no other's rows
                expiry.expire(settings, postgres, tenant)
                del not_before[tenant]
