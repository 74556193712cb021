"""Python's own settings, for a process that handles rows in bulk."""

import gc
import sys

# A batch makes many objects and few cycles. By default the collector walks them again and again.
_GC_THRESHOLD = 50_000
# How long a database's reply may wait for the thread that prepares the next batch.
_SWITCH_SECONDS = 0.0002
# Where several threads all compute, handing over that often costs a tenth of their time.
_BUSY_SWITCH_SECONDS = 0.002


def tune_for_bulk(*, busy_threads: bool = False) -> None:
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
    sys.setswitchinterval(_BUSY_SWITCH_SECONDS if busy_threads else _SWITCH_SECONDS)


def collect_early() -> None:
    """For a quiet moment. Each query leaves cycles, and collecting them only at the threshold
    would hold up a waiting row for a tenth of a second."""
    if gc.get_count()[0] > _GC_THRESHOLD // 20:
        gc.collect()
