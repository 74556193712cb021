"""The helpers whose faults would show only as a rare failure of some other test."""

import pytest

from tests.support.processes import Process


def test_a_wait_for_a_dead_commands_words_ends_with_its_last_ones(tmp_path):
    process = Process(["serve", "--port", "none"], None, tmp_path)
    with pytest.raises(AssertionError, match=r"(?s)ended with status 2.*Invalid value"):
        process.says("serving")
    assert process.says(r"Invalid \w+") == "Invalid value"
