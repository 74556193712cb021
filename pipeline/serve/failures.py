"""Turns failures into replies."""

from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from pipeline.errors import BadInput, Forbidden, NotFound, PipelineError
from pipeline.graph.connection import TooMuch
from pipeline.telemetry.logs import log
from pipeline.text import problems

_CALLERS_FAULTS = {Forbidden: 403, NotFound: 404, BadInput: 422}


def told(error: PipelineError) -> tuple[int, str]:
    """The status, and what the caller may know."""
    for kind, status in _CALLERS_FAULTS.items():
        if isinstance(error, kind):
            return status, str(error)
    # The cause names our own addresses and settings, so it goes to the log alone.
    log.warning("a request failed", why=str(error))
    if isinstance(error, TooMuch):
        return 504, "The query ran out of time or memory. Ask for less."
    return 503, "A database is not available. Try again; the server's log has the cause."


def _is_no_object(problem: dict[str, Any]) -> bool:
    """A rule about several fields has no place either, but it has a message of ours."""
    kind = problem["type"]
    return bool(kind == "json_invalid" or (not problem["loc"] and kind != "value_error"))


async def _invalid(_: Request, error: RequestValidationError) -> JSONResponse:
    found = [problem | {"loc": problem["loc"][1:]} for problem in error.errors()]
    if any(_is_no_object(problem) for problem in found):
        return _refusal(422, "The body must be a JSON object, sent as application/json.")
    return _refusal(422, problems(found))


async def _failed(_: Request, error: PipelineError) -> JSONResponse:
    return _refusal(*told(error))


def _refusal(status: int, detail: str) -> JSONResponse:
    return JSONResponse({"detail": detail}, status, {"Retry-After": "2"} if status == 503 else None)


HANDLERS: dict[Any, Any] = {RequestValidationError: _invalid, PipelineError: _failed}
