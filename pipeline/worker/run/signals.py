"""SIGTERM and SIGINT ask a process to stop, and interrupt nothing."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stopping_on_signals(stop: threading.Event) -> Iterator[None]:
    def handler(*_: object) -> None:
        # The interrupted code may hold the lock that setting an Event needs.
        threading.Thread(target=stop.set).start()

    before = {number: signal.signal(number, handler) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
