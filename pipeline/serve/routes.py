"""The audit routes. All of them only read, and none takes a tenant or a query from the caller."""

import inspect
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field, SerializeAsAny, create_model

from pipeline.audit import Auditor, AuditRequest, Options
from pipeline.audit.auditor import AnyAnswer
from pipeline.audit.contract import DEPTH, Depth, Honest, Wait
from pipeline.audit.exports import Format, exports_of, picture_of
from pipeline.audit.questions import QUESTIONS, OfFlow, Question
from pipeline.postgres.tokens import Token
from pipeline.settings.roles import Role

MAX_DEPTH = 1_000
MAX_EDGES = 20_000
MAX_WAIT = 30
_DRAWING = "`drawing` is JSON with the `answer` and its picture as `svg`."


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
    wait: Annotated[Wait, Field(le=MAX_WAIT)] = None


class AuditOptions(Waiting, Options):
    depth: Annotated[Depth, Field(le=MAX_DEPTH)] = DEPTH
    max_edges: int = Field(MAX_EDGES, ge=1, le=MAX_EDGES, description="Also bounds the outcomes.")
    format: Format | Literal["drawing"] = Field("json", description=_DRAWING)


def served(question: type[Question], **more: Any) -> type[Question]:
    """With a server's limits."""
    for name in question.model_fields.keys() & {"wait", "depth"}:
        field = AuditOptions.model_fields[name]
        more[name] = field.annotation, field
    return create_model(question.__name__, __base__=question, __doc__=question.__doc__, **more)


class Drawing(BaseModel):
    answer: SerializeAsAny[Honest]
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
    return _reply(auditor.answer(request, options), request.query_type, options.format)


def add_question(router: APIRouter, question: type[Question]) -> None:
    def route(parameters: Any, auditor: Asked) -> Response:
        given = dict(parameters)
        format_ = given.pop("format")
        return _reply(question(**given).ask(auditor), question.name, format_)

    formats: list[str] = [*exports_of(question.answer)]
    formats += ["drawing"] * bool(picture_of(question.answer))
    format_ = Literal[tuple(formats)], Field("json", description=_DRAWING)
    route.__annotations__["parameters"] = Annotated[served(question, format=format_), Query()]
    router.add_api_route(
        f"/{question.name}",
        route,
        name=question.name,
        description=inspect.getdoc(question),
        response_model=question.answer,
    )


for _question in QUESTIONS:
    if not issubclass(_question, OfFlow):
        add_question(router, _question)


@router.get("/token")
def token(caller: Caller) -> Token:
    """The tenant and role of the token that was sent."""
    return caller


def _reply(answer: Honest, name: str, format_: Format | Literal["drawing"]) -> Response:
    if format_ == "drawing":
        draw = picture_of(type(answer))
        assert draw
        drawing = Drawing(answer=answer, svg=draw(answer, captioned=False))
        return Response(drawing.model_dump_json(), media_type="application/json")
    export = exports_of(type(answer))[format_]
    saved = {"Content-Disposition": f'attachment; filename="{name}.{export.suffix}"'}
    headers = None if format_ == "json" else saved
    return Response(export.write(answer), media_type=export.media_type, headers=headers)
