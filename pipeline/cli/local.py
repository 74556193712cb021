"""`lineage local`: the stack without Docker."""

import json
import shlex
import signal
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import options

if TYPE_CHECKING:
    from pipeline.local.stack import Stack

app = typer.Typer(
    name="local",
    help="Run Postgres, Kafka, Kafka Connect and Neo4j on this machine, without Docker.",
    no_args_is_help=True,
)


def _stack() -> "Stack":
    from pipeline.local.stack import Stack

    return Stack(progress=lambda message: typer.echo(message, err=True))


@app.command()
def up() -> None:
    """Start the stack, downloading what is missing. It keeps running afterwards."""
    # So that a timeout or a closed terminal tidies up as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    stack = _stack()
    stack.up()
    typer.echo(f"The local stack is up, with its data and logs in {stack.home}.")
    typer.echo('Point this shell at it with: eval "$(lineage local env)"')


@app.command()
def down(
    erase: Annotated[bool, typer.Option("--erase", help="Delete the stack's data too.")] = False,
    yes: options.Yes = False,
) -> None:
    """Stop the stack. Its data is kept, unless you erase it."""
    stack = _stack()
    if not erase:
        stack.down()
        typer.echo("The local stack is down.")
        return
    options.confirm(f"Delete all of the stack's data in {stack.home}?", yes)
    stack.erase()
    typer.echo("The local stack is down and its data is erased.")


@app.command()
def env(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Print the stack's addresses and passwords, for: eval "$(lineage local env)"."""
    stack = _stack()
    variables = stack.env()
    if not stack.running():
        typer.echo("The local stack is not running. Start it with `lineage local up`.", err=True)
    if as_json:
        typer.echo(json.dumps(variables, indent=2))
        return
    for name, value in variables.items():
        typer.echo(f"export {name}={shlex.quote(value)}")
