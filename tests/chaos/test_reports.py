"""However a round fails, it leaves a report. These rounds only fail, in a pytest of their own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROUNDS = """
import os, resource, signal, time
from types import SimpleNamespace
import pytest
from tests.support.rig import IN_USE

@pytest.fixture
def stack(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/kafka.log").write_text("the broker's words")
    return SimpleNamespace(home=tmp_path)

@pytest.fixture
def bare(stack, how):
    log = stack.home / "worker.log"
    log.write_text("the worker's words")
    worker = SimpleNamespace(words=["run"], path=log, poll=lambda: 2)
    assert how != "setup", "no set-up"
    IN_USE[:] = [SimpleNamespace(processes=[worker], toml=log)]
    yield
    IN_USE.clear()
    log.unlink()
    assert how != "teardown", "no tear-down"

@pytest.mark.parametrize("how", os.environ["ROUNDS"].split())
def test_round(stack, bare, how):
    assert how != "call", "not equal"
    if how == "timeout":
        time.sleep(60)
    if how == "abort":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.write(2, b"a library's last words")
        os.abort()
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "interrupt":
        raise KeyboardInterrupt
"""


def run(folder, rounds):
    """pytest's exit status, and the files that each round has left."""
    (folder / "test_faults.py").write_text(ROUNDS)
    (folder / "pytest.ini").write_text("[pytest]\ntimeout = 3\n")
    command = [sys.executable, "-m", "pytest", "-p", "tests.chaos.conftest"]
    env = os.environ | {"ROUNDS": rounds, "PYTHONPATH": str(Path(__file__).parents[2])}
    env.pop("CHAOS_REPORTS", None)
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True)
    return done.returncode, {
        report.name.partition("-")[0]: {file.name: file.read_text() for file in report.iterdir()}
        for report in folder.glob("chaos-reports/*")
    }


def test_each_failure_is_on_disk_even_if_a_later_round_aborts(tmp_path):
    status, left = run(tmp_path, "pass setup call teardown timeout abort")
    assert status == -signal.SIGABRT
    words = {
        "setup": "no set-up",
        "call": "not equal",
        "teardown": "no tear-down",
        "timeout": "Timeout",
        "abort": "a library's last wordsFatal Python error: Aborted",
    }
    assert left.keys() == words.keys()
    for how, said in words.items():
        assert said in left[how]["report.txt"]
    assert "in test_round" in left["abort"]["report.txt"]
    assert left["setup"]["kafka.log"] == left["call"]["kafka.log"] == "the broker's words"
    assert left["call"]["0-run.log"] == left["teardown"]["0-run.log"] == "the worker's words"


@pytest.mark.parametrize("how", ["kill", "interrupt"])
def test_a_round_that_never_ends_says_how_far_it_came_and_where_the_logs_are(tmp_path, how):
    report = run(tmp_path, how)[1][how]["report.txt"]
    assert "call begins" in report
    assert "/logs" in report.partition("logs stay in: ")[2]
