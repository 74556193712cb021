"""The helpers whose faults would show only as a rare failure of some other test."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline.local.ports import HOST
from tests.support.ports import free_port
from tests.support.rig import Process


def test_a_free_port_is_given_to_nobody_else():
    ours = [free_port(), free_port()]
    ask = [sys.executable, "-c", "from tests.support.ports import *; print(free_port())"]
    theirs = int(subprocess.check_output(ask, cwd=Path(__file__).parents[1]))
    assert len({*ours, theirs}) == 3
    socket.create_server((HOST, ours[0])).close()


def test_a_wait_for_a_dead_commands_words_ends_with_its_last_ones(tmp_path):
    process = Process(["serve", "--port", "none"], None, tmp_path)
    with pytest.raises(AssertionError, match=r"(?s)ended with status 2.*Invalid value"):
        process.says("serving")
    assert process.says(r"Invalid \w+") == "Invalid value"
