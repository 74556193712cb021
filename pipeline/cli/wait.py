import typer

from pipeline.cli import options
from pipeline.cli.output import FINDING, note, say, say_json
from pipeline.text import moment


def wait(timeout: options.Timeout = None, as_json: options.Json = False) -> None:
    """Block until all that Postgres has committed so far is in the graph."""
    from pipeline.bookkeeping.waiting import wait_until_projected
    from pipeline.graph.connection import Graph
    from pipeline.postgres.history import await_sealer
    from pipeline.postgres.standby import Standby

    settings = options.settings()
    with Graph(settings) as graph:
        freshness = wait_until_projected(settings, graph, timeout=timeout)
    if freshness and settings.log.ours:
        await_sealer(Standby(settings), freshness.through, timeout)
    through = freshness.complete_through if freshness else None
    read = freshness.read_through if freshness else None
    if as_json:
        kafka = {} if settings.log.carries_marks else {"read_through": read}
        say_json({"caught_up": freshness is not None, "complete_through": through} | kafka)
    elif freshness and not settings.log.carries_marks:
        say("The graph has all that Kafka held. How far the connector is behind is not known.")
    elif freshness:
        say(f"The graph is complete through {moment(through)}.")
    if freshness is None:
        note("The graph has not caught up in time. Is `lineage run` running? See `lineage status`.")
        raise typer.Exit(FINDING)
