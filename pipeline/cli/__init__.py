"""The `lineage` command. Each command imports what it needs when it runs, so help is quick."""

import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from pipeline.cli import (
    audit,
    check,
    demo,
    dlq,
    doctor,
    forget,
    grow,
    history,
    importing,
    init,
    local,
    mcp,
    recover,
    replay,
    retention,
    run,
    serve,
    setup,
    status,
    token,
    trace,
    verify,
    wait,
    webhooks,
)
from pipeline.cli.output import COULD_NOT_RUN, note
from pipeline.errors import PipelineError

app = typer.Typer(
    help="Keeps a Neo4j graph equal to the lineage rows committed in Postgres.",
    epilog="Exit status: 0 fine, 1 a finding, 2 could not run.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_PANELS: dict[str, list[Callable[..., None] | typer.Typer]] = {
    "Try it": [demo.demo, local.app],
    "Set up": [init.init, setup.setup, doctor.doctor, grow.grow],
    "Run": [
        *(run.run, status.status, wait.wait, webhooks.webhooks),
        *(serve.serve, mcp.mcp, token.app, importing.import_),
    ],
    "Ask": [trace.trace, check.check, audit.app],
    "Prove, mend and erase": [
        *(verify.verify, verify.rebuild, replay.replay, recover.recover),
        *(history.app, retention.app, forget.forget, dlq.app),
    ],
}
for panel, commands in _PANELS.items():
    for command in commands:
        if isinstance(command, typer.Typer):
            app.add_typer(command, rich_help_panel=panel)
        else:
            app.command(command.__name__.rstrip("_"), rich_help_panel=panel)(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(version("lineage-pipeline"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="lineage")
    except PipelineError as error:
        for line in f"error: {error}".splitlines():
            note(line)
        sys.exit(COULD_NOT_RUN)
