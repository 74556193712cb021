import json
import os
import socket
import stat
import subprocess
import sys
import time

import pytest
from typer.testing import CliRunner

from pipeline.cli.local import app
from pipeline.errors import CannotRun
from pipeline.local import ports
from pipeline.local.home import Home
from pipeline.local.stack import Stack


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """A stack that has its ports and passwords, but no server."""
    monkeypatch.setenv("LINEAGE_LOCAL_HOME", str(tmp_path))
    Home(tmp_path).create()
    stack = Stack()
    yield stack
    stack.down()


def test_passwords_are_readable_by_their_owner_alone(stopped):
    assert stat.S_IMODE((stopped.home / "stack.json").stat().st_mode) == 0o600


def test_ports_differ_and_lie_outside_the_ephemeral_range(stopped):
    chosen = set(Home(stopped.home).access().ports.values())
    assert len(chosen) == 5
    assert not chosen & set(ports.ephemeral_range())


def test_erasing_leaves_what_the_stack_did_not_create(stopped):
    (stopped.home / "notes.txt").write_text("mine")
    stopped.erase()
    assert [path.name for path in stopped.home.iterdir()] == ["notes.txt"]


def test_someone_elses_folders_are_neither_adopted_nor_erased(tmp_path):
    (tmp_path / "logs").mkdir()
    with pytest.raises(CannotRun, match="already holds logs"):
        Stack(tmp_path).up()
    Stack(tmp_path).erase()
    assert (tmp_path / "logs").exists()


def test_a_stack_that_never_ran_is_down_and_has_no_environment(tmp_path):
    stack = Stack(tmp_path / "absent")
    stack.down()
    assert not stack.running()
    assert not stack.home.exists()
    with pytest.raises(CannotRun, match="lineage local up"):
        stack.env()


def test_an_extra_process_runs_once_with_the_environment_and_gets_sigterm(stopped):
    extra = """
import os, signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
print(os.environ["NEO4J_URI"], flush=True)
signal.pause()
"""
    stopped.spawn("extra", [sys.executable, "-c", extra])
    stopped.spawn("extra", [sys.executable, "-c", "print('again')"])
    log = stopped.home / "logs" / "extra.log"
    while not log.read_text():
        time.sleep(0.01)
    Stack(stopped.home).down()
    assert log.read_text().split() == [stopped.env()["NEO4J_URI"], "terminated"]


def test_env_prints_lines_that_a_shell_can_evaluate(stopped):
    exports = CliRunner().invoke(app, ["env"]).stdout
    shown = subprocess.check_output(["sh", "-c", f"{exports} env"], env={"PATH": os.defpath})
    assert {f"{k}={v}" for k, v in stopped.env().items()} <= set(shown.decode().splitlines())
    assert json.loads(CliRunner().invoke(app, ["env", "--json"]).stdout) == stopped.env()


def test_erasing_asks_first(stopped):
    declined = CliRunner().invoke(app, ["down", "--erase"], input="n\n")
    assert "Not confirmed" in str(declined.exception)
    assert Home(stopped.home).exists()
    CliRunner().invoke(app, ["down", "--erase", "--yes"])
    assert not Home(stopped.home).exists()


def test_a_chosen_port_is_kept_for_its_server_until_that_binds_it():
    port = ports.choose(avoid=())
    with pytest.raises(CannotRun, match="No port is free"):
        ports.choose(avoid=set(range(65536)) - {port})
    socket.create_server((ports.HOST, port)).close()
