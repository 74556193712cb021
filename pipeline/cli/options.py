"""Options that several commands share."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.output import COULD_NOT_RUN, note
from pipeline.errors import CannotRun, PipelineError
from pipeline.limits import ID_CHARACTERS
from pipeline.text import read_time

if TYPE_CHECKING:
    from pipeline.settings import Settings


def text(value: str | None) -> str | None:
    """Refuses what no database could hold, and what an unset shell variable gives."""
    if value is not None and (not value or re.search("[\ud800-\udfff]", value)):
        raise typer.BadParameter("it must be UTF-8 text, and not empty")
    return value


def identifier(value: str | None) -> str | None:
    if value and len(value) > ID_CHARACTERS:
        raise typer.BadParameter(f"it is over the limit of {ID_CHARACTERS:,} characters")
    return text(value)


def _reason(value: str) -> str | None:
    return identifier(value.strip())


Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]
OnlyTenant = Annotated[str | None, typer.Option(callback=text, help="Only this tenant.")]
Tenant = Annotated[str, typer.Option(callback=identifier, help="The tenant.")]
Reason = Annotated[str, typer.Option(callback=_reason, help="Why. History keeps it.")]
MetricsPort = Annotated[int | None, typer.Option(help="The port for Prometheus; 0 turns it off.")]
Timeout = Annotated[
    float | None, typer.Option(min=0, help="Give up after this many seconds, with exit status 1.")
]


def settings(**flags: object) -> "Settings":
    from pipeline.settings import load_settings, misspelt_variables
    from pipeline.telemetry.logs import configure_logs

    loaded = load_settings(**flags)
    configure_logs(loaded.log_level)
    for sentence in misspelt_variables():
        note(f"warning: {sentence}")
    return loaded


@contextmanager
def service(**flags: object) -> Iterator["Settings"]:
    """The settings of a command whose standard error is a log: even its last words are JSON."""
    if sys.stderr.isatty():
        yield settings(**flags)
        return
    from pipeline.settings import load_settings, misspelt_variables
    from pipeline.telemetry.logs import configure_logs, crash, log

    configure_logs()
    try:
        loaded = load_settings(**flags)
        configure_logs(loaded.log_level)
        for sentence in misspelt_variables():
            log.warning(sentence)
        yield loaded
    except PipelineError as error:
        log.error(f"error: {error}")
        raise typer.Exit(COULD_NOT_RUN) from None
    except Exception as error:
        log.error("crashed", **crash(error))
        raise typer.Exit(COULD_NOT_RUN) from None


def parse_time(given: str, *, ahead: bool = False) -> datetime:
    try:
        return read_time(given, ahead=ahead)
    except ValueError as error:
        raise CannotRun(f"{error}.") from None


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise CannotRun("Not confirmed, so nothing was changed. --yes skips the question.")
