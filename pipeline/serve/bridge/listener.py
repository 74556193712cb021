"""A listener's tenant, and whether the graph has all that was stored through it."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.memory import Curator, Memory, Reader

HOST = "127.0.0.1"
PORT = 7575
_WAIT_SECONDS = 3  # the client gives up after five


class Listener:
    def __init__(self, tenant: str, port: int) -> None:
        self.tenant = tenant
        self.port = port
        self._turns = itertools.count(1)
        # The first read waits too: an earlier process may have stored something just now.
        self._stored, self._readable = 0, -1

    @contextmanager
    def storing(self, memory: Memory) -> Iterator[Curator]:
        """Reads do the waiting, so that a store needs nothing of Neo4j."""
        try:
            yield memory.curator(self.tenant)
        finally:
            self._stored = next(self._turns)

    def reader(self, memory: Memory) -> tuple[Reader, bool]:
        """With whether it will find all that was stored."""
        stored = self._stored
        caught_up = stored == self._readable or memory.services.catch_up(_WAIT_SECONDS)
        if caught_up:
            self._readable = stored
        return memory.reader(self.tenant), caught_up
