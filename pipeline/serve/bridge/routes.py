"""The bridge's eight routes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any
from uuid import UUID

from fastapi import APIRouter, Depends, HTTPException, Request
from pydantic import BaseModel, Field

from pipeline.errors import BadInput, NotFound
from pipeline.memory import Memory, Reader, raw
from pipeline.memory.arguments import JsonObject, LongName, Name, Unset, Words
from pipeline.memory.reader import KNOWLEDGE, Few, Limit, Tokens
from pipeline.memory.reader.answers import Item, Noun
from pipeline.serve.bridge import hits, storing
from pipeline.serve.bridge.listener import Listener
from pipeline.serve.bridge.storing import Envelope, Label
from pipeline.serve.guard import CALLER
from pipeline.settings.roles import AGENTS, Role

_LOOPBACK = re.compile(r"(?i)(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

Reply = dict[str, Any]


class _Call:
    def __init__(self, request: Request) -> None:
        self.listener: Listener = request.app.state.listener
        self.memory: Memory = request.state.memory

    def reader(self) -> tuple[Reader, Reply]:
        reader, caught_up = self.listener.reader(self.memory)
        return reader, {} if caught_up else {"caught_up": False}


def _admitted(request: Request) -> Iterator[_Call]:
    """A web page can reach loopback too, directly or through a name that it points there."""
    host = request.headers.get("host", "")
    if not _LOOPBACK.fullmatch(host):
        raise HTTPException(403, "Host: must be localhost or 127.0.0.1.")
    if request.headers.get("origin", f"http://{host}") != f"http://{host}":
        raise HTTPException(403, "Origin: the bridge takes no request from a web page.")
    call = _Call(request)
    setattr(request.state, CALLER, (call.listener.tenant, None))
    with request.state.access.admit_without_token(call.listener.tenant):
        yield call


Call = Annotated[_Call, Depends(_admitted)]
router = APIRouter(prefix="/memory")


class Recall(BaseModel):
    query: Words
    limit: Few = 10
    include_reasoning: bool = False


class Query(BaseModel):
    entity_type: Annotated[Label | None, Unset] = None
    name: Annotated[Name | None, Unset] = None
    cypher: Annotated[Words | None, Unset] = None
    params: JsonObject | None = None
    limit: Limit = 25


class Context(BaseModel):
    message: Words
    max_tokens: Tokens = 2_000
    session_id: Annotated[Name | None, Unset] = None


class Get(BaseModel):
    path: Annotated[LongName | None, Unset] = None
    id: Annotated[LongName | None, Unset] = None
    name: Annotated[Name | None, Unset] = None
    query: Annotated[Words | None, Unset] = None
    entity_type: Annotated[Label | None, Unset] = None
    from_line: int = Field(1, ge=1, le=1_000_000)
    lines: int = Field(20, ge=1, le=1_000)


@router.post("/store")
def store(call: Call, envelope: Envelope) -> Reply:
    with call.listener.storing(call.memory) as curator:
        stored = storing.store(curator, envelope, storing.STORED)
    return {"status": "stored", "node_id": stored.id, "merged": stored.merged}


@router.post("/trace")
def trace(call: Call, envelope: Envelope) -> Reply:
    with call.listener.storing(call.memory) as curator:
        stored = storing.store(curator, envelope, storing.TRACED)
    return {"status": "recorded", "trace_id": stored.id}


@router.post("/recall")
def recall(call: Call, asked: Recall) -> Reply:
    reader, lag = call.reader()
    kinds: tuple[Noun, ...] = (*KNOWLEDGE, "trace") if asked.include_reasoning else KNOWLEDGE
    found = reader.recall(query=asked.query, kinds=kinds, limit=asked.limit)
    results = [hits.hit(one.item, one.neighbours) for one in found.hits]
    return {"results": results, "count": len(results), "query": asked.query} | lag


@router.post("/query")
def query(call: Call, asked: Query) -> Reply:
    reader, lag = call.reader()
    if asked.cypher:
        services = call.memory.services
        try:
            results = raw.query(
                services.settings, services.graph, asked.cypher, asked.params or {}, asked.limit
            )
        except BadInput as error:
            raise HTTPException(400, str(error)) from None
    else:
        of_type = asked.entity_type
        found = reader.entities(entity_type=of_type, containing=asked.name, limit=asked.limit)
        results = [hits.hit(one, found.neighbours[one.id], brief=True) for one in found.entities]
    return {"results": results, "count": len(results)} | lag


@router.post("/context")
def context(call: Call, asked: Context) -> Reply:
    reader, lag = call.reader()
    fields = {"context", "entities_used", "reasoning_traces", "token_estimate"}
    return reader.context(**dict(asked)).model_dump(include=fields) | lag


@router.post("/get")
def get(call: Call, asked: Get) -> Reply:
    reader, lag = call.reader()
    item = _find(reader, asked)
    whole = reader.entity(id=item.id) if item.kind == "entity" else None
    neighbours, facts = (whole.neighbours, whole.facts) if whole else ([], [])
    page = hits.page(item, neighbours, facts)
    lines = page[asked.from_line - 1 :][: asked.lines]
    return {
        "path": hits.path(item),
        "text": "\n".join(lines),
        "from_line": asked.from_line,
        "lines": len(lines),
        "total_lines": len(page),
        "entity": hits.hit(item, neighbours),
    } | lag


@router.get("/health")
def health(call: Call) -> Reply:
    graph = call.memory.services.graph
    with call.memory.services.postgres():
        graph.read("RETURN 1")
    return {"status": "healthy", "neo4j": "connected", "uri": graph.uri} | _signed()


@router.get("/stats")
def stats(call: Call) -> Reply:
    return _signed() | call.memory.counts(call.listener.tenant)


def _signed() -> Reply:
    return {"agent_id": AGENTS[Role.curator], "timestamp": datetime.now(UTC)}


def _find(reader: Reader, asked: Get) -> Item:
    if not (asked.path or asked.id or asked.name or asked.query):
        raise BadInput("path, id, name, query: give one of them.")
    if found := _UUID.search(asked.id or asked.path or ""):
        return reader.item(id=UUID(found[0])).item
    if asked.name:
        with suppress(NotFound):
            return reader.entity(name=asked.name, entity_type=asked.entity_type, limit=1).entity
    if asked.query:
        for one in reader.recall(query=asked.query, kinds=["entity"], limit=100).hits:
            if one.item.kind == "entity" and asked.entity_type in (None, one.item.type):
                return one.item
    raise NotFound("The tenant has no such entity.")
