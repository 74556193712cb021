from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import asking, options
from pipeline.cli.output import FINDING, say, say_json, say_table
from pipeline.text import moment, plural

if TYPE_CHECKING:
    from pipeline.evidence.archive import Manifest
    from pipeline.evidence.checking import Checked


def bundle(
    tenant: options.Tenant,
    correlation_id: Annotated[str, typer.Option(callback=options.identifier, help="The flow.")],
    key: Annotated[str, typer.Option(metavar="FILE", help="Your Ed25519 private key.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The ZIP file to write.")],
    wait: asking.Wait = 60,
    as_json: options.Json = False,
) -> None:
    """Write a flow's rows, answers and report into one signed file."""
    from pipeline.evidence.bundle import make
    from pipeline.evidence.signing import private_key

    with asking.absence_as_finding():
        manifest, data = make(
            options.settings(), tenant, correlation_id, private_key(key), wait or 0
        )
    asking.write(data, output)
    if as_json:
        say_json(manifest)
    else:
        _show_manifest(manifest)


def check_bundle(
    file: Annotated[Path, typer.Argument(help="The bundle.")],
    public_key: Annotated[str, typer.Option(metavar="FILE", help="The signer's public key.")],
    postgres: Annotated[
        bool, typer.Option("--postgres", help="Also name the rows that have changed since.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Check that a bundle is as it was signed. This needs no service."""
    from pipeline.evidence import checking, signing

    found = checking.check(
        file, signing.public_key(public_key), options.settings() if postgres else None
    )
    if as_json:
        say_json(found)
    else:
        _show_check(found)
    if found.changes or not found.authentic:
        raise typer.Exit(FINDING)


def _show_check(found: "Checked") -> None:
    if found.manifest is None:
        say(f"NOT AUTHENTIC. {found.problem}")
        return
    say("Authentic: this key has signed every byte.")
    _show_manifest(found.manifest)
    if found.changes:
        say(f"In Postgres since then: {plural(len(found.changes), 'difference')}.")
        listed = [(c.kind, c.table, c.key, ", ".join(c.columns) or None) for c in found.changes]
        say_table(("what", "table", "key", "columns"), listed)
    elif found.changes is not None:
        say("Postgres has the same rows now.")


def _show_manifest(manifest: "Manifest") -> None:
    rows = plural(sum(manifest.rows.values()), "row")
    say(f"The flow {manifest.correlation_id} of {manifest.tenant_id}, with {rows}.")
    say(f"Made: {moment(manifest.created_at)}.")
    say(f"Complete through: {moment(manifest.complete_through)}.")
    if manifest.truncated_by:
        say(f"Its answers were cut by the limits on: {', '.join(manifest.truncated_by)}.")
    say(f"Key: {manifest.key_sha256}")
