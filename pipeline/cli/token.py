from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import options
from pipeline.cli.output import FINDING, note, say, say_json, say_table
from pipeline.errors import CannotRun
from pipeline.settings.roles import role_of
from pipeline.text import moment

if TYPE_CHECKING:
    from pipeline.postgres.connection import Connection
    from pipeline.settings import Settings

app = typer.Typer(
    name="token",
    help="Bearer tokens for the HTTP API, the page, MCP and OTLP.",
    no_args_is_help=True,
)


@app.command()
def create(
    tenant: options.Tenant,
    role: Annotated[
        str, typer.Option("--role", "--agent", help="auditor, curator, reflector or recorder.")
    ] = "auditor",
    why: Annotated[
        str | None, typer.Option("--note", callback=options.identifier, help="Whom it is for.")
    ] = None,
    expires: Annotated[
        str | None, typer.Option(help="An ISO time, or a span such as 30d. By default never.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Print a new token. Only its hash is kept, so it cannot be shown again."""
    from pipeline.postgres import tokens
    from pipeline.telemetry.access import log_access

    given, settings = role_of(role), options.settings()
    until = options.parse_time(expires, ahead=True) if expires else None
    if until and until <= datetime.now(UTC):
        raise CannotRun("--expires lies in the past.")
    with _postgres(settings, creating=True) as postgres:
        token, secret = tokens.create(
            postgres, settings.name, tenant, given, note=why, expires_at=until
        )
    log_access("token created", tenant, token.id, role=token.role)
    if as_json:
        say_json(token.model_dump() | {"token": secret})
    else:
        say(secret)
        note(f"This token, for the {given} of {tenant}, is not shown again. Its id is {token.id}.")


@app.command("list")
def list_tokens(tenant: options.OnlyTenant = None, as_json: options.Json = False) -> None:
    """List the tokens, without their secrets."""
    from pipeline.postgres import tokens

    settings = options.settings()
    with _postgres(settings) as postgres:
        found = tokens.listed(postgres, settings.name, tenant)
    if as_json:
        say_json({"tokens": found})
        return
    say_table(
        ("id", "tenant", "role", "state", "created", "expires", "note"),
        [
            (
                *(t.id, t.tenant_id, t.role, t.state, moment(t.created_at)),
                *(t.expires_at and moment(t.expires_at), t.note),
            )
            for t in found
        ],
    )


@app.command()
def revoke(
    given: Annotated[
        str, typer.Argument(metavar="ID", callback=options.text, help="Its id, or the token.")
    ],
    as_json: options.Json = False,
) -> None:
    """Make a token useless at once."""
    from pipeline.postgres import tokens
    from pipeline.telemetry.access import log_access

    settings = options.settings()
    with _postgres(settings) as postgres:
        token = tokens.revoke(postgres, settings.name, given.strip())
    if token is None:
        note("There is no such token. `lineage token list` shows the ids.")
        raise typer.Exit(FINDING)
    log_access("token revoked", token.tenant_id, token.id, role=token.role)
    if as_json:
        say_json(token)
    else:
        say(f"Revoked the token {token.id} of {token.tenant_id}.")


@contextmanager
def _postgres(settings: "Settings", *, creating: bool = False) -> Iterator["Connection"]:
    """Revoking is urgent, so it asks for no more than the table."""
    from pipeline.postgres import catalog, migrations
    from pipeline.postgres.connection import connect

    with connect(settings) as postgres:
        if creating or not catalog.installed(postgres):
            migrations.require_bookkeeping(postgres, settings)
        yield postgres
