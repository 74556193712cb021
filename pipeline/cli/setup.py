import json
from typing import Annotated

import typer

from pipeline.cli import options
from pipeline.cli.output import note, say, say_json
from pipeline.text import plural

Partitions = Annotated[
    int | None,
    typer.Option(min=1, max=1024, help="How many partitions, which is the most workers that help."),
]


def setup(
    partitions: Partitions = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the SQL and the connector; change nothing.")
    ] = False,
    as_json: options.Json = False,
    memory: Annotated[bool, typer.Option("--memory", help="Add the agent memory tier.")] = False,
    dimensions: Annotated[
        int | None, typer.Option(min=1, max=4096, help="Of memory's vectors; 384 by default.")
    ] = None,
    history: Annotated[
        bool | None,
        typer.Option(
            "--history/--no-history",
            help="Keep every version of the rows. At first it is on unless a table is adopted.",
        ),
    ] = None,
) -> None:
    """Create or adopt the tables, topics, connector and graph schema. Safe to repeat."""
    from pipeline.admin.doctor import losses
    from pipeline.admin.setup import setup as provision
    from pipeline.stream.connector_options import MASK

    settings = options.settings()
    if not dry_run:
        losses.require_none(settings)
    run = provision.plan if dry_run else provision.setup
    done = run(
        settings, partitions=partitions, memory=memory, dimensions=dimensions, history=history
    )
    for line in "\n".join(f"warning: {warning}" for warning in done.warnings).splitlines():
        note(line)
    if as_json:
        say_json(done)
    elif not settings.log.ours and dry_run:
        typer.echo(f"-- Setup would create the graph's indexes and the topic {done.topics[-1]}.")
        typer.echo("-- It leaves Postgres alone. This is for tokens, `dlq dismiss` and `forget`:\n")
        typer.echo(_script(done.sql))
    elif not settings.log.ours:
        say(f"The pipeline {settings.name} is set up for {plural(done.partitions, 'partition')}.")
        say(f"  reads   {', '.join(done.topics[:-1])}")
        say(f"  writes  {done.topics[-1]}")
        say("Start projecting with `lineage run`.")
    elif dry_run:
        # The connector is a comment, so that all of this can go to psql.
        typer.echo(_script(done.sql))
        secrets = f", with each {MASK} filled in," * (MASK in done.connector.values())
        typer.echo(f"\n-- Then{secrets} PUT to /connectors/{settings.name}/config:")
        for line in json.dumps(done.connector, indent=2).splitlines():
            typer.echo(f"-- {line}")
    else:
        say(f"The pipeline {settings.name} is set up, and its connector is running.")
        say(f"  tables  {', '.join(done.tables)}")
        say(f"  topics  {done.topics[0]} ({done.partitions} partitions), {done.topics[1]}")
        say("Start projecting with `lineage run`.")


def _script(statements: list[str]) -> str:
    return "\n\n".join(
        ["BEGIN;", *statements, "COMMIT;"] if statements else ["-- Postgres is ready."]
    )
