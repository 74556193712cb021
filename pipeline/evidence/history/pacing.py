"""On a machine that is full, the graph comes first. Kafka keeps what is not sealed yet."""

import time
from contextlib import suppress

import psutil

from pipeline.errors import PipelineError
from pipeline.settings import Settings
from pipeline.stream.cluster import Cluster

_FULL = 80  # percent
_BACKLOG = 20_000  # records. The workers commit their offsets only once a second.
_REST = 4  # times as long as it has worked
_LOOK_SECONDS, _LONGEST_REST = 0.3, 4


class Pace:
    """A lower priority would not hold back Postgres, which does a third of the sealing."""

    def __init__(self, settings: Settings) -> None:
        self._cluster, self._since = Cluster(settings), time.monotonic()
        self._applied = 0

    def rest(self) -> None:
        if (worked := time.monotonic() - self._since) < _LOOK_SECONDS:
            return
        with suppress(PipelineError):
            if psutil.cpu_percent() > _FULL and self._workers_catch_up():
                time.sleep(min(_REST * worked, _LONGEST_REST))
        self._since = time.monotonic()

    def _workers_catch_up(self) -> bool:
        offsets = self._cluster.group_offsets()
        before, self._applied = self._applied, sum(offsets.values())
        backlog = sum(self._cluster.ends(offsets).values()) - self._applied if offsets else 0
        return backlog > _BACKLOG and self._applied != before
