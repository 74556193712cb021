from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import asking, options
from pipeline.cli.output import FINDING, note, progress, say, say_json
from pipeline.errors import CannotRun
from pipeline.text import moment, plural

if TYPE_CHECKING:
    from pipeline.evidence.history.report import Account, Report

app = typer.Typer(
    name="history",
    help="Prove that a tenant's rows were not changed after they were recorded.",
    no_args_is_help=True,
)

_SHOWN = 20  # of each list but the findings
Key = Annotated[str, typer.Option(metavar="FILE", help="Your Ed25519 private key.")]
Earlier = Annotated[
    str | None, typer.Option("--checkpoint", metavar="FILE", help="An earlier checkpoint.")
]
Patience = Annotated[
    float, typer.Option("--timeout", min=0, help="Seconds to wait while sealing makes no progress.")
]


@app.command()
def checkpoint(
    tenant: options.Tenant, key: Key, patience: Patience = 20, as_json: options.Json = False
) -> None:
    """Print a signed checkpoint of all that is committed. Give it to someone else to keep."""
    from pipeline.evidence.history import proving
    from pipeline.evidence.history.verifying import Check
    from pipeline.evidence.signing import private_key

    signed = proving.checkpoint(Check(options.settings(), tenant, None, patience), private_key(key))
    if as_json:
        say_json(signed)
    else:
        typer.echo(signed.note, nl=False)
    if not signed.size:
        note(f"warning: The log of {tenant} is empty. Is that the tenant's name?")


@app.command()
def verify(
    tenant: options.Tenant,
    earlier: Earlier = None,
    public_key: Annotated[
        str | None, typer.Option(metavar="FILE", help="The key that has signed that checkpoint.")
    ] = None,
    limit: Annotated[
        int, typer.Option(min=1, max=10_000, help="The most findings to list.")
    ] = 1000,
    cursor: Annotated[int, typer.Option(min=0, max=2**40, help="An earlier `next_cursor`.")] = 0,
    patience: Patience = 20,
    as_json: options.Json = False,
) -> None:
    """Compare the log with itself, a checkpoint and the rows. Exits 1 on a finding."""
    from pipeline.evidence import signing
    from pipeline.evidence.history import checkpoints
    from pipeline.evidence.history.verifying import Check

    held = checkpoints.read(earlier, tenant) if earlier is not None else None
    key = signing.public_key(public_key) if public_key is not None else None
    with progress() as advance:
        found = Check(options.settings(), tenant, held, patience, advance).verify(
            key, limit, cursor
        )
    if as_json:
        say_json(found)
    else:
        show_report(found)
    if held and not key:
        note("The checkpoint's signature was not checked. --public-key does that.")
    if key and not held:
        note("--public-key was not used, since no --checkpoint was given.")
    if not (found.size or held):
        note(f"The log of {tenant} is empty, and so proves nothing. Is that the tenant's name?")
    if not found.ok:
        raise typer.Exit(FINDING)


