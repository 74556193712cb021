"""On a machine that is full, the graph comes first. Kafka keeps what is not sealed yet."""

import time
from contextlib import suppress

import psutil

from pipeline.errors import PipelineError
from pipeline.settings import Settings
from pipeline.stream.cluster import Cluster

_FULL = 80  # percent
_BACKLOG = 20_000  # records. The workers commit their offsets only once a second.
_RATE = 5_200  # records a second, to which it then holds itself
_LOOK_RECORDS = 2_000


class Pace:
    """A lower priority would not hold back Postgres, which does a third of the sealing."""

    def __init__(self, settings: Settings) -> None:
        self._cluster, self._since = Cluster(settings), time.monotonic()
        self._applied = self._records = 0

    def rest(self, records: int) -> None:
        self._records += records
        if self._records < _LOOK_RECORDS:
            return
        due = self._since + self._records / _RATE
        with suppress(PipelineError):
            if due > time.monotonic() and psutil.cpu_percent() > _FULL and self._workers_catch_up():
                time.sleep(max(due - time.monotonic(), 0))
        self._since, self._records = time.monotonic(), 0

    def _workers_catch_up(self) -> bool:
        offsets = self._cluster.group_offsets()
        before, self._applied = self._applied, sum(offsets.values())
        backlog = sum(self._cluster.ends(offsets).values()) - self._applied if offsets else 0
        return backlog > _BACKLOG and self._applied != before
