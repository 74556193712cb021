"""What the journal's calls share: their reply, and the ways to write and to read."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Concatenate, Literal, LiteralString, ParamSpec, TypeVar

from neo4j import Record
from pydantic import BaseModel

from pipeline.changes import keys
from pipeline.memory.arguments import checked
from pipeline.memory.curator.base import Calls
from pipeline.projections.memory import journal

Effect = Literal["reads", "adds", "removes", "computes"]
Run = Callable[..., list[Record]]


class Reply(BaseModel):
    result: Any
    truncated: bool = False
    complete_through: datetime | None = None  # of a read
    readable: bool | None = None  # of a write: whether the graph had it before the wait ran out


class JournalCalls(Calls):
    @contextmanager
    def _graph(self, timeout: float | None = None) -> Iterator[Run]:
        """Queries get `$nodes` and `$edges`, with which all of the tenant's keys begin."""
        nouns = {"nodes": journal.NODE_NOUN, "edges": journal.EDGE_NOUN}
        prefixes = {name: keys.join(noun, self.tenant, "") for name, noun in nouns.items()}
        self._services.require_set_up()
        with self._services.graph.reading(timeout or self._services.settings.query_timeout) as tx:
            yield lambda text, /, **parameters: list(tx.run(text, parameters | prefixes))


def keys_of(label: LiteralString) -> LiteralString:
    """Binds `n` to each of the tenant's nodes under a label, from the index alone."""
    return f"""MATCH (n:{label}) USING INDEX SEEK n:{label}(journal_key)
        WHERE n.journal_key STARTS WITH $nodes"""


def nodes_of(label: LiteralString) -> LiteralString:
    """Likewise, without placeholders."""
    return f"{keys_of(label)} WITH n WHERE n.t_created IS NOT NULL"


def own(edge: LiteralString) -> LiteralString:
    """With STARTS WITH, Neo4j would walk all the tenant's edges in the index for each node."""
    return f"left(toStringOrNull({edge}.journal_key), size($edges)) = $edges"


def edges_of(type_: LiteralString) -> LiteralString:
    """Binds `a`, `r` and `b` to each of the tenant's edges of a type."""
    return f"""MATCH (a)-[r:{type_}]->(b) USING INDEX SEEK r:{type_}(journal_key)
        WHERE r.journal_key STARTS WITH $edges"""


P = ParamSpec("P")
C = TypeVar("C", bound=JournalCalls)

CALLS: dict[str, Effect] = {}


def call(
    effect: Effect,
) -> Callable[[Callable[Concatenate[C, P], Reply]], Callable[Concatenate[C, P], Reply]]:
    """Checks the arguments, dates a read, and waits after a write."""

    def register(method: Callable[Concatenate[C, P], Reply]) -> Callable[Concatenate[C, P], Reply]:
        CALLS[method.__name__] = effect

        @functools.wraps(method)
        def run(self: C, /, *positional: P.args, **named: P.kwargs) -> Reply:
            through = self._services.complete_through() if effect == "reads" else None
            reply = method(self, *positional, **named)
            reply.complete_through = reply.complete_through or through
            if effect in ("adds", "removes") and self.wait is not None:
                reply.readable = self._services.catch_up(self.wait)
            return reply

        return checked(run)

    return register
