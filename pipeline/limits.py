"""Limits on input, past which a row or record becomes a dead letter at once; and on waiting."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

KEY_BYTES = 8_000  # Neo4j can index 8,164
# At four bytes a character, an id with two names beside it stays under that.
ID_CHARACTERS = 1_024
NAME_CHARACTERS = 256  # of an agent, workflow, tool or policy in the registry
LIST_ITEMS = 1_000
TEXT_CHARACTERS = 1_048_576
JSON_DEPTH = 64
DECIMAL_DIGITS = 1_000
ROW_CHARACTERS = 16 * TEXT_CHARACTERS  # of all the properties that a mapping adds to one row
LARGE_ROW = 262_144  # from this size on, a row may be what Neo4j has no memory for
RECORD_BYTES = 16 * 1024 * 1024


def within(
    seconds: float,
    condition: Callable[[], T],
    pause: float = 0.1,
    progress: Callable[[], object] = lambda: None,
) -> T:
    """The condition's first true value, or its last value once the time is up.

    The time starts again whenever `progress` gives something new.
    """
    seen, deadline = None, time.monotonic() + seconds
    while not (value := condition()):
        if (now := progress()) != seen:
            seen, deadline = now, time.monotonic() + seconds
        elif time.monotonic() >= deadline:
            break
        time.sleep(pause)
        pause += 0.01 if pause < 0.2 else 0  # a long wait should not slow what it waits for
    return value
