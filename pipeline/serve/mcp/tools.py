"""Which role has which tools. Each is a method, whose signature is its schema."""

import inspect
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import anyio
from fastmcp.server.dependencies import get_access_token
from fastmcp.tools import Tool, ToolResult
from mcp.types import ToolAnnotations
from pydantic import Field

from pipeline.audit import Auditor
from pipeline.errors import PipelineError
from pipeline.memory import Curator, Journal, Memory, Reader
from pipeline.memory.arguments import arguments_of
from pipeline.memory.curator import WRITES
from pipeline.memory.journal import CALLS
from pipeline.memory.journal.base import Effect
from pipeline.memory.journal.describing import RAW
from pipeline.memory.reader import READS
from pipeline.memory.traits import traits_of
from pipeline.serve import failures
from pipeline.serve.access import AT_ONCE
from pipeline.serve.mcp import auditing, replies
from pipeline.serve.mcp.auditing import Auditing
from pipeline.settings.roles import Role


class Offer(NamedTuple):
    name: str
    role: Role
    effect: Effect
    method: Callable[..., Any]
    bind: Callable[[str], object]  # from a tenant to the method's `self`


class _Tool(Tool):
    answer: Callable[[dict[str, Any]], Awaitable[ToolResult]] = Field(exclude=True)

    async def run(self, arguments: dict[str, Any]) -> ToolResult:
        return await self.answer(arguments)


class Toolbox:
    """`tenant` is the caller's where no token says so."""

    def __init__(self, memory: Memory, tenant: str | None) -> None:
        self._memory, self._tenant = memory, tenant
        self._settings = memory.services.settings
        # A tenant's further calls wait their turn, and leave threads for the others.
        self._turns = defaultdict[str, anyio.CapacityLimiter](
            partial(anyio.CapacityLimiter, AT_ONCE)
        )

    def tools(self, roles: list[Role]) -> list[Tool]:
        return [self._tool(offer) for offer in self._offers() if offer.role in roles]

    def _offers(self) -> Iterator[Offer]:
        memory, wait = self._memory, self._settings.mcp_wait
        for name in auditing.TOOLS:
            yield Offer(name, Role.auditor, "reads", getattr(Auditing, name), self._auditing)
        for name, effect in CALLS.items():
            if name != RAW or RAW in self._settings.mcp_tool_policy:
                journal = partial(memory.journal, wait=wait)
                yield Offer(name, Role.curator, effect, getattr(Journal, name), journal)
        for name in WRITES:
            method, curator = getattr(Curator, name), partial(memory.curator, wait=wait)
            effect = "removes" if traits_of(method).destroys else "adds"
            yield Offer(f"memory_{name}", Role.curator, effect, method, curator)
        for name in READS:
            method = getattr(Reader, name)
            yield Offer(f"memory_{name}", traits_of(method).role, "reads", method, memory.reader)

    def _auditing(self, tenant: str) -> Auditing:
        return Auditing(Auditor(self._settings, self._memory.services.graph, tenant))

    def _tool(self, offer: Offer) -> Tool:
        namespace, method = (self._settings.neo4j_namespace or "").removesuffix("-"), offer.method
        traits = traits_of(method)
        return _Tool(
            name=f"{namespace}-{offer.name}" if namespace else offer.name,
            description=" ".join((inspect.getdoc(method) or "").split()),
            parameters=arguments_of(method).model_json_schema(),
            annotations=ToolAnnotations(
                read_only_hint=offer.effect in ("reads", "computes") and not traits.holds_state,
                destructive_hint=offer.effect == "removes",
                idempotent_hint=not traits.repeat_adds,
                open_world_hint=False,
            ),
            # Not asked over stdio, where the server has only one role's tools.
            auth=lambda asking: asking.token is not None and offer.role in asking.token.scopes,
            answer=partial(self._answer, offer),
        )

    async def _answer(self, offer: Offer, arguments: dict[str, Any]) -> ToolResult:
        token = get_access_token()
        tenant = token.claims["tenant"] if token else self._tenant
        assert tenant

        def answer() -> ToolResult:
            try:
                found = offer.method(offer.bind(tenant), **arguments)
                return replies.result_of(found, of_graph=offer.effect == "reads")
            except PipelineError as error:
                return replies.refusal(failures.told(error)[1])

        return await anyio.to_thread.run_sync(answer, limiter=self._turns[tenant])
