"""Ends a long read of Postgres before anything waits on what it found.

A read holds its table's lock until its last row is taken. An ALTER TABLE waits for that lock, and
every later statement waits behind it. If the reader waited for one of those, none would end,
and Postgres could not see the cycle.
"""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from typing import TypeVar

from pipeline.errors import CannotRun

T = TypeVar("T")


def drained(chunks: Iterable[T]) -> Iterator[T]:
    """Takes them all before it gives the first, and keeps them on disk meanwhile."""
    try:
        with tempfile.TemporaryFile() as file:
            count = 0
            for chunk in chunks:
                pickle.dump(chunk, file)
                count += 1
            file.seek(0)
            for _ in range(count):
                yield pickle.load(file)
    except OSError as error:
        raise CannotRun(
            f"The temporary list of keys cannot be written: {error.strerror}. "
            "Point TMPDIR at a folder with more room."
        ) from error
