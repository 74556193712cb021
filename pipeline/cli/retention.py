import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import asking, options
from pipeline.cli.output import note, say, say_json, say_table
from pipeline.errors import CannotRun
from pipeline.text import moment, plural, read_span

if TYPE_CHECKING:
    from pipeline.postgres.connection import Connection
    from pipeline.settings import Settings

app = typer.Typer(
    name="retention",
    help="How long a tenant's outcomes and links are kept, and legal holds.",
    no_args_is_help=True,
)

_LONGEST = timedelta(days=36_500)


@app.command()
def show(tenant: options.Tenant, as_json: options.Json = False) -> None:
    """Show the tenant's periods and holds."""
    with _postgres(options.settings()) as postgres:
        _show(postgres, tenant, as_json)


@app.command("set")
def set_periods(
    tenant: options.Tenant,
    expire_after: Annotated[
        str | None, typer.Option(help="Erase flows once they are this old, as 400d; or never.")
    ] = None,
    keep_at_least: Annotated[
        str | None, typer.Option(help="Refuse to erase younger outcomes, as 184d; or none.")
    ] = None,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Set either period. `lineage run` then expires old flows by itself."""
    from pipeline.evidence import retention
    from pipeline.evidence.erasure.forget import count_rows
    from pipeline.evidence.scopes import Scope

    given = {"expire_after": expire_after, "keep_at_least": keep_at_least}
    if not (periods := {n: _period(n, text) for n, text in given.items() if text is not None}):
        raise CannotRun("Give --expire-after or --keep-at-least.")
    settings = options.settings()
    with _postgres(settings) as postgres:
        wanted = retention.read(postgres, tenant).model_copy(update=periods)
        retention.require_order(wanted)
        if period := periods.get("expire_after"):
            held = frozenset(one.flow for one in wanted.holds if one.flow)
            count = count_rows(
                settings, Scope(tenant, before=datetime.now(UTC) - period, spared=held)
            )
            if count:
                options.confirm(f"That expires {plural(count, 'row')} now, for good. Go on?", yes)
        retention.set_periods(postgres, wanted)
        _show(postgres, tenant, as_json)


@app.command()
def hold(
    tenant: options.Tenant,
    reason: options.Reason,
    flow: Annotated[
        str | None, typer.Option(callback=options.identifier, help="Only this correlation id.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Place a legal hold on a tenant or a flow. It neither expires nor can be forgotten."""
    from pipeline.evidence import retention
    from pipeline.evidence.erasure.forget import count_rows
    from pipeline.evidence.scopes import Scope

    settings = options.settings()
    with _postgres(settings) as postgres:
        retention.hold(postgres, tenant, flow, reason)
        _show(postgres, tenant, as_json)
    if not count_rows(settings, Scope(tenant, flow)):
        note("warning: The hold is placed, but it covers no row so far. Check the names.")


@app.command()
def release(
    id_: Annotated[str, typer.Argument(metavar="ID", callback=options.text, help="The hold's.")],
    tenant: options.Tenant,
    reason: options.Reason,
    as_json: options.Json = False,
) -> None:
    """End a legal hold."""
    from pipeline.evidence import retention

    with asking.absence_as_finding(), _postgres(options.settings()) as postgres:
        retention.release(postgres, tenant, id_.strip(), reason)
        _show(postgres, tenant, as_json)


@contextmanager
def _postgres(settings: "Settings") -> Iterator["Connection"]:
    from pipeline.evidence import retention
    from pipeline.postgres import migrations
    from pipeline.postgres.connection import connect

    with connect(settings) as postgres:
        migrations.require_bookkeeping(postgres, settings)
        if not retention.installed(postgres):
            raise CannotRun(
                "This needs the table lineage.retention. Run `lineage setup`, or apply the SQL "
                "that `lineage setup --dry-run` prints."
            )
        yield postgres


def _period(name: str, given: str) -> timedelta | None:
    if given.strip().lower() in ("never", "none"):
        return None
    with suppress(OverflowError):
        # An m could be meant as months, and be taken for minutes.
        span = None if re.search(r"(?i)\d ?m(?![a-z])", given) else read_span(given)
        if span and timedelta(seconds=1) <= span <= _LONGEST:
            return span
    raise CannotRun(
        f"--{name.replace('_', '-')}: write days, as in 184d for six months, up to "
        f"{_LONGEST.days}d. Months and years differ in length. To unset it, write never."
    )


def _show(postgres: "Connection", tenant: str, as_json: bool) -> None:
    from pipeline.evidence.retention import read, spelled

    kept = read(postgres, tenant)
    if as_json:
        say_json(kept)
        return
    if kept.expire_after:
        last = f"last ran at {moment(kept.expired_at)}" if kept.expired_at else "has not run yet"
        say(f"The flows of {tenant} expire after {spelled(kept.expire_after)}. Expiry {last}.")
    else:
        say(f"Nothing of {tenant} expires.")
    if kept.keep_at_least:
        say(f"Its outcomes are kept for at least {spelled(kept.keep_at_least)}.")
    if kept.holds:
        say_table(
            ("hold", "on", "since", "by", "reason"),
            [
                (h.id, h.flow or "the whole tenant", moment(h.placed_at), h.placed_by, h.reason)
                for h in kept.holds
            ],
        )
