from collections import Counter
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import options
from pipeline.cli.output import FINDING, note, say, say_json, say_table
from pipeline.errors import CannotRun
from pipeline.text import clip, moment, plural

if TYPE_CHECKING:
    from pipeline.admin.dead_letters import DeadLetter, Selection
    from pipeline.graph.connection import Graph
    from pipeline.settings import Settings

app = typer.Typer(
    name="dlq",
    help="Dead letters: records and rows that could not be projected.",
    no_args_is_help=True,
)

_SHOWN_CHARACTERS = 4_000


class State(StrEnum):
    open = "open"
    resolved = "resolved"
    dismissed = "dismissed"
    all = "all"


Ids = Annotated[list[str] | None, typer.Argument(help="Dead letters' ids.", show_default=False)]
All = Annotated[bool, typer.Option("--all", help="Every open dead letter.")]
Table = Annotated[
    str | None, typer.Option(callback=options.text, help="Only this table, by your name or ours.")
]
Reason = Annotated[str | None, typer.Option(help="Only this reason, such as no-tenant.")]
Since = Annotated[str | None, typer.Option(help="Only from this ISO time, or age such as 2h.")]
Until = Annotated[str | None, typer.Option(help="Only before this time.")]


@app.command("list")
def list_letters(
    state: Annotated[State, typer.Option(help="Which to list.")] = State.open,
    tenant: options.OnlyTenant = None,
    table: Table = None,
    reason: Reason = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option(min=0, help="The most to list per reason.")] = 100,
    as_json: options.Json = False,
) -> None:
    """List dead letters by reason, with what to do about them."""
    from pipeline.admin.dead_letters import select
    from pipeline.graph.connection import Graph

    settings = options.settings()
    wanted = _selection(None, state, tenant, table, reason, since, until)
    counts: Counter[str] = Counter()
    listed = []
    with Graph(settings) as graph:
        for letter in select(settings, graph, wanted):
            counts[letter.code] += 1
            if counts[letter.code] <= limit:
                listed.append(letter)
    if as_json:
        truncated = len(listed) < counts.total()
        say_json({"counts": counts, "dead_letters": listed, "truncated": truncated})
        return
    for code, count in counts.most_common():
        group = [letter for letter in listed if letter.code == code]
        say(f"{code}: {plural(count, 'dead letter')}")
        if group:
            say(f"What to do: {group[0].advice}")
            _show_table(group)
        if count > len(group):
            say(f"… and {count - len(group):,} more; --limit lists them.")
        say()
    if not counts:
        say(f"No {'' if state == State.all else f'{state} '}dead letters.")


@app.command()
def show(
    letter_id: Annotated[
        str, typer.Argument(metavar="ID", callback=options.text, help="As `dlq list` shows it.")
    ],
    as_json: options.Json = False,
) -> None:
    """Show one dead letter with its original record."""
    from pipeline.admin.dead_letters import Selection, contents
    from pipeline.graph.connection import Graph

    settings = options.settings()
    with Graph(settings) as graph:
        (letter,) = _choose(settings, graph, Selection([letter_id], state=None))
    record = contents(settings, letter)
    if as_json:
        say_json(letter.model_dump() | {"record": record})
        return
    topic = letter.topic or settings.changes_topic
    origin = f"{topic}, partition {letter.partition}, offset {letter.offset}"
    text = record.text or ""
    for name, value in {
        "id": letter.id,
        "state": letter.state,
        "reason": f"{letter.code}: {letter.reason}",
        "what to do": letter.advice,
        "failed at": moment(letter.failed_at),
        "table": letter.table,
        "in Postgres": letter.mapped_from,
        "key": letter.key,
        "tenant": letter.tenant,
        "origin": "found by a repair" if letter.offset is None else origin,
        "record": {
            "copied": text[:_SHOWN_CHARACTERS]
            + ("… (--json has all)" * (len(text) > _SHOWN_CHARACTERS)),
            "pointer": "too large to copy; it is at its origin until retention removes it",
            "expired": "no longer in the dead-letter topic",
            "none": None,
        }[record.status],
    }.items():
        if value is not None:
            say(f"{name:<11} {value}")


