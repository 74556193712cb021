from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli import options
from pipeline.cli.output import FINDING, note, progress, say, say_json
from pipeline.settings.interpreter import tune_for_bulk
from pipeline.text import plural


def import_(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE…", help="OTLP traces as protobuf or JSON, plain or gzipped."),
    ],
    tenant: options.Tenant,
    as_json: options.Json = False,
) -> None:
    """Store saved OpenTelemetry spans. Exits 1 if any was rejected."""
    from pipeline.spans.importing import import_files

    settings = options.settings()
    tune_for_bulk()
    with progress() as advance:
        done = import_files(settings, tenant, files, advance)
    if as_json:
        say_json(done)
    else:
        for problem in done.problems:
            note(problem)
        stored = f"{plural(done.stored, 'span')} of {plural(done.flows, 'flow')}"
        say(f"Stored {stored}, and rejected {done.rejected:,}.")
    if done.rejected:
        raise typer.Exit(FINDING)
