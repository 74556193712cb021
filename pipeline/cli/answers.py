"""The audit answers as text."""

from collections.abc import Callable, Sequence
from functools import singledispatch

from pipeline.audit.across.dependencies import Dependencies
from pipeline.audit.across.escalation import Escalation
from pipeline.audit.contract import Answer, Honest, Node
from pipeline.audit.flow.details import Details
from pipeline.audit.flow.explanation import Explanation
from pipeline.audit.flow.policy import PolicyAudit
from pipeline.audit.flow.summary import RunSummary
from pipeline.audit.flow.trace import Trace
from pipeline.audit.flow.verdicts import Doubt
from pipeline.audit.flow.wording import label
from pipeline.cli.output import say, say_json, say_table
from pipeline.cli.trace import show_trace
from pipeline.text import clip, moment, plural

_LISTED = 20


@singledispatch
def show(answer: Honest) -> None:
    say_json(answer)


show.register(Trace, show_trace)


@show.register
def _show_explanation(explanation: Explanation) -> None:
    for sentence in explanation.sentences:
        say(sentence)


@show.register
def _show_details(found: Details) -> None:
    node = found.outcome
    facts = found.model_dump(
        exclude={*Honest.model_fields, "truncated", "outcome", "content_shown"}
    )
    for name, value in (
        {"outcome": _named(node), "status": node.status} | facts | node.properties
    ).items():
        if value is not None:
            said = _some([*map(str, value)]) if isinstance(value, list) else value
            say(f"{name.replace('_', ' '):<14} {said}")
    if not found.content_shown:
        say("Input, output and error text are kept and shown only with LINEAGE_OTLP_CONTENT.")


@show.register
def _show_policies(audit: PolicyAudit) -> None:
    names = {node.outcome_id: node.who for node in audit.subgraph_nodes}
    shown = _labels(audit)
    say(f"Violations: {len(audit.violations):,}")
    for violation in audit.violations:
        say(f"  {violation.outcome_id}: {violation.reason} ({violation.rule})")
    say()
    say(f"Decisions: {len(audit.decisions):,}")
    if audit.decisions:
        say(_some([f"{shown(d.outcome_id)}: {d.status or 'no status'}" for d in audit.decisions]))
    say()
    say(f"With a governed-by link: {plural(len(audit.governed), 'outcome')}")
    if audit.governed:
        say_table(
            ("outcome", "policy", "decision", "status", "result"),
            [
                (shown(governed.outcome_id), d.policy, d.outcome_id, d.status, d.result)
                for governed in audit.governed
                for d in governed.decisions
            ],
        )
    say()
    say(f"Without one: {plural(len(audit.ungoverned), 'outcome')}")
    if audit.ungoverned:
        say(_some([*map(shown, audit.ungoverned)]))
    if approved := [one.outcome_id for one in audit.successes_after_denial if one.escalated]:
        say()
        say(f"Approved after a denial: {_some([*map(shown, approved)])}")
    if audit.to_review:
        say()
        say_table(
            ("to review", "by", "after the denial", "by"),
            [
                (r.outcome_id, names.get(r.outcome_id), r.denial, names.get(r.denial))
                for r in audit.to_review
            ],
        )
    show_doubts(audit.doubts, shown, listed_above="success_after_denial")


def show_doubts(
    doubts: list[Doubt], shown: Callable[[str], str] = str, listed_above: str = ""
) -> None:
    for doubt in doubts:
        say()
        say(f"In doubt: {doubt.reason}")
        if doubt.outcomes and doubt.code != listed_above:
            say(f"  {_some([*map(shown, doubt.outcomes)])}")
        say(f"  {doubt.remedy}")


@show.register
def _show_summary(summary: RunSummary) -> None:
    failure, seconds = summary.first_failure, summary.duration_seconds
    shown = _labels(summary)

    def some(ids: Sequence[str], between: str = ", ") -> str:
        return _some([*map(shown, ids)], between)

    for name, value in {
        "flow": summary.correlation_id or "all that are linked",
        "result": summary.result or "unknown",
        "outcomes": f"{summary.outcome_count:,}",
        "started": moment(summary.started_at),
        "duration": "unknown" if seconds is None else f"{seconds:,.3f} s",
        "by result": counted(summary.by_result),
        "by status": counted(summary.by_status),
        "by agent": counted(summary.by_agent),
        "roots": some(summary.roots),
        "ends": some(summary.ends),
        "critical path": some(summary.critical_path, " → "),
        "first failure": failure and _named(failure.outcome),
        "it affected": failure and some(failure.affected),
        "retried": some(summary.retried),
    }.items():
        say(f"{name:<14} {value or 'none'}")
    if summary.by_status and summary.by_result.get("unknown") and not failure:
        say("A status counts as a failure only if the setting failure_statuses lists it.")


@show.register
def _show_dependencies(found: Dependencies) -> None:
    for one in found.dependents:
        say(f"{one.type} {one.id} depends on {one.through.type} {one.through.id}")
    if not found.dependents:
        say("Nothing depends on it.")
    for one in found.replacements:
        say(f"{one.through.type} {one.through.id} was replaced by {one.type} {one.id}")
    if not found.replacements:
        say("Nothing has replaced it.")


@show.register
def _show_escalation(found: Escalation) -> None:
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


def _labels(answer: Answer) -> Callable[[str], str]:
    nodes = {node.outcome_id: node for node in answer.subgraph_nodes}
    return lambda id_: label(nodes[id_]) if id_ in nodes else id_


def _named(node: Node) -> str:
    return "  ".join(filter(None, (node.outcome_id, node.who, clip(node.summary or "", 100))))


def counted(counts: dict[str, int]) -> str:
    return _some([f"{name} {count:,}" for name, count in counts.items()])


def _some(items: Sequence[str], between: str = ", ") -> str:
    more = f" and {len(items) - _LISTED:,} more (see --json)" if len(items) > _LISTED else ""
    return between.join(items[:_LISTED]) + more
