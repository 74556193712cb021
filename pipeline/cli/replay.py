from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import options
from pipeline.cli.output import progress, say, say_json, say_table

if TYPE_CHECKING:
    from pipeline.reconcile.replay import Start


def replay(
    start: Annotated[
        str,
        typer.Option("--from", help="earliest, an offset, an ISO time, or an age such as 2h."),
    ],
    partition: Annotated[int | None, typer.Option(help="Only this partition.")] = None,
    wipe: Annotated[
        bool, typer.Option("--wipe", help="First remove these partitions' nodes and edges.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would move.")] = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Apply the log again from an earlier point, with the workers running or stopped."""
    from pipeline.reconcile.replay import replay

    settings, where = options.settings(), _parse(start)
    if wipe and not dry_run:
        what = "the lineage graph" if partition is None else f"the tenants of partition {partition}"
        options.confirm(f"Wipe {what} at {settings.require('neo4j_uri')}?", yes)
    with progress() as advance:
        done = replay(
            settings, where, partition=partition, wipe=wipe, dry_run=dry_run, progress=advance
        )
    if as_json:
        say_json(done)
        return
    say_table(
        ("partition", "checkpoint", "goes on from", "records"),
        [(move.partition, move.checkpoint, move.offset, move.records) for move in done.partitions],
    )
    if any(move.expired for move in done.partitions):
        rest = ", so the workers fill in from Postgres" if done.fills_in_from_postgres else ""
        say(f"Retention has removed part of this{rest}.")
    elif done.fills_in_from_postgres:
        say("This is not the whole log, so the workers fill in the rest from Postgres.")
    if dry_run:
        say(f"Nothing was changed{', and nothing wiped' if wipe else ''}.")
    elif done.workers:
        say("The workers are replaying. `lineage wait` returns when they are done.")
    else:
        say("No worker is running. `lineage run` starts the replay.")


def _parse(start: str) -> "Start":
    cleaned = start.strip().lower()
    if cleaned == "earliest":
        return "earliest"
    return int(cleaned) if cleaned.isdecimal() else options.parse_time(start)
