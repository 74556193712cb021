"""Agent memory: a curator writes rows to Postgres, and readers ask the graph."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Concatenate, ParamSpec, Self, TypeVar

from psycopg import sql
from pydantic import TypeAdapter, ValidationError

from pipeline.errors import BadInput
from pipeline.graph.connection import Graph
from pipeline.memory.arguments import Name
from pipeline.memory.curator import Curator, Stored
from pipeline.memory.embedder import Embedder, OnnxEmbedder
from pipeline.memory.journal import Journal, Projections
from pipeline.memory.reader import Reader
from pipeline.memory.services import Services
from pipeline.postgres.connection import pooled
from pipeline.settings import Settings
from pipeline.text import problems

__all__ = ["AsyncCurator", "Curator", "Embedder", "Journal", "Memory", "Reader", "Stored"]

P = ParamSpec("P")
T = TypeVar("T")

_TENANT: TypeAdapter[str] = TypeAdapter(Name)
_COUNTED = ("conversations", "messages", "entities", "preferences", "facts", "traces")


class Memory:
    """Safe to share between threads. `wait` is in seconds, and None does not wait."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self._projections = Projections()

    @classmethod
    @contextmanager
    def open(cls, settings: Settings, embedder: Embedder | None = None) -> Iterator[Self]:
        """`embedder` takes the place of the one in the settings."""
        embedder = embedder or configured_embedder(settings)
        with Graph(settings) as graph, pooled(settings) as lend:
            yield cls(Services(settings, graph, lend, embedder))

    def curator(self, tenant: str, *, wait: float | None = None) -> Curator:
        """With `wait`, each call returns when what it stored is readable."""
        return Curator(self.services, tenant_name(tenant), wait)

    def async_curator(self, tenant: str, *, wait: float | None = None) -> "AsyncCurator":
        return AsyncCurator(self.curator(tenant, wait=wait))

    def reader(self, tenant: str, *, wait: float | None = None) -> Reader:
        """With `wait`, each call first lets the graph catch up with Postgres."""
        return Reader(self.services, tenant_name(tenant), wait)

    def journal(self, tenant: str, *, wait: float | None = None) -> Journal:
        """With `wait`, each write returns when what it stored is readable."""
        return Journal(self.services, tenant_name(tenant), wait, self._projections)

    def counts(self, tenant: str) -> dict[str, int]:
        """How many rows of each main kind a tenant has."""
        query = sql.SQL("SELECT count(*) FROM lineage.{} WHERE tenant_id = %s")
        with self.services.postgres() as connection:
            return {
                kind: connection.execute(
                    query.format(sql.Identifier(f"memory_{kind}")), (tenant_name(tenant),)
                ).fetchall()[0][0]
                for kind in _COUNTED
            }


def configured_embedder(settings: Settings) -> Embedder | None:
    return OnnxEmbedder(settings.embedder) if settings.embedder else None


def tenant_name(tenant: str) -> str:
    try:
        if _TENANT.validate_python(tenant) == tenant:
            return tenant
    except ValidationError as error:
        raise BadInput(problems(error.errors(), "tenant")) from None
    raise BadInput("tenant: must be text in NFC, with no spaces around it.")


def _in_thread(
    method: Callable[Concatenate[Curator, P], T],
) -> Callable[Concatenate["AsyncCurator", P], Awaitable[T]]:
    async def call(self: "AsyncCurator", /, *positional: P.args, **named: P.kwargs) -> T:
        return await asyncio.to_thread(method, self.curator, *positional, **named)

    return call


class AsyncCurator:
    """The curator's calls, to be awaited."""

    def __init__(self, curator: Curator) -> None:
        self.curator = curator

    upsert_user = _in_thread(Curator.upsert_user)
    upsert_conversation = _in_thread(Curator.upsert_conversation)
    add_message = _in_thread(Curator.add_message)
    mention = _in_thread(Curator.mention)
    upsert_entity = _in_thread(Curator.upsert_entity)
    relate = _in_thread(Curator.relate)
    touch = _in_thread(Curator.touch)
    accept_duplicate = _in_thread(Curator.accept_duplicate)
    add_fact = _in_thread(Curator.add_fact)
    add_preference = _in_thread(Curator.add_preference)
    add_trace = _in_thread(Curator.add_trace)
    add_step = _in_thread(Curator.add_step)
    record_tool_call = _in_thread(Curator.record_tool_call)
    finish_tool_call = _in_thread(Curator.finish_tool_call)
    complete_trace = _in_thread(Curator.complete_trace)
    record_run = _in_thread(Curator.record_run)
    record_read = _in_thread(Curator.record_read)
    forget_subject = _in_thread(Curator.forget_subject)
    forget_entity = _in_thread(Curator.forget_entity)