@app.command()
def retry(
    ids: Ids = None,
    every: All = False,
    tenant: options.OnlyTenant = None,
    table: Table = None,
    reason: Reason = None,
    since: Since = None,
    until: Until = None,
    as_json: options.Json = False,
) -> None:
    """Read the letters' rows from Postgres again, and project them."""
    from pipeline.admin.dead_letters import retry
    from pipeline.bookkeeping import workers
    from pipeline.graph.connection import Graph

    settings = options.settings()
    wanted = _explicit(ids, every, tenant, table, reason, since, until)
    if trouble := workers.mapping_trouble(settings, workers.running(settings)):
        raise CannotRun(trouble)
    with Graph(settings) as graph:
        after = retry(settings, graph, _choose(settings, graph, wanted))
    failing = [letter for letter in after if letter.state != "resolved"]
    if as_json:
        say_json({"resolved": len(after) - len(failing), "dead_letters": after})
    else:
        say(f"Resolved {len(after) - len(failing):,} of {plural(len(after), 'dead letter')}.")
        if failing:
            _show_table(failing)
        if any(letter.key is None for letter in failing):
            say("A record that names no row cannot be retried: run `lineage verify`, then dismiss.")
    if failing:
        raise typer.Exit(FINDING)


@app.command()
def dismiss(
    ids: Ids = None,
    every: All = False,
    tenant: options.OnlyTenant = None,
    table: Table = None,
    reason: Reason = None,
    since: Since = None,
    until: Until = None,
    why: Annotated[
        str | None, typer.Option("--note", callback=options.text, help="Kept with the dismissal.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Accept that these stay out of the graph, so that they no longer count as findings."""
    from pipeline.admin.dead_letters import dismiss
    from pipeline.graph.connection import Graph

    settings = options.settings()
    wanted = _explicit(ids, every, tenant, table, reason, since, until)
    with Graph(settings) as graph:
        chosen = [c for c in _choose(settings, graph, wanted) if c.state != "resolved"]
    dismiss(settings, chosen, why)
    if as_json:
        say_json({"dismissed": [letter.id for letter in chosen]})
    else:
        say(f"Dismissed {plural(len(chosen), 'dead letter')}.")


def _explicit(ids: list[str] | None, every: bool, *filters: str | None) -> "Selection":
    if not (ids or every or any(filters)):
        raise CannotRun("Name dead letters by id, choose them with a filter, or give --all.")
    return _selection(ids or None, State.all if ids else State.open, *filters)


def _selection(ids: list[str] | None, state: State, *filters: str | None) -> "Selection":
    from pipeline.admin.dead_letters import ADVICE, Selection

    tenant, table, reason, since, until = filters
    if reason is not None and reason not in ADVICE:
        raise CannotRun(f"--reason must be one of: {', '.join(ADVICE)}.")
    return Selection(
        ids=ids,
        state=None if state == State.all else state.value,
        code=reason,
        tenant=tenant,
        table=None if table is None else _our_table(table),
        since=options.parse_time(since) if since else None,
        until=options.parse_time(until) if until else None,
    )


def _our_table(given: str) -> str:
    from pipeline.projections import ALL_TABLES
    from pipeline.projections.configuration import mapping_of

    if given in ALL_TABLES:
        return given
    theirs = [
        one for one in mapping_of(options.settings()).by_name.values() if one.name in ALL_TABLES
    ]
    for one in theirs:
        if given in (one.table, one.label):
            return one.name
    raise CannotRun(f"--table must be one of: {', '.join(one.table for one in theirs)}.")


def _choose(settings: "Settings", graph: "Graph", wanted: "Selection") -> list["DeadLetter"]:
    from pipeline.admin.dead_letters import select

    chosen = list(select(settings, graph, wanted))
    if unknown := set(wanted.ids or []) - {letter.id for letter in chosen}:
        note(
            f"No such dead letter: {', '.join(sorted(unknown))}. "
            "If `lineage verify` named it, `lineage verify --repair` files it."
        )
        raise typer.Exit(FINDING)
    return chosen


def _show_table(letters: list["DeadLetter"]) -> None:
    say_table(
        ("id", "state", "failed at", "table", "key", "tenant", "why"),
        [
            (
                *(e.id, e.state, moment(e.failed_at), e.mapped_from or e.table),
                *(_short(e.key), _short(e.tenant), e.reason),
            )
            for e in letters
        ],
    )


def _short(text: str | None) -> str | None:
    return text and clip(text, 40)
