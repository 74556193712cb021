"""Which step a new one runs within."""

import asyncio
import inspect
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType

from pipeline.record import reads
from pipeline.record.steps import Step

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_ENTERING = ("__enter__", "__aenter__")


@dataclass(eq=False)
class _Level:
    step: Step | None  # until it has ended
    outer: "_Level | None"
    # A generator shares its caller's context variables, even while it waits at a yield.
    generator: FrameType | None
    runner: object

    def is_running(self) -> bool:
        if self.generator is None or self.runner is not _runner():
            return self.step is not None
        return self.generator in _stack()


_INNERMOST: ContextVar[_Level | None] = ContextVar("step", default=None)


def enclosing() -> Step | None:
    return next((level.step for level in _levels() if level.is_running()), None)


def note_read(tenant: str, memories: list[str]) -> None:
    """Tells the step that is running, and whoever records a graph."""
    if step := enclosing():
        step.reads.add(memories if step.tenant_id == tenant else ())
    if listener := reads.listener():
        listener(tenant, memories)


@contextmanager
def running(step: Step) -> Iterator[None]:
    outer = next((level for level in _levels() if level.step), None)
    own = _Level(step, outer, _holding_generator(), _runner())
    _INNERMOST.set(own)
    try:
        yield
    finally:
        # A generator may end late, when the context has gone on to other work.
        if _INNERMOST.get() is own or (own.generator is None and own in _levels()):
            _INNERMOST.set(outer)
        own.step = own.generator = own.runner = None


def _levels() -> Iterator[_Level]:
    level = _INNERMOST.get()
    while level:
        yield level
        level = level.outer


def _stack() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _holding_generator() -> FrameType | None:
    """The frame with the `with`, if it is a generator's. Context managers are looked through."""
    for frame in _stack():
        within = frame.f_globals.get("__name__") in ("contextlib", __name__)
        entered = [one.f_code.co_name for one in (frame, frame.f_back) if one]
        is_generator = bool(frame.f_code.co_flags & _GENERATOR)
        if not (within or entered[0] in _ENTERING or (is_generator and entered[-1] in _ENTERING)):
            return frame if is_generator else None
    return None


def _runner() -> object:
    with suppress(RuntimeError):
        return asyncio.current_task()
    return threading.current_thread()
