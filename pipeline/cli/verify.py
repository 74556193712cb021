import json
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import options
from pipeline.cli.output import FINDING, note, progress, say, say_json, say_table
from pipeline.settings.interpreter import tune_for_bulk
from pipeline.text import moment, plural

if TYPE_CHECKING:
    from pipeline.reconcile.report import Finding, Report
    from pipeline.settings import Settings

Force = Annotated[
    bool, typer.Option("--force", help="Sweep even if Postgres has far fewer rows than the graph.")
]
Limit = Annotated[int, typer.Option(min=0, help="The most findings to list. All are counted.")]


def verify(
    tenant: options.OnlyTenant = None,
    repair: Annotated[bool, typer.Option("--repair", help="Mend what is found.")] = False,
    force: Force = False,
    limit: Limit = 1000,
    as_json: options.Json = False,
) -> None:
    """Compare every node, edge and property with Postgres."""
    from pipeline.reconcile.verify import verify

    settings = options.settings()
    tune_for_bulk()
    with progress() as advance:
        report = verify(
            settings, tenant=tenant, repair=repair, force=force, limit=limit, progress=advance
        )
    _conclude(report, as_json, settings)


def rebuild(
    tenant: options.OnlyTenant = None,
    force: Force = False,
    limit: Limit = 1000,
    as_json: options.Json = False,
) -> None:
    """Project every row again from Postgres, and sweep what no row supports."""
    from pipeline.reconcile.verify import rebuild

    settings = options.settings()
    tune_for_bulk(busy_threads=True)
    with progress() as advance:
        report = rebuild(settings, tenant=tenant, force=force, limit=limit, progress=advance)
    _conclude(report, as_json, settings)


def _conclude(report: "Report", as_json: bool, settings: "Settings") -> None:
    from pipeline.bookkeeping import workers

    drifted = report.counts.keys() - {"unprojectable"}
    if as_json:
        say_json(report)
    else:
        _show(report)
        if not settings.log.carries_marks and drifted:
            say("A lagging connector or a wrong sent_as looks the same. See `lineage doctor`.")
    if drifted and report.caught_up:  # else there is no worker, or Kafka is away
        trouble = workers.mapping_trouble(settings, workers.running(settings))
        if trouble:
            note(trouble)
    if not report.ok:
        raise typer.Exit(FINDING)


def _show(report: "Report") -> None:
    if report.repaired and report.repaired.counts:
        for finding in report.repaired.listed:
            _show_finding(finding)
        say(f"Repaired: {_counts(report.repaired.counts)}.")
        say()
    for finding in report.findings:
        _show_finding(finding)
    if report.truncated:
        say("… and more; --limit lists them.")
    if report.findings:
        say()
    show_digests(report)
    say()
    if report.dismissed:
        say(f"Dismissed: {plural(report.dismissed, 'row')} that cannot be projected.")
    if report.unsettled:
        say(f"Not compared: {plural(report.unsettled, 'row')} that changed at every look.")
    for both in report.tenants:
        if not (both.postgres.elements or both.graph.elements or report.counts):
            say(f"The tenant {both.tenant} has no rows at all. Check its name.")
    if report.ok:
        say("The graph equals Postgres.")
        return
    if not report.counts:
        say("All other rows are equal. Verify again when those are at rest.")
        return
    say(f"Findings: {_counts(report.counts)}.")
    if report.counts.keys() - {"unprojectable"}:
        if not report.caught_up:
            through = report.complete_through
            known = f": the graph is complete through {moment(through)}" if through else ""
            say(f"No worker is catching up, so these may be lag and not drift{known}.")
        say("`lineage verify --repair` mends the graph.")
    if "unprojectable" in report.counts:
        say("Fix unprojectable rows in Postgres, or accept them with `lineage dlq dismiss ID`.")


def show_digests(report: "Report") -> None:
    say_table(
        ("tenant", "rows", "Postgres digest", "elements", "graph digest", ""),
        [
            (
                both.tenant,
                f"{both.postgres.elements:,}",
                both.postgres.sha256[:16],
                f"{both.graph.elements:,}",
                both.graph.sha256[:16],
                "equal" if both.postgres == both.graph else "DIFFERENT",
            )
            for both in report.tenants
        ],
    )


def _show_finding(finding: "Finding") -> None:
    tenant = f" of {finding.tenant}" if finding.tenant else ""
    letter = f" (dead letter {finding.dead_letter})" if finding.dead_letter else ""
    reason = f": {finding.reason}{letter}" if finding.reason else ""
    table = f" in {finding.table}" if finding.element == "row" else ""
    say(f"{finding.kind} {finding.element} {finding.key}{tenant}{table}{reason}")
    for difference in finding.differences if finding.kind == "different" else []:
        ours, theirs = (
            "nothing" if value is None else json.dumps(value, ensure_ascii=False)
            for value in (difference.postgres, difference.graph)
        )
        say(f"    {difference.name}: {ours} in Postgres, {theirs} in the graph")


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in sorted(counts.items()))
