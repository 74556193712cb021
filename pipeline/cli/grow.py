from typing import Annotated

import typer

from pipeline.cli import options
from pipeline.cli.output import note, say, say_json


def grow(
    partitions: Annotated[int, typer.Option(min=1, max=1024, help="The new partition count.")],
    as_json: options.Json = False,
) -> None:
    """Raise the partition count, while the workers run. Safe to repeat."""
    from pipeline.admin.setup.grow import grow

    done = grow(options.settings(), partitions=partitions, progress=note)
    if as_json:
        say_json(done)
    elif done.before == done.partitions:
        say(f"The partition count is {done.partitions} already.")
    else:
        say(f"The partition count went from {done.before} to {done.partitions}.")
        say("Workers follow, and check the graph once. `lineage wait` returns when they are done.")
