"""The answers about many flows as text."""

from datetime import timedelta

from pipeline.audit.across.comparison import Comparison, Difference
from pipeline.audit.across.failures import Failures, Source
from pipeline.audit.across.flows import Flows
from pipeline.audit.across.impact import Impact
from pipeline.audit.across.paging import Page
from pipeline.audit.across.rates import Onset, Tally
from pipeline.audit.across.violations import Violations
from pipeline.audit.across.waiting import Waiting
from pipeline.audit.flow.rules import UNLINKED
from pipeline.cli.answers import counted, show_doubts
from pipeline.cli.answers import show as show
from pipeline.cli.output import say, say_table
from pipeline.text import clip, moment, plural


@show.register
def _show_flows(found: Flows) -> None:
    counts = "outcomes", "failures", "denials"
    extras = [*dict.fromkeys(name for flow in found.flows for name in flow.properties)]
    verdict = ["verdict"] * any(flow.verdict for flow in found.flows)
    say_table(
        ("flow", "result", *verdict, "started", *counts, "workflow", *extras, "began with"),
        [
            (
                f.correlation_id or f"(only {f.outcome_id})",
                *(f.result, *(f.verdict for _ in verdict)),
                *(moment(f.started_at), f.outcomes, f.failures, f.denials, f.workflow_id),
                *(clip(str(f.properties.get(name, "-")), 30) for name in extras),
                f.summary and clip(f.summary, 50),
            )
            for f in found.flows
        ],
    )
    _show_cursor(found)


@show.register
def _show_impact(found: Impact) -> None:
    if not found.origins:
        say("Nothing was found to start at. Check its spelling, and the period.")
        return
    say(
        f"{plural(found.total, 'outcome')} in {plural(found.flows, 'flow')} followed from "
        f"{plural(found.origins, 'outcome')}."
    )
    if found.affected:
        say(f"By agent: {counted(found.by_agent) or 'none'}")
        say(f"By day: {counted({str(day): n for day, n in found.by_day.items()}) or 'none'}")
        say()
        say_table(
            ("time", "source", "status", "agent", "evidence", "links", "outcome"),
            [
                (moment(a.created_at), a.who, a.status, a.agent, a.evidence, a.depth, a.outcome_id)
                for a in found.affected
            ],
        )
    if found.placeholders:
        say(f"Also {plural(len(found.placeholders), 'outcome')} without a row.")
    _show_cursor(found)


@show.register
def _show_violations(found: Violations) -> None:
    for one in found.violations:
        say(f"{moment(one.created_at)}  {one.rule}: {one.reason}")
        say(f"  {_path(one.steps)} ({one.evidence})")
        say(f"  outcome {one.outcome_id}, flow {one.correlation_id or '-'}")
    rules = plural(len(found.rules), "rule")
    say(f"{plural(len(found.violations), 'violation')}, with {rules} set.")
    if any(one.reason.endswith(UNLINKED + ".") for one in found.violations):
        say("A step that ran earlier is a cause only if links lead from it. See docs/rules.md.")
    for name in found.unused:
        say(f"The action of the rule {name} did not run.")
    show_doubts(found.doubts)
    _show_cursor(found)


@show.register
def _show_failures(found: Failures) -> None:
    say(f"{plural(found.total, 'failure')}, each counted where it began.")
    if found.total:
        say(f"By kind: {counted(found.by_error)}")
        say(f"By agent: {counted(found.by_agent) or 'none'}")
    if not found.sources:
        return
    say()
    rows = []
    for one in found.sources:
        name = f"{one.source_type or '-'} {one.source_id or '-'}"
        rows.append((name, *_figures(one), f"{one.failed_with:,}", _since(one)))
        if len(one.versions) > 1:
            rows += [(f"  {v.version}", *_figures(v), None, _since(v)) for v in one.versions]
    say_table(("source", *_FIGURES, "failed with others", "since"), rows)
    if len(found.sources) == 1:
        _show_over_time(found.sources[0])
    else:
        say("--source shows one of them over time.")
    _show_cursor(found)


_FIGURES = ("runs", "failures", "rate", "median", "p95", "tokens in", "out")


def _figures(part: Tally) -> tuple[str | None, ...]:
    seconds = (
        None if s is None else f"{s:,.2f} s" for s in (part.median_seconds, part.p95_seconds)
    )
    tokens = (f"{count:,}" if count else None for count in (part.input_tokens, part.output_tokens))
    return f"{part.runs:,}", f"{part.failures:,}", f"{part.rate:.1%}", *seconds, *tokens


def _since(onset: Onset) -> str | None:
    rise = "" if onset.rate_before is None else f", up from {onset.rate_before:.1%}"
    return moment(onset.since) + rise if onset.since else None


def _show_over_time(source: Source) -> None:
    say()
    say_table(
        ("from", *_FIGURES, "kinds"),
        [(moment(s.start), *_figures(s), counted(s.errors)) for s in source.over_time],
    )


@show.register
def _show_comparison(found: Comparison) -> None:
    say(f"{found.flow} ({found.result}), compared with {found.other} ({found.other_result}):")
    say(f"{plural(found.alike, 'step')} alike.")
    if found.parting:
        say(f"They part at {found.parting.step}: {_told(found.parting)}.")
    if found.differences:
        say()
        say_table(
            ("step", "difference", "outcome"),
            [(d.step, _told(d), d.outcome_id or d.other_outcome_id) for d in found.differences],
        )
    _show_cursor(found)


def _told(one: Difference) -> str:
    return "; ".join(one.what) or f"{one.change} ({one.status or one.other_status or 'no status'})"


@show.register
def _show_waiting(found: Waiting) -> None:
    if not found.waiting:
        say("Nothing waits for an answer.")
        return
    say_table(
        ("since", "waited", "asked by", "of", "flow", "outcome"),
        [
            (
                moment(one.since),
                None if one.waited_seconds is None else timedelta(seconds=int(one.waited_seconds)),
                *(one.asked_by, one.asked_of, one.correlation_id, one.outcome_id),
            )
            for one in found.waiting
        ],
    )
    _show_cursor(found)


def _path(steps: list[str]) -> str:
    return " → ".join(steps if len(steps) <= 7 else [*steps[:3], "…", *steps[-3:]])


def _show_cursor(page: Page) -> None:
    if page.next_cursor:
        say(f"More follow with --cursor={page.next_cursor}, or take --all.")
