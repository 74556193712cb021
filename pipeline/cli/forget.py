import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import options
from pipeline.cli.output import FINDING, note, progress, say, say_json
from pipeline.errors import CannotRun
from pipeline.text import moment, plural

if TYPE_CHECKING:
    from pipeline.reconcile.forget import Forgetting


def forget(
    tenant: options.Tenant,
    flow: Annotated[
        str | None, typer.Option(callback=options.identifier, help="Only this correlation id.")
    ] = None,
    before: Annotated[
        str | None,
        typer.Option(callback=options.text, help="Only from before this ISO time, or age as 90d."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")] = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Erase a tenant, or some of its lineage, from Postgres and the graph."""
    from pipeline.reconcile.forget import Scope, forget, preview

    if before and re.search(r"(?i)\d ?m(?![a-z])", before):
        raise CannotRun("--before: m could mean minutes or months. Write min, or days as in 180d.")
    settings = options.settings()
    scope = Scope(tenant, flow, options.parse_time(before) if before else None)
    planned = preview(settings, scope)
    if dry_run and as_json:
        say_json(planned)
        return
    _show_rows(planned, say if dry_run else note)
    if dry_run:
        return
    options.confirm("Erase this for good?", yes)
    with progress() as advance:
        done = forget(settings, scope, advance)
    if as_json:
        say_json(done)
    else:
        _show_done(done)
    if done.rows_left or not done.graph_caught_up:
        raise typer.Exit(FINDING)


def _show_rows(planned: "Forgetting", write: Callable[[str], None]) -> None:
    flow = f", in the flow {planned.flow}" if planned.flow else ""
    before = f", from before {moment(planned.before)}" if planned.before else ""
    write(f"Of the tenant {planned.tenant}{flow}{before}:")
    for table, count in planned.rows.items():
        write(f"  {plural(count, 'row')} of {table}")
    if not planned.rows:
        write("  no rows")


def _show_done(done: "Forgetting") -> None:
    say(f"Deleted from Postgres: {plural(sum(done.rows.values()), 'row')}.")
    for table, count in done.rows_left.items():
        say(
            f"STILL THERE: {plural(count, 'row')} of {table}. Stop its writers; check its triggers."
        )
    if done.graph_caught_up:
        say("They are gone from the graph.")
    else:
        say("The graph may still have them: no worker is catching up. Start one, and repeat this.")
    say(f"Hidden: {plural(done.dead_letters_hidden, 'dead letter')}.")
    for copies in done.kafka:
        if copies.expire_by:
            say(f"Copies in the topic {copies.topic} expire by {moment(copies.expire_by)}.")
        else:
            say(f"Copies in the topic {copies.topic} may stay. {copies.why_not}")
