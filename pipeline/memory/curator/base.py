"""What the curator's calls share: a transaction, an embedder, and the wait until readable."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Concatenate, ParamSpec, TypeVar
from uuid import UUID

from pydantic import BaseModel, Field

from pipeline.memory.arguments import checked
from pipeline.memory.curator.rows import Rows, transaction
from pipeline.memory.services import Services
from pipeline.projections.memory import search


class Written(BaseModel):
    readable: bool | None = Field(
        None, description="Whether the graph had it before the wait ran out. Null without a wait."
    )


class Stored(Written):
    id: UUID
    merged: bool = Field(description="It was there before this call.")


class Calls:
    def __init__(self, services: Services, tenant: str, wait: float | None) -> None:
        self._services = services
        self.tenant = tenant
        self.wait = wait

    @contextmanager
    def _rows(self) -> Iterator[Rows]:
        with (
            self._services.writing(self.tenant) as connection,
            transaction(connection, self.tenant) as rows,
        ):
            yield rows

    def _vector(self, *texts: str | None) -> str | None:
        """Called before the transaction, which holds the tenant's lock."""
        vector = self._services.embed(" ".join(filter(None, texts)))
        return None if vector is None else search.packed(vector)


P = ParamSpec("P")
C = TypeVar("C", bound=Calls)
W = TypeVar("W", bound=Written)

WRITES: list[str] = []


def write(method: Callable[Concatenate[C, P], W]) -> Callable[Concatenate[C, P], W]:
    """Checks the arguments, waits afterwards if asked to, and gives the call a route."""
    WRITES.append(method.__name__)
    run = checked(method)

    @functools.wraps(method)
    def call(self: C, /, *positional: P.args, **named: P.kwargs) -> W:
        written = run(self, *positional, **named)
        if self.wait is not None:
            written.readable = self._services.catch_up(self.wait)
        return written

    return call
