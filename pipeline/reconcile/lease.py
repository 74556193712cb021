"""Holding queued repairs. If the holder dies, the lease runs out and a worker finishes them."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from neo4j import Transaction

from pipeline.bookkeeping import repair_queue
from pipeline.bookkeeping.freshness import read_freshness
from pipeline.bookkeeping.repair_queue import Queued
from pipeline.changes.marks import Repair, joined
from pipeline.errors import PipelineError
from pipeline.graph.connection import Graph
from pipeline.postgres import marks
from pipeline.reconcile.sides import Sides


class Interrupted(Exception):
    """The worker is stopping, and leaves its repair to another."""


class Lease:
    """Renews itself inside a `with` block. A repair that is not finished stays queued."""

    def __init__(self, graph: Graph, *held: Repair) -> None:
        self._graph = graph
        self._repairs = sorted(held, key=lambda repair: repair.id)  # the order of their locks
        self._owner = uuid.uuid4().hex
        self._done = threading.Event()
        self.mark: int | None = None  # the last that we stamped

    def __enter__(self) -> Self:
        threading.Thread(target=self._renew, daemon=True).start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._done.set()
        why = str(error) if isinstance(error, PipelineError) else None
        with suppress(PipelineError):
            self._graph.write(lambda tx: repair_queue.release(tx, self._repairs, self._owner, why))

    def take(self) -> list[Queued]:
        """The repairs as they are now, without those that someone else has or has finished."""
        return self._graph.write(lambda tx: repair_queue.lease(tx, self._repairs, self._owner))

    def queue_and_take(self, tx: Transaction, *, held_at: int | None = None) -> list[Queued]:
        claim = read_freshness(tx).through if held_at is None else held_at
        for repair in self._repairs:
            repair_queue.enqueue(tx, repair, held_at=claim, due=0)
        return repair_queue.lease(tx, self._repairs, self._owner, steal=True)

    def stamp(self, sides: Sides, taken: list[Queued]) -> None:
        """Put the repairs into the log, or the next replay would undo them."""
        if sides.settings.log.carries_marks:
            due = marks.stamp(sides.postgres, sides.settings.name, joined(q.repair for q in taken))
        else:
            due = self._graph.now()  # we cannot write to their log, only wait until it is read
        self._graph.write(lambda tx: repair_queue.stamped(tx, taken, self._owner, due))
        self.mark = due

    def approve(self, taken: list[Queued]) -> None:
        """Put ordinary repairs in the place of guarded ones. Their marks let a replay sweep too."""

        def replace(tx: Transaction) -> None:
            held_at = read_freshness(tx).through
            for queued in taken:
                approved = queued.repair.model_copy(
                    update={"guarded": False, "origin": self._owner}
                )
                repair_queue.enqueue(tx, approved, held_at=held_at, due=None)
            repair_queue.finish(tx, taken, self._owner)

        self._graph.write(replace)

    def finish(self, taken: list[Queued]) -> None:
        self._graph.write(lambda tx: repair_queue.finish(tx, taken, self._owner))

    def _renew(self) -> None:
        while not self._done.wait(repair_queue.LEASE_SECONDS / 4):
            with suppress(PipelineError):
                self._graph.write(lambda tx: repair_queue.renew(tx, self._repairs, self._owner))


@contextmanager
def announced(sides: Sides, repair: Repair) -> Iterator[Lease]:
    """For a repair that a person asks for and that runs here, with or without workers."""
    with Lease(sides.graph, repair) as lease:
        lease.stamp(sides, sides.graph.write(lease.queue_and_take))
        yield lease
