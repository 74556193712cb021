"""A step that reads memory is linked to what it read, without a call by hand."""

import json
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pipeline.record.outcomes import Cause, Outcome

MOST = 1_000  # that one step is linked to
_IDS = uuid.UUID("0c3d1f0a-6c0e-4b53-9a55-7f1f4f2b8e11")

Listener = Callable[[str, list[str]], None]
_LISTENER: ContextVar[Listener | None] = ContextVar("reads", default=None)


@dataclass
class Reads:
    """When each memory was first read, by its kind and id. Its text stays where it is."""

    times: dict[str, datetime] = field(default_factory=dict)

    def add(self, memories: Iterable[str]) -> None:
        for name in memories:
            if len(self.times) < MOST:
                self.times.setdefault(name, datetime.now(UTC))

    def of(self, reader: Outcome) -> Iterator[tuple[Outcome, Cause]]:
        """Each read is an outcome in the reader's flow, so that it is erased with that."""
        for name, time in [*self.times.items()]:
            id_ = str(uuid.uuid5(_IDS, json.dumps([reader.tenant_id, reader.outcome_id, name])))
            read = Outcome(
                id_,
                reader.tenant_id,
                reader.correlation_id,
                source_type="memory",
                source_id=name,
                status="success",
                workflow_id=reader.workflow_id,
                created_at=time,
                ended_at=time,
            )
            yield read, Cause(id_, "contributed-to", {"evidence": "observed", "via": "memory"})


@contextmanager
def heard_by(listener: Listener) -> Iterator[None]:
    """For reads that no step is around."""
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def listener() -> Listener | None:
    return _LISTENER.get()
