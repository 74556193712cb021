"""Structured logs on standard error: readable on a terminal, JSON lines anywhere else."""

import logging
import sys
import traceback
from typing import Any

import structlog
from structlog.typing import Processor

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


def configure_logs(level: str = "info") -> None:
    renderer: list[Processor] = (
        [structlog.dev.ConsoleRenderer(repr_native_str=True)]
        if sys.stderr.isatty()
        else [structlog.processors.JSONRenderer()]
    )
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            *renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda: structlog.WriteLogger(sys.stderr),
    )
    # Every failure that matters reaches us as an exception, which we report once.
    for library in ("neo4j", "psycopg"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    logging.lastResort = _Forward(logging.WARNING)


def crash(error: BaseException) -> dict[str, Any]:
    """Fields for a log line. They leave out the message, which may quote a row or a secret."""
    frames = traceback.extract_tb(error.__traceback__)
    return {
        "exception": f"{type(error).__module__}.{type(error).__qualname__}",
        "traceback": [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames],
    }


class _Forward(logging.Handler):
    """Gives what libraries log the form of our own lines."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        fields = {"logger": record.name} | (crash(error) if error else {})
        say = log.error if record.levelno >= logging.ERROR else log.warning
        say(record.getMessage().strip(), **fields)
