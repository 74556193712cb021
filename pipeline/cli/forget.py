import re
import unicodedata
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import options
from pipeline.cli.output import FINDING, note, progress, say, say_json
from pipeline.errors import CannotRun
from pipeline.text import moment, plural

if TYPE_CHECKING:
    from pipeline.evidence.erasure.forget import Forgetting

_OTHERS = (
    "Kafka can only delete a partition's beginning, so a cut takes other tenants' older records "
    "too. They keep their rows and open dead letters, and a replay fills in from Postgres."
)


def forget(
    tenant: options.Tenant,
    flow: Annotated[
        str | None, typer.Option(callback=options.identifier, help="Only this correlation id.")
    ] = None,
    before: Annotated[
        str | None,
        typer.Option(callback=options.text, help="Only from before this ISO time, or age as 90d."),
    ] = None,
    user: Annotated[
        str | None,
        typer.Option(
            callback=options.identifier, help="Only this user's memory, and their details in spans."
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")] = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Erase a tenant, a flow or a user from Postgres, the graph and our topics."""
    from pipeline.evidence.erasure.forget import forget, preview
    from pipeline.evidence.scopes import Scope

    if before and re.search(r"(?i)\d ?m(?![a-z])", before):
        raise CannotRun("--before: m could mean minutes or months. Write min, or days as in 180d.")
    if user is not None:
        if flow or before:
            raise CannotRun("--user erases a user's memory, and cannot go with --flow or --before.")
        # As memory stores it.
        user = unicodedata.normalize("NFC", user).strip().removeprefix(f"{tenant}:").strip()
        if not user:
            raise CannotRun("--user: give the user's subject, with or without `TENANT:` before it.")
    settings = options.settings()
    scope = Scope(tenant, flow, options.parse_time(before) if before else None, user)
    planned = preview(settings, scope)
    if dry_run and as_json:
        say_json(planned)
        return
    _show_rows(planned, say if dry_run else note)
    if dry_run:
        if planned.cuts:
            say(f"It would also {_cutting(planned)}. {_OTHERS}")
        return
    if planned.cuts:
        note(_OTHERS)
    cutting = f", and {_cutting(planned)}" if planned.cuts else ""
    options.confirm(f"Erase this for good{cutting}?", yes)
    with progress() as advance:
        done = forget(settings, scope, advance)
    if as_json:
        say_json(done)
    else:
        _show_done(done)
    if not done.complete:
        raise typer.Exit(FINDING)


def _cutting(planned: "Forgetting") -> str:
    return f"cut the partitions of {' and '.join(planned.cuts)} that hold it"


def _show_rows(planned: "Forgetting", write: Callable[[str], None]) -> None:
    flow = f", in the flow {planned.flow}" if planned.flow else ""
    before = f", from before {moment(planned.before)}" if planned.before else ""
    user = f", about the user {planned.user}" if planned.user else ""
    write(f"Of the tenant {planned.tenant}{flow}{before}{user}:")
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
    if not done.graph_caught_up:
        say(
            "The graph and Kafka may still have them: no worker is catching up. "
            "`lineage status` says whether none runs or a repair fails. Mend that, and repeat this."
        )
    elif done.left_in_graph:
        say(f"STILL IN THE GRAPH: {plural(done.left_in_graph, 'row')}.")
    else:
        say("They are gone from the graph.")
    say(f"Removed: {plural(done.dead_letters_hidden, 'dead letter')}.")
    for copies in done.kafka:
        if copies.not_cut:
            say(f"NOT CUT: {copies.topic}. {copies.not_cut} Then repeat this.")
        if copies.cut:
            cut = ", ".join(f"{p} before offset {at}" for p, at in sorted(copies.cut.items()))
            say(f"Cut from the topic {copies.topic}: partition {cut}.")
        elif not copies.remain:
            say(f"The topic {copies.topic} has no copies.")
        elif copies.expire_by:
            say(f"Copies in the topic {copies.topic} expire by {moment(copies.expire_by)}.")
        else:
            say(f"Copies in the topic {copies.topic} may stay. {copies.why_not}")
