"""The audit routes. All of them only read, and none takes a tenant or a query from the caller."""

from collections.abc import Iterator
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field

from pipeline.audit import Auditor, AuditRequest, Options
from pipeline.audit.across.dependencies import Dependencies, Entry, EntryType
from pipeline.audit.across.escalation import Escalation
from pipeline.audit.across.flows import CURSOR, LISTED, MOST_LISTED, Flows
from pipeline.audit.auditor import AnyAnswer
from pipeline.audit.contract import DEPTH, Id
from pipeline.audit.exports import EXPORTS, Format
from pipeline.audit.exports.pictures import escalation_map, to_svg
from pipeline.postgres.tokens import Token
from pipeline.settings.roles import Role

MAX_DEPTH = 1_000
MAX_EDGES = 20_000
MAX_WAIT = 30


class Refusal(BaseModel):
    detail: str


_REFUSALS = {
    401: "No active token",
    403: "The token has another role",
    404: "The tenant has no such thing",
    413: "The body is too large",
    422: "A bad request",
    429: "Too many requests",
    503: "A database is not available",
    504: "The query ran out of time or memory",
}
router = APIRouter(
    prefix="/v1",
    responses={code: {"model": Refusal, "description": why} for code, why in _REFUSALS.items()},
)
_bearer = HTTPBearer(auto_error=False, description="From `lineage token create`.")


class Waiting(BaseModel):
    model_config = ConfigDict(extra="forbid")

    wait: float | None = Field(
        None, ge=0, le=MAX_WAIT, description=Options.model_fields["wait"].description
    )


class AuditOptions(Waiting, Options):
    depth: int = Field(DEPTH, ge=0, le=MAX_DEPTH, description="How many links to follow.")
    max_edges: int = Field(MAX_EDGES, ge=1, le=MAX_EDGES, description="Also bounds the outcomes.")
    format: Format | Literal["drawing"] = Field(
        "json", description="`drawing` is JSON with the `answer` and its picture as `svg`."
    )


class FlowsOptions(Waiting):
    search: Annotated[str, Field(max_length=200)] | None = None
    cursor: str | None = Field(None, pattern=CURSOR, description="An earlier `next_cursor`.")
    limit: int = Field(LISTED, ge=1, le=MOST_LISTED)
    failed: bool = Field(False, description="Only flows with a failure that stands.")
    recovered: bool = Field(False, description="Only flows that overcame their failures.")


class EscalationOptions(Waiting):
    format: Literal["json", "svg", "drawing"] = "json"


class DependenciesOptions(Waiting):
    type: EntryType
    id: Id


class Drawing(BaseModel):
    answer: AnyAnswer | Escalation
    svg: str


def _token(request: Request, _: Annotated[object, Depends(_bearer)]) -> Token:
    token: Token = request.state.access.bearer(request)
    return token


Caller = Annotated[Token, Depends(_token)]


def _auditor(request: Request, token: Caller) -> Iterator[Auditor]:
    with request.state.access.admit(token, Role.auditor):
        yield Auditor(request.state.settings, request.state.graph, token.tenant_id)


Asked = Annotated[Auditor, Depends(_auditor)]


@router.post("/audit", response_model=AnyAnswer)
def audit(
    request: AuditRequest, options: Annotated[AuditOptions, Query()], auditor: Asked
) -> Response:
    """One of the four audit queries, for the token's tenant."""
    answer = auditor.answer(request, options)
    if options.format == "drawing":
        return _json(Drawing(answer=answer, svg=to_svg(answer, captioned=False)))
    export = EXPORTS[options.format]
    saved = {"Content-Disposition": f'attachment; filename="{request.query_type}.{export.suffix}"'}
    headers = None if options.format == "json" else saved
    return Response(export.write(answer), media_type=export.media_type, headers=headers)


@router.get("/flows")
def flows(options: Annotated[FlowsOptions, Query()], auditor: Asked) -> Flows:
    """The tenant's flows, latest first."""
    return auditor.flows(**dict(options))


@router.get("/escalation", response_model=Escalation)
def escalation(options: Annotated[EscalationOptions, Query()], auditor: Asked) -> Response:
    """Whether each agent's escalation path is broken, sound or walked."""
    found = auditor.escalation(wait=options.wait)
    if options.format == "svg":
        return Response(escalation_map(found), media_type=EXPORTS["svg"].media_type)
    if options.format == "drawing":
        return _json(Drawing(answer=found, svg=escalation_map(found, captioned=False)))
    return _json(found)


@router.get("/dependencies")
def dependencies(options: Annotated[DependenciesOptions, Query()], auditor: Asked) -> Dependencies:
    """What depends on an agent, workflow, tool or policy, and what replaced it."""
    return auditor.dependencies(Entry(type=options.type, id=options.id), wait=options.wait)


@router.get("/token")
def token(caller: Caller) -> Token:
    """The tenant and role of the token that was sent."""
    return caller


def _json(model: BaseModel) -> Response:
    return Response(model.model_dump_json(), media_type="application/json")
