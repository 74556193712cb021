from typing import Any

import typer
from typer.core import TyperGroup

from pipeline.cli import bundle


class _Questions(TyperGroup):
    """Their commands are made only when asked for, since that loads the Neo4j driver."""

    def list_commands(self, ctx: Any) -> list[str]:
        from pipeline.cli.questions import commands

        self.commands = {**commands(), **self.commands}
        return [*self.commands]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        self.list_commands(ctx)
        return super().get_command(ctx, cmd_name)


app = typer.Typer(
    name="audit",
    cls=_Questions,
    help="Ask why something happened, for one tenant.",
    no_args_is_help=True,
)
app.command()(bundle.bundle)
app.command()(bundle.check_bundle)
