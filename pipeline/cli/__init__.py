"""The `lineage` command. Each command imports what it needs when it runs, so help is quick."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from pipeline.cli import (
    audit,
    bundle,
    check,
    demo,
    dlq,
    doctor,
    forget,
    grow,
    init,
    local,
    mcp,
    recover,
    replay,
    run,
    serve,
    setup,
    status,
    token,
    trace,
    verify,
    wait,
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
for command in (
    demo.demo,
    init.init,
    setup.setup,
    doctor.doctor,
    run.run,
    wait.wait,
    status.status,
    trace.trace,
    check.check,
    serve.serve,
    mcp.mcp,
    verify.verify,
    verify.rebuild,
    replay.replay,
    recover.recover,
    grow.grow,
    forget.forget,
):
    app.command()(command)
audit.app.command()(bundle.bundle)
audit.app.command()(bundle.check_bundle)
app.add_typer(audit.app, name="audit")
app.add_typer(token.app, name="token")
app.add_typer(dlq.app, name="dlq")
app.add_typer(local.app, name="local")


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
