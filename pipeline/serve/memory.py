"""The memory routes: one for each call of the curator and the reader, made from its signature."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, get_type_hints

from fastapi import APIRouter, Depends, Query, Request

from pipeline.memory import Curator, Memory, Reader
from pipeline.memory.arguments import arguments_of
from pipeline.memory.curator import WRITES
from pipeline.memory.reader import READS
from pipeline.memory.traits import traits_of
from pipeline.serve import routes
from pipeline.serve.routes import Caller, Waiting

router = APIRouter(prefix="/v1/memory", tags=["memory"], responses=routes.router.responses)


def _add(method: Callable[..., Any], bind: Callable[..., object]) -> None:
    role = traits_of(method).role

    def admitted(request: Request, token: Caller) -> Iterator[str]:
        with request.state.access.admit(token, role):
            yield token.tenant_id

    def route(
        request: Request,
        body: Any,
        options: Annotated[Waiting, Query()],
        tenant: Annotated[str, Depends(admitted)],
    ) -> Any:
        return method(bind(request.state.memory, tenant, wait=options.wait), **dict(body))

    route.__annotations__["body"] = arguments_of(method)
    router.add_api_route(
        f"/{method.__name__}",
        route,
        methods=["POST"],
        name=method.__name__,
        description=f"{method.__doc__} For the {role}.",
        response_model=get_type_hints(method)["return"],
    )


for _name in WRITES:
    _add(getattr(Curator, _name), Memory.curator)
for _name in READS:
    _add(getattr(Reader, _name), Memory.reader)
