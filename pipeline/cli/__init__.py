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
    help="Ask why your AI agents did what they did. New here? Start with `lineage demo`.",
    epilog="Exit status: 0 fine, 1 a finding, 2 could not run.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_PANELS: dict[str, list[Callable[..., None] | typer.Typer]] = {
    "Try it": [demo.demo, local.app],
    "Set up": [init.init, setup.setup, doctor.doctor, grow.grow, token.app],
    "Run": [
        *(run.run, serve.serve, mcp.mcp, importing.import_),
        *(status.status, wait.wait, webhooks.webhooks),
    ],
    "Ask": [trace.trace, audit.app, check.check],
    "Prove and erase": [history.app, retention.app, forget.forget],
    "Check and repair the graph": [
        *(verify.verify, verify.rebuild, replay.replay, recover.recover, dlq.app),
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
