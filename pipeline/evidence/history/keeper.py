"""The sealer's own process, so that it takes no time from a worker's. `lineage run` starts it."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pipeline.errors import CannotRun
from pipeline.evidence.history.pacing import Pace
from pipeline.evidence.history.sealer import sealer
from pipeline.postgres import duties
from pipeline.settings import Settings
from pipeline.settings.interpreter import tune_for_bulk
from pipeline.telemetry.logs import configure_logs, log


@contextmanager
def started(settings: Settings) -> Iterator[subprocess.Popen[bytes]]:
    """It ends with its standard input, and so with us, however we end."""
    # Without -P, a folder named pipeline beside lineage.toml would be imported in our place.
    with subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=subprocess.PIPE) as child:
        assert child.stdin
        try:
            pickle.dump(settings, child.stdin)
            child.stdin.flush()
            yield child
        finally:
            child.kill()  # all that it does is one transaction


def _main() -> None:
    for sent_to_the_group in signal.SIGINT, signal.SIGTERM:
        signal.signal(sent_to_the_group, signal.SIG_IGN)
    settings: Settings = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_input, daemon=True).start()
    configure_logs(settings.log_level)
    tune_for_bulk()
    never = threading.Event()
    trouble, refused = duties.Trouble("sealing waits", never), False
    while not refused:
        with trouble.outlasted():
            try:
                with sealer(settings) as own:
                    if own:
                        log.info("sealing history")
                        pace = Pace(settings)
                        while True:
                            pace.rest(own.step())
            except CannotRun:
                refused = True  # another command may have what this one lacks
                raise
            never.wait(0.5)


def _end_with_input() -> None:
    with suppress(OSError):
        os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    _main()
