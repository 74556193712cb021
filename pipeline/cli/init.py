from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli import options
from pipeline.cli.output import FINDING, note, say
from pipeline.errors import CannotRun


def _table(what: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        metavar="[SCHEMA.]TABLE", callback=options.text, help=f"The table of {what}."
    )
    return option


def init(
    outcomes: Annotated[str | None, _table("outcomes")] = None,
    links: Annotated[str | None, _table("links")] = None,
    agents: Annotated[str | None, _table("agents")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print it; write no file.")] = False,
) -> None:
    """Look at the database, and write a starting mapping of its tables into lineage.toml."""
    from pipeline.admin.setup.starter import starter
    from pipeline.settings import TOML_FILE

    settings, file = options.settings(), Path(TOML_FILE)
    if settings.tables and not dry_run:
        raise CannotRun(f"{TOML_FILE} has [tables] already. --dry-run prints new ones beside it.")
    made = starter(settings, {"outcomes": outcomes, "agent_lineage_links": links, "agents": agents})
    if dry_run:
        typer.echo(made.text, nl=False)
    else:
        try:
            with file.open("a", encoding="utf-8") as settings_file:
                settings_file.write("\n" * bool(settings_file.tell()) + made.text)
        except OSError as error:
            raise CannotRun(f"{TOML_FILE} cannot be written: {error.strerror}.") from None
        say(f"Wrote {TOML_FILE}. Check its guesses, then run `lineage doctor` and `lineage setup`.")
    for doubt in made.doubts:
        note(f"check: {doubt}")
    for question in made.open_questions:
        note(f"to do: {question}")
    if made.open_questions:
        raise typer.Exit(FINDING)
