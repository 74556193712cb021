"""Which role has which tools. Each is made from a question, or from a method of memory."""

import inspect
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import anyio
from fastmcp.server.dependencies import get_access_token
from fastmcp.tools import Tool, ToolResult
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field

from pipeline.audit import Auditor
from pipeline.audit.questions import QUESTIONS, Question
from pipeline.errors import PipelineError
from pipeline.memory import Curator, Journal, Memory, Reader
from pipeline.memory.arguments import arguments_of
from pipeline.memory.curator import WRITES
from pipeline.memory.journal import CALLS
from pipeline.memory.journal.base import Effect
from pipeline.memory.journal.describing import RAW
from pipeline.memory.reader import READS
from pipeline.memory.traits import Traits, traits_of
from pipeline.serve import failures
from pipeline.serve.access import AT_ONCE
from pipeline.serve.mcp import auditing, replies
from pipeline.serve.routes import served
from pipeline.settings.roles import Role
from pipeline.telemetry.access import log_request


class Offer(NamedTuple):
    name: str
    effect: Effect
    description: str | None
    arguments: type[BaseModel]
    traits: Traits
    call: Callable[[str, dict[str, Any]], BaseModel]  # with the tenant


def _of_method(
    name: str, effect: Effect, method: Callable[..., Any], bind: Callable[[str], object]
) -> Offer:
    """`bind` leads from a tenant to the method's `self`."""

    def call(tenant: str, arguments: dict[str, Any]) -> Any:
        return method(bind(tenant), **arguments)

    described = inspect.getdoc(method), arguments_of(method), traits_of(method)
    return Offer(name, effect, *described, call)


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
        return [self._tool(offer) for offer in self._offers() if offer.traits.role in roles]

    def _offers(self) -> Iterator[Offer]:
        memory, wait = self._memory, self._settings.mcp_wait
        for question in map(served, QUESTIONS):
            described = inspect.getdoc(question), question, Traits(Role.auditor)
            yield Offer(question.name, "reads", *described, partial(self._ask, question))
        for name, effect in CALLS.items():
            if name != RAW or RAW in self._settings.mcp_tool_policy:
                journal = partial(memory.journal, wait=wait)
                yield _of_method(name, effect, getattr(Journal, name), journal)
        for name in WRITES:
            method, curator = getattr(Curator, name), partial(memory.curator, wait=wait)
            effect = "removes" if traits_of(method).destroys else "adds"
            yield _of_method(f"memory_{name}", effect, method, curator)
        for name in READS:
            method = getattr(Reader, name)
            yield _of_method(f"memory_{name}", "reads", method, memory.reader)

    def _ask(self, question: type[Question], tenant: str, arguments: dict[str, Any]) -> BaseModel:
        auditor = Auditor(self._settings, self._memory.services.graph, tenant)
        return auditing.ask(question, auditor, arguments)

    def _tool(self, offer: Offer) -> Tool:
        namespace, traits = (self._settings.neo4j_namespace or "").removesuffix("-"), offer.traits
        return _Tool(
            name=f"{namespace}-{offer.name}" if namespace else offer.name,
            description=" ".join((offer.description or "").split()),
            parameters=offer.arguments.model_json_schema(),
            annotations=ToolAnnotations(
                read_only_hint=offer.effect in ("reads", "computes") and not traits.holds_state,
                destructive_hint=offer.effect == "removes",
                idempotent_hint=not traits.repeat_adds,
                open_world_hint=False,
            ),
            # Not asked over stdio, where the server has only one role's tools.
            auth=lambda asking: (
                asking.token is not None and offer.traits.role in asking.token.scopes
            ),
            answer=partial(self._answer, offer),
        )

    async def _answer(self, offer: Offer, arguments: dict[str, Any]) -> ToolResult:
        token = get_access_token()
        tenant = token.claims["tenant"] if token else self._tenant
        assert tenant

        def answer() -> ToolResult:
            result = "refused"
            try:
                found, result = offer.call(tenant, arguments), "answered"
                return replies.result_of(found, of_graph=offer.effect == "reads")
            except PipelineError as error:
                return replies.refusal(failures.told(error)[1])
            finally:
                id_ = token.client_id if token else None
                log_request(f"MCP {offer.name}", tenant, id_, arguments, result=result)

        return await anyio.to_thread.run_sync(answer, limiter=self._turns[tenant])
