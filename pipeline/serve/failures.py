"""Turns failures into replies."""

from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from pipeline.errors import BadInput, Forbidden, NotFound, PipelineError
from pipeline.graph.connection import TooMuch
from pipeline.logs import log
from pipeline.text import clip, plain

_CALLERS_FAULTS = {Forbidden: 403, NotFound: 404, BadInput: 422}


async def _invalid(_: Request, error: RequestValidationError) -> JSONResponse:
    problems = []
    for problem in error.errors()[:5]:
        where = ".".join(str(part) for part in problem["loc"][1:])
        if problem["type"] == "json_invalid" or not where:
            problems.append("The body must be a JSON object, sent as application/json.")
        else:
            why = problem["msg"].removeprefix("Value error, ")
            problems.append(f"{plain(clip(where, 60))}: {why}.")
    return JSONResponse({"detail": " ".join(problems)}, 422)


async def _failed(_: Request, error: PipelineError) -> JSONResponse:
    for kind, status in _CALLERS_FAULTS.items():
        if isinstance(error, kind):
            return JSONResponse({"detail": str(error)}, status)
    # The cause names our own addresses and settings, so it goes to the log alone.
    log.warning("a request failed", why=str(error))
    if isinstance(error, TooMuch):
        return JSONResponse({"detail": "The query ran out of time or memory. Ask for less."}, 504)
    detail = "A database is not available. Try again; the server's log has the cause."
    return JSONResponse({"detail": detail}, 503, {"Retry-After": "2"})


HANDLERS: dict[Any, Any] = {RequestValidationError: _invalid, PipelineError: _failed}