@app.command()
def acknowledge(
    tenant: options.Tenant,
    reason: options.Reason,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Of findings, from `verify`.")
    ] = None,
    flow: Annotated[
        str | None, typer.Option(callback=options.identifier, help="All findings of this flow.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="All of the tenant's.")] = False,
    patience: Patience = 20,
    as_json: options.Json = False,
) -> None:
    """Say in the log why a finding is in order. It stays listed, and no longer fails `verify`."""
    from pipeline.evidence.history import answering
    from pipeline.evidence.history.verifying import Check
    from pipeline.telemetry.access import log_access

    if bool(ids or flow) == everything:
        raise CannotRun("Give the ids of findings or --flow, or else --all.")
    with progress() as advance:
        check = Check(options.settings(), tenant, None, patience, advance)
        count, first = answering.acknowledge(check, reason, ids or (), flow)
    if count:
        log_access("acknowledgement", tenant, findings=count, first=[one.id for one in first])
    if as_json:
        say_json({"acknowledged": count, "findings": first})
        return
    say(f"Acknowledged {plural(count, 'finding')}.")
    for one in first:
        say(f"  {one.id}  {one.reason}")


@app.command()
def prove(
    tenant: options.Tenant,
    key: Key,
    outcome: Annotated[
        str | None, typer.Option(callback=options.identifier, help="That it is in the log.")
    ] = None,
    link: Annotated[
        str | None, typer.Option(callback=options.identifier, help="That it is in the log.")
    ] = None,
    earlier: Earlier = None,
    patience: Patience = 20,
) -> None:
    """Print a proof that the log has a row, or that it begins with an earlier checkpoint."""
    from pipeline.evidence.history import checkpoints, proving
    from pipeline.evidence.history.verifying import Check
    from pipeline.evidence.signing import private_key
    from pipeline.projections.lineage import LINKS, OUTCOMES
    from pipeline.telemetry.access import log_access

    if [outcome, link, earlier].count(None) != 2:
        raise CannotRun("Give one of --outcome, --link and --checkpoint.")
    check, signer = Check(options.settings(), tenant, None, patience), private_key(key)
    with asking.absence_as_finding():
        if id_ := outcome or link:
            proof = proving.inclusion(check, signer, (OUTCOMES if outcome else LINKS).name, id_)
            log_access("export", tenant, of="proof", id=id_)
        else:
            proof = proving.consistency(check, signer, checkpoints.read(earlier or "", tenant))
    typer.echo(proof, nl=False)


@app.command()
def restart(
    tenant: options.Tenant,
    reason: options.Reason,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Give the log a new origin, after Postgres was restored or the log was damaged."""
    from pipeline.evidence.history import answering
    from pipeline.evidence.history.verifying import Check
    from pipeline.telemetry.access import log_access

    settings = options.settings()
    options.confirm(f"Give the log of {tenant} a new origin, and drop its damaged versions?", yes)
    with progress() as advance:
        origin, lost = answering.restart(Check(settings, tenant, progress=advance), reason)
    log_access("restart", tenant, dropped=lost)
    if as_json:
        say_json({"origin": origin, "dropped": lost})
    else:
        say(f"The origin is now {origin}, and {plural(lost, 'version')} had to go.")
        say("Give a new checkpoint to those who keep them.")


def show_report(found: "Report") -> None:
    show_account(found)
    say(f"Sealed through: {moment(found.sealed_through)}.")
    if found.not_caught_up:
        say(f"NOT CAUGHT UP, so later changes may be missing. {found.not_caught_up}")


def show_account(found: "Account") -> None:
    if found.finding_count:
        say(f"{plural(found.finding_count, 'finding')} in the history of {found.tenant_id}:")
    else:
        say(f"No finding in the history of {found.tenant_id}.")
    for one in found.findings:
        flow = f", flow {one.correlation_id}" if one.correlation_id else ""
        when = f" ({moment(one.at)}{flow})" if one.at else ""
        say(f"  {one.id}  {one.kind.replace('_', ' '):<9}  {one.reason}{when}")
    if found.next_cursor:
        say(f"  … and more, from --cursor {found.next_cursor}.")
    since = " since the checkpoint" * (found.checkpoint_size is not None)
    erasures = [
        f"{moment(one.at)}  {one.of}: {plural(one.rows, 'payload' if one.of == 'user' else 'row')}"
        + f", {plural(one.versions, 'version')}" * bool(one.versions)
        + f", {one.versions_in_checkpoint:,} of them in the checkpoint"
        * bool(since and one.versions)
        for one in found.erasures
    ]
    notes = [
        f"{moment(one.at)}  {one.kind}{f' by {one.by}' * bool(one.by)}: "
        + "; ".join(f"{name}: {value}" for name, value in one.says.items() if value is not None)
        for one in found.notes
    ]
    _list("Acknowledged", [one.reason for one in found.acknowledged], found.acknowledged_count)
    _list(f"Erasures{since}", erasures)
    _list(f"Notes{since}", notes)
    _list("Derived links of the checkpoint that were taken back", found.withdrawn_links)
    say(f"The log's size is {found.size:,}.")
    if found.checkpoint_size is None:
        say("Without --checkpoint, a log that was rewritten as a whole would pass.")
    else:
        say(f"It was compared with a checkpoint of the size {found.checkpoint_size:,}.")


def _list(title: str, lines: list[str], count: int = 0) -> None:
    if count := count or len(lines):
        say(f"{title}: {count:,}{f', of which the last {_SHOWN}' * (count > _SHOWN)}")
    for line in lines[-_SHOWN:]:
        say(f"  {line}")
