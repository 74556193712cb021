from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import asking, history, options
from pipeline.cli.output import FINDING, note, progress, say, say_json, say_table
from pipeline.errors import CannotRun
from pipeline.text import moment, period, plural

if TYPE_CHECKING:
    from pipeline.evidence.archive import Manifest
    from pipeline.evidence.checking import Checked


def bundle(
    tenant: options.Tenant,
    key: history.Key,
    output: Annotated[Path, typer.Option("--output", "-o", help="The ZIP file to write.")],
    correlation_id: Annotated[
        str | None, typer.Option(callback=options.identifier, help="A flow, in place of a period.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(callback=options.text, help="From this ISO time, or age as 30d.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(callback=options.text, help="Up to, and not including, this time.")
    ] = None,
    wait: asking.Wait = 60,
    as_json: options.Json = False,
) -> None:
    """Write a flow or a period, with its rows and findings, into one signed file."""
    from pipeline.evidence import bundle as of_flow
    from pipeline.evidence import period as of_period
    from pipeline.evidence.history.disclosure import Dates
    from pipeline.evidence.history.verifying import Check
    from pipeline.evidence.signing import private_key
    from pipeline.telemetry.access import log_access

    dates = Dates(*(options.parse_time(time) if time else None for time in (since, until)))
    if correlation_id and (since or until):
        raise CannotRun("Give --correlation-id for a flow, or --since and --until for a period.")
    if dates.since and dates.until and dates.until < dates.since:
        raise CannotRun("--until lies before --since.")
    settings, signer = options.settings(), private_key(key)
    manifest: Manifest
    with asking.absence_as_finding(), asking.writing(output) as file, progress() as advance:
        if correlation_id:
            manifest = of_flow.make(settings, tenant, correlation_id, signer, file, wait or 0)
        else:
            check = Check(settings, tenant, progress=advance)
            manifest = of_period.make(check, dates, signer, file, wait or 0)
    if not any(manifest.rows.values()):
        note("warning: It has no rows. Check the tenant's name and the period.")
    log_access("export", tenant, of="bundle", flow=correlation_id, since=since, until=until)
    if as_json:
        say_json(manifest)
    else:
        _show_manifest(manifest)
        if manifest.format == 2 and manifest.findings:
            say(f"History has {plural(manifest.findings, 'finding')}: `lineage history verify`.")


def check_bundle(
    file: Annotated[Path, typer.Argument(help="The bundle.")],
    public_key: Annotated[str, typer.Option(metavar="FILE", help="The signer's public key.")],
    earlier: history.Earlier = None,
    postgres: Annotated[
        bool, typer.Option("--postgres", help="Also name the rows that have changed since.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Check that a bundle is as it was signed, and a period's history. This needs no service."""
    from pipeline.evidence import checking, signing

    settings = options.settings() if postgres else None
    found = checking.check(file, signing.public_key(public_key), settings, earlier)
    if as_json:
        say_json(found)
    else:
        _show_check(found)
    if found.is_finding:
        raise typer.Exit(FINDING)


def _show_check(found: "Checked") -> None:
    if found.manifest is None:
        say(f"NOT AUTHENTIC. {found.problem}")
        return
    say("Authentic: this key has signed every byte.")
    _show_manifest(found.manifest)
    if found.history:
        say()
        history.show_account(found.history)
    if found.checkpoint_signed is False:
        say("That checkpoint has no signature by this key, so it is only as good as its source.")
    if found.history_now:
        say()
        say("In Postgres now:")
        history.show_report(found.history_now)
    if found.changes:
        say(f"In Postgres since then: {plural(len(found.changes), 'difference')}.")
        listed = [(c.kind, c.table, c.key, ", ".join(c.columns) or None) for c in found.changes]
        say_table(("what", "table", "key", "columns"), listed)
    elif found.changes is not None:
        say("Postgres has the same rows now.")


def _show_manifest(manifest: "Manifest") -> None:
    rows = plural(sum(manifest.rows.values()), "row")
    if manifest.format == 1:
        say(f"The flow {manifest.correlation_id} of {manifest.tenant_id}, with {rows}.")
        if manifest.amendments:
            say(f"AMENDED after it was recorded: {plural(manifest.amendments, 'time')}.")
        if manifest.truncated_by:
            say(f"Its answers were cut by the limits on: {', '.join(manifest.truncated_by)}.")
    else:
        say(f"{manifest.tenant_id}, {period(manifest.since, manifest.until)}, with {rows}.")
        verdict = manifest.verdict.replace("_", " ")
        say(f"Verdict: {verdict}, with {plural(manifest.violations, 'violation')}.")
        if manifest.payloads_left_out:
            say(
                f"Left out, as they were changing: {plural(manifest.payloads_left_out, 'payload')}."
            )
    say(f"Made: {moment(manifest.created_at)}.")
    say(f"Complete through: {moment(manifest.complete_through)}.")
    say(f"Key: {manifest.key_sha256}")
