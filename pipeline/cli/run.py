from contextlib import nullcontext
from typing import Annotated

import typer

from pipeline.cli import options
from pipeline.cli.output import FINDING


def run(
    workers: Annotated[
        int, typer.Option(min=1, max=64, help="Worker processes, which share the partitions.")
    ] = 1,
    until_caught_up: Annotated[
        bool,
        typer.Option("--until-caught-up", help="Exit once all that is committed now is projected."),
    ] = False,
    timeout: options.Timeout = None,
    metrics_port: options.MetricsPort = None,
) -> None:
    """Run workers, which keep the graph and history up to date and send webhooks."""
    from pipeline.evidence.history.waiting import catch_up
    from pipeline.evidence.upkeep import upkeep
    from pipeline.telemetry.logs import log
    from pipeline.webhooks.watcher import watching
    from pipeline.worker.run.supervisor import run

    if timeout is not None and not until_caught_up:
        raise typer.BadParameter("it needs --until-caught-up", param_hint="--timeout")
    with (
        options.service(metrics_port=metrics_port) as settings,
        nullcontext() if until_caught_up else watching(settings),
        nullcontext() if until_caught_up else upkeep(settings),
    ):
        done = run(settings, workers=workers, until_caught_up=until_caught_up, timeout=timeout)
        if done and until_caught_up and settings.log.ours and (why := catch_up(settings)):
            log.warning("history has not caught up", why=why)
    if not done:
        log.error("Stopped before the graph had caught up. See `lineage status`.")
        raise typer.Exit(FINDING)
