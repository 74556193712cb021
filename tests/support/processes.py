"""The `lineage` command as a process of its own, with its output in a file."""

import multiprocessing
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

from pipeline.cli import main
from tests.support.waiting import until

# Tests start hundreds of workers, and imports would be most of what each costs.
_FORKING = multiprocessing.get_context("forkserver")
_FORKING.set_forkserver_preload(
    ["pytest", __name__, "pipeline.worker.run.supervisor", "pipeline.webhooks.watcher"]
)


def start(args, env, folder):
    """A supervisor starts Python again for its workers, so it needs a start of its own."""
    forks = args[0] in ("run", "rebuild") and "--workers" not in args
    return (Forked if forks else Process)(args, env, folder)


class _Logging:
    @property
    def log(self):
        return self.path.read_text()

    def says(self, pattern):
        """Wait for this in the log, but not on a process that has ended."""

        def said():
            status, log = self.poll(), self.log
            found = re.search(pattern, log)
            assert found or status is None, f"ended with status {status}:\n{log}"
            return found

        return until(said)[0]

    def stop(self):
        self.terminate()
        assert self.wait(60) == 0, self.log


class Process(_Logging, subprocess.Popen):
    def __init__(self, args, env, folder):
        self.words, self.path = args, Path(folder) / f"{uuid.uuid4().hex}.log"
        with self.path.open("w") as log:
            command = [sys.executable, "-m", "pipeline", *args]
            super().__init__(command, env=env, cwd=folder, stdout=log, stderr=log)


class Forked(_Logging):
    """It has the calls of `Popen` that tests use, and takes real signals."""

    def __init__(self, args, env, folder):
        self.words, self.path = args, Path(folder) / f"{uuid.uuid4().hex}.log"
        self.path.touch()
        self._child = _FORKING.Process(target=_become, args=(args, env, folder, self.path))
        self._child.start()
        self.pid, self.terminate, self.kill = (
            self._child.pid,
            self._child.terminate,
            self._child.kill,
        )

    @property
    def returncode(self):
        return self._child.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._child.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.words, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _become(args, env, folder, path):
    with path.open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(folder)
    sys.argv = ["lineage", *map(str, args)]
    main()
