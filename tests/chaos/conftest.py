"""Each round of the fault suite has a report on disk from its start until it has passed.

pytest keeps a failure in memory until the whole run ends, and loses what it has captured if
the process aborts. So nothing here waits for an ending that may never come.
"""

import faulthandler
import os
import shutil
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.rig import IN_USE

LOG_BYTES = 2_000_000  # of each service, whose log covers earlier rounds too
GRACE_SECONDS = 2


class Report:
    def __init__(self, item):
        root = Path(os.environ.get("CHAOS_REPORTS") or item.config.rootpath / "chaos-reports")
        root.mkdir(parents=True, exist_ok=True)
        name = item.name.partition("[")[2].rstrip("]") or item.name
        self.folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=root))
        self.file = (self.folder / "report.txt").open("a", buffering=1)
        self.passed = True
        self._item = item
        self.note(item.nodeid)

    def note(self, text):
        print(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), text, file=self.file)

    @contextmanager
    def phase(self, name):
        """A library's last words go to standard error, and a crash's stacks follow them."""
        self.note(f"{name} begins")
        patience = float(self._item.config.getini("timeout")) + GRACE_SECONDS
        captured = os.dup(2)
        os.dup2(self.file.fileno(), 2)
        faulthandler.enable(self.file)
        # The timeout's signal cannot interrupt a library that hangs.
        faulthandler.dump_traceback_later(patience, file=self.file)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
            os.dup2(captured, 2)
            os.close(captured)
            faulthandler.enable(sys.__stderr__)
            self._keep_commands_logs()

    def take(self, result):
        self.note(f"{result.when} {result.outcome}")
        stack = (self._item.funcargs or {}).get("stack")
        logs = stack.home / "logs" if hasattr(stack, "home") else None
        if result.when == "setup":
            folders = filter(None, [logs, *(rig.toml.parent for rig in IN_USE)])
            self.note(f"if this process dies, logs stay in: {', '.join(map(str, folders))}")
        if result.failed:
            self.passed = False
            sections = (f"--- {title}\n{text}" for title, text in result.sections)
            print(result.longreprtext, *sections, sep="\n", file=self.file)
            for log in logs.glob("*.log") if logs else ():
                self._keep(log, log.name)
            result.sections.append(("report of the round", str(self.folder)))

    def _keep_commands_logs(self):
        """Whether or not the round has failed yet, since its tear-down deletes them."""
        for rig in IN_USE:
            for number, process in enumerate(rig.processes):
                name = f"{number}-{process.words[0]}.log"
                self.note(f"{name}: exit status {process.poll()}")
                self._keep(process.path, name)

    def _keep(self, log, name):
        with suppress(OSError), log.open("rb") as source:
            source.seek(max(log.stat().st_size - LOG_BYTES, 0))
            (self.folder / name).write_bytes(source.read())


REPORT = pytest.StashKey[Report]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    if item.path.name != "test_faults.py":
        return (yield)
    report = item.stash[REPORT] = Report(item)
    with report.file:
        done = yield
    if report.passed:
        shutil.rmtree(report.folder)
    return done


def _reported(name):
    @pytest.hookimpl(wrapper=True, trylast=True)  # inside pytest's own capture
    def hook(item):
        if REPORT not in item.stash:
            return (yield)
        with item.stash[REPORT].phase(name):
            return (yield)

    return hook


pytest_runtest_setup = _reported("setup")
pytest_runtest_call = _reported("call")
pytest_runtest_teardown = _reported("teardown")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    result = yield
    if REPORT in item.stash:
        item.stash[REPORT].take(result)
    return result
