from typing import Annotated

import typer

from pipeline.cli import options
from pipeline.cli.output import FINDING, note, progress, say, say_json
from pipeline.text import moment


def check(
    tenant: options.OnlyTenant = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Leave out the comparison with Postgres.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also exit 1 for a point that cannot be checked.")
    ] = False,
    timeout: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for the graph to catch up first.")
    ] = 60,
    as_json: options.Json = False,
) -> None:
    """Run the compliance checklist against the registry, the graph and the settings."""
    from pipeline.admin.compliance import check

    settings = options.settings()
    with progress() as advance:
        found = check(settings, tenant=tenant, compare=not quick, timeout=timeout, progress=advance)
    if as_json:
        say_json(found)
    else:
        for point in found.points:
            status = "FAIL" if point.status == "fail" else point.status
            say(f"{point.number:>2}  {status:<9}  {point.title}")
            details = point.evidence + ["… and more."] * point.more_evidence
            if point.not_seen:
                lead = "Cannot be checked" if point.status == "unchecked" else "Not seen from here"
                details.append(f"{lead}: {point.not_seen}")
            for line in details:
                say(f"{'':<17}{line}")
        say()
        say(f"Complete through: {moment(found.complete_through)}.")
    if not found.caught_up:
        note("The graph has not caught up, so no point has passed. See `lineage status`.")
    if not found.ok or (strict and any(point.status == "unchecked" for point in found.points)):
        raise typer.Exit(FINDING)
