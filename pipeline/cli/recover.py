from typing import Annotated

import typer

from pipeline.cli import options
from pipeline.cli.output import say, say_json
from pipeline.cli.setup import Partitions


def recover(
    partitions: Partitions = None,
    force: Annotated[
        bool,
        typer.Option("--force", help="Follow a database that the graph was not built from."),
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Start the log again: after a lost slot, a changed topic or a restored Postgres."""
    from pipeline.admin.setup.recover import recover

    settings = options.settings()
    done = recover(settings, partitions=partitions, force=force)
    if as_json:
        say_json(done)
        return
    if not settings.log.ours:
        say(f"The graph now follows these topics, which have {done.partitions} partitions.")
        say("Workers read them, and then repair the graph if they have access to Postgres.")
    else:
        say(f"The connector is taking a new snapshot into {done.partitions} partitions.")
        say("Workers apply it, and then remove what Postgres no longer has.")
    say("`lineage wait` returns when they are done." if done.workers else "Start `lineage run`.")
