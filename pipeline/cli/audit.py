import shlex
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import asking, options
from pipeline.cli.answers import show_answer
from pipeline.cli.asking import Direction, Format
from pipeline.cli.output import FINDING, say, say_json, say_table
from pipeline.errors import CannotRun
from pipeline.text import clip, moment

if TYPE_CHECKING:
    from pipeline.audit.across.escalation import Escalation
    from pipeline.audit.contract import QueryType

app = typer.Typer(
    name="audit", help="Ask why something happened, for one tenant.", no_args_is_help=True
)

_QUERIES: dict["QueryType", str] = {
    "lineage_trace": "What led to an outcome or followed from it; without one, the whole flow.",
    "decision_explanation": "Why an outcome happened; without one, the flow's last.",
    "policy_audit": "Whether anything went against a policy. Exits 1 on a violation.",
    "run_summary": "Counts, duration, critical path and first failure of a flow.",
}


class EntryType(StrEnum):
    agent = "agent"
    workflow = "workflow"
    tool = "tool"
    policy = "policy"


def _add_query(query_type: "QueryType", description: str) -> None:
    judges = query_type == "policy_audit"

    @app.command(query_type.replace("_", "-"), help=description)
    def query(
        tenant: options.Tenant,
        correlation_id: Annotated[
            str | None, typer.Option(callback=options.identifier, help="The flow.")
        ] = None,
        entity_id: Annotated[
            str | None, typer.Option(callback=options.identifier, help="The outcome.")
        ] = None,
        workflow_id: Annotated[
            str | None,
            typer.Option(
                callback=options.identifier,
                help="Only this workflow. A policy audit then covers it in all flows.",
            ),
        ] = None,
        since: Annotated[
            str | None, typer.Option(help="Only outcomes from this ISO time, or age such as 2h.")
        ] = None,
        until: Annotated[str | None, typer.Option(help="Only outcomes before this time.")] = None,
        direction: Annotated[
            Direction,
            typer.Option(help="Causes, effects, or both.", hidden=query_type != "lineage_trace"),
        ] = Direction.upstream,
        depth: asking.Depth = 20,
        all_flows: asking.AllFlows = False,
        wait: asking.Wait = None,
        format_: asking.As = Format.text,
        output: asking.Output = None,
        as_json: options.Json = False,
        strict: Annotated[
            bool,
            typer.Option("--strict", help="Exit with 1 unless it is clean.", hidden=not judges),
        ] = False,
    ) -> None:
        from pipeline.audit import AuditRequest, TimeRange

        if not (correlation_id or (judges and workflow_id)):
            raise CannotRun(f"Give --correlation-id{' or --workflow-id' * judges}.")
        start, end = (options.parse_time(time) if time else None for time in (since, until))
        if start and end and end < start:
            raise CannotRun("--until lies before --since.")
        request = AuditRequest(
            query_type=query_type,
            entity_id=entity_id,
            workflow_id=workflow_id,
            correlation_id=correlation_id,
            time_range=TimeRange(start=start, end=end) if start or end else None,
        )
        with asking.auditor(tenant) as auditor:
            answer = auditor.answer(request, asking.reach(direction, depth, all_flows, wait))
        asking.deliver(answer, show_answer, format_, as_json, output)
        if answer.query_type == "policy_audit" and (
            answer.verdict == "violation" or (strict and answer.verdict != "clean")
        ):
            raise typer.Exit(FINDING)


for _query in _QUERIES.items():
    _add_query(*_query)


@app.command()
def flows(
    tenant: options.Tenant,
    search: Annotated[
        str | None,
        typer.Option(callback=options.identifier, help="Text in an id, source, status or summary."),
    ] = None,
    cursor: Annotated[
        str | None, typer.Option(callback=options.text, help="Go on where a list ended.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=500, help="The most to list.")] = 20,
    wait: asking.Wait = None,
    as_json: options.Json = False,
    failed: Annotated[
        bool, typer.Option("--failed", help="Only flows with a failure that stands.")
    ] = False,
    recovered: Annotated[
        bool, typer.Option("--recovered", help="Only flows that overcame their failures.")
    ] = False,
) -> None:
    """List or search the tenant's flows, latest first."""
    with asking.auditor(tenant) as auditor:
        found = auditor.flows(
            search, cursor=cursor, limit=limit, wait=wait, failed=failed, recovered=recovered
        )
    if as_json:
        say_json(found)
    else:
        say_table(
            (
                "flow",
                "result",
                "started",
                "outcomes",
                "failures",
                "denials",
                "workflow",
                "began with",
            ),
            [
                (
                    *(f.correlation_id, f.result, moment(f.started_at)),
                    *(f.outcomes, f.failures, f.denials),
                    *(f.workflow_id, f.summary and clip(f.summary, 50)),
                )
                for f in found.flows
            ],
        )
        asking.show_caveats(found)
        if found.next_cursor:
            say(f"They follow with --cursor={shlex.quote(found.next_cursor)}")
    asking.finish(found)


@app.command()
def escalation(
    tenant: options.Tenant,
    wait: asking.Wait = None,
    svg: Annotated[bool, typer.Option("--svg", help="Print the map as SVG.")] = False,
    as_json: options.Json = False,
) -> None:
    """Whether each agent's escalation path is broken, sound or walked. Exits 1 if one is broken."""
    from pipeline.audit.exports.pictures import escalation_map

    with asking.auditor(tenant) as auditor:
        found = auditor.escalation(wait=wait)
    if as_json:
        say_json(found)
    elif svg:
        asking.write(escalation_map(found), None)
    else:
        _show_escalation(found)
    asking.finish(found)
    if any(agent.state == "broken" for agent in found.agents):
        raise typer.Exit(FINDING)


@app.command()
def dependencies(
    type_: Annotated[
        EntryType, typer.Argument(metavar="TYPE", help="agent, workflow, tool or policy.")
    ],
    id_: Annotated[str, typer.Argument(metavar="ID", callback=options.identifier, help="Its id.")],
    tenant: options.Tenant,
    wait: asking.Wait = None,
    as_json: options.Json = False,
) -> None:
    """What depends on an agent, workflow, tool or policy, and what replaced it."""
    from pipeline.audit.across.dependencies import Entry

    with asking.auditor(tenant) as auditor:
        found = auditor.dependencies(Entry(type=type_.value, id=id_), wait=wait)
    if as_json:
        say_json(found)
    else:
        for one in found.dependents:
            say(f"{one.type} {one.id} depends on {one.through.type} {one.through.id}")
        if not found.dependents:
            say("Nothing depends on it.")
        for one in found.replacements:
            say(f"{one.through.type} {one.through.id} was replaced by {one.type} {one.id}")
        if not found.replacements:
            say("Nothing has replaced it.")
        asking.show_caveats(found)
    asking.finish(found)


def _show_escalation(found: "Escalation") -> None:
    if found.agents:
        say_table(
            ("agent", "state", "path"),
            [
                (
                    agent.agent_id,
                    {"sound": "sound, never walked", "broken": f"BROKEN: {agent.problem}"}.get(
                        agent.state, agent.state
                    ),
                    " → ".join(agent.path),
                )
                for agent in found.agents
            ],
        )
    else:
        say("The tenant has no rows in the table agents.")
    if found.undeclared:
        say()
        say_table(
            ("undeclared escalation", "times", "last"),
            [
                (f"{hop.source} → {hop.target}", hop.observed_count, moment(hop.last_observed_at))
                for hop in found.undeclared
            ],
        )
    asking.show_caveats(found)
