import signal
import subprocess
import sys
import time
from threading import Event

import psutil
import pytest

from pipeline.errors import CannotRun
from pipeline.local.processes import Cancelled, Process

WAIT = "import signal; signal.pause()"


@pytest.fixture
def process(tmp_path):
    process = Process("subject", tmp_path / "subject.pid", tmp_path / "subject.log")
    yield process
    process.stop(signal.SIGKILL)


def first_line(log):
    while not log.read_text().endswith("\n"):
        time.sleep(0.01)
    return log.read_text().strip()


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_stranger_that_got_the_recorded_pid_is_left_alone(process):
    process.start([sys.executable, "-c", "pass"]).wait()
    subprocess.run([sys.executable, "-c", "import json"], check=True)  # Lets a clock tick pass.
    started = process.record.read_text().split()[1]
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        process.record.write_text(f"{stranger.pid} {started}")
        assert not process.running()
        process.stop(signal.SIGTERM)
    assert stranger.returncode == 0


def test_a_process_that_ignores_sigterm_is_killed_with_its_children(process):
    stubborn = f"""
import signal, subprocess, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(subprocess.Popen([sys.executable, "-c", {WAIT!r}], start_new_session=True).pid, flush=True)
signal.pause()
"""
    parent = process.start([sys.executable, "-c", stubborn])
    child = int(first_line(process.log))
    process.stop(signal.SIGTERM, grace=0.1)
    assert parent.returncode == -signal.SIGKILL
    assert gone(child)


def test_a_child_that_is_born_during_the_stop_is_killed_too(process):
    late = f"""
import os, signal, subprocess, sys, time
def leave_a_child(*_):
    os.write(1, b"%d\\n" % subprocess.Popen([sys.executable, "-c", {WAIT!r}]).pid)
    os._exit(0)
signal.signal(signal.SIGTERM, leave_a_child)
os.write(1, b"ready\\n")
while True:
    time.sleep(0.05)
"""
    process.start([sys.executable, "-c", late])
    assert first_line(process.log) == "ready"
    process.stop(signal.SIGTERM, grace=60)
    child = int(process.log.read_text().split()[1])
    survived = not gone(child)
    if survived:
        psutil.Process(child).kill()
    assert not survived


@pytest.mark.parametrize(
    "how",
    ["", "start_new_session=True, stderr=subprocess.DEVNULL", "start_new_session=True, env={}"],
)
@pytest.mark.parametrize("then", ["stop", "start"])
def test_the_children_of_a_process_that_died_earlier_are_killed(process, how, then):
    leader = f"""
import subprocess, sys
print(subprocess.Popen([sys.executable, "-c", {WAIT!r}], {how}).pid)
"""
    process.start([sys.executable, "-c", leader]).wait()
    child = int(first_line(process.log))
    with process.log.open() as log, subprocess.Popen(["sleep", "60"], stdin=log) as reader:
        if then == "stop":
            process.stop(signal.SIGTERM)
        else:
            process.start([sys.executable, "-c", WAIT])
        spared = reader.poll() is None
        reader.kill()
    survived = not gone(child)
    if survived:
        psutil.Process(child).kill()
    assert spared
    assert not survived


def test_a_cancelled_step_is_stopped(process):
    cancel = Event()
    cancel.set()
    before = set(psutil.Process().children())
    with pytest.raises(Cancelled):
        process.run([sys.executable, "-c", WAIT], cancel)
    assert set(psutil.Process().children()) <= before


def test_a_failure_names_the_log_and_quotes_its_end(process):
    assert not process.run([sys.executable, "-c", "exit('disk full')"], Event())
    message = str(process.failure("It broke."))
    assert str(process.log) in message
    assert message.endswith("disk full")


def test_a_missing_program_is_named(process, tmp_path):
    with pytest.raises(CannotRun, match="absent"):
        process.start([tmp_path / "absent"])
