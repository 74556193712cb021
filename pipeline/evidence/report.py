"""The bundle's report: one page that needs no script and no other file."""

from collections.abc import Iterable, Sequence
from html import escape

from pipeline.audit.across.violations import Violations
from pipeline.audit.auditor import AnyAnswer
from pipeline.audit.exports.pictures import to_svg
from pipeline.audit.flow.policy import PolicyAudit
from pipeline.audit.flow.summary import RunSummary
from pipeline.audit.flow.trace import Trace
from pipeline.evidence.archive import FlowManifest, PeriodManifest
from pipeline.evidence.history.report import Account
from pipeline.text import moment, period, plain, plural

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>body { font: 15px/1.5 system-ui, sans-serif; margin: 2rem; color: #1b2230 }
table { border-collapse: collapse } svg { max-width: 100%; height: auto }
td, th { border: 1px solid #ccd; padding: .2rem .6rem; text-align: left; overflow-wrap: anywhere }
</style>"""
_CAUTION = (
    "This page proves nothing by itself. Check the file that it came in, with a public key that "
    "you got from the signer another way: lineage audit check-bundle FILE --public-key KEY"
)


def of_period(manifest: PeriodManifest, judged: Violations, history: Account) -> str:
    title = f"{manifest.tenant_id}, {period(manifest.since, manifest.until)}"
    said = [
        _CAUTION,
        f"Made: {moment(manifest.created_at)}, with {plural(sum(manifest.rows.values()), 'row')}.",
        *judged.caveats(),
    ]
    broken = [(moment(v.created_at), v.correlation_id, v.rule, v.reason) for v in judged.violations]
    found = [(moment(one.at), one.correlation_id, one.reason) for one in history.findings]
    erased = [(moment(one.at), one.of, one.rows) for one in history.erasures]
    parts = [_HEAD, _tag("title", title), _tag("h1", title), *(_tag("p", line) for line in said)]
    parts += [
        _tag("h2", _counted("Violations", manifest.violations, len(broken))),
        _table(("At", "Flow", "Rule", "Why"), broken),
        _table(("In doubt", "What would settle it"), [(d.reason, d.remedy) for d in judged.doubts]),
        _tag(
            "h2", _counted("Findings in all of the tenant's history", manifest.findings, len(found))
        ),
        _table(("At", "Flow", "What"), found),
        _table(("Erased at", "Of", "Rows"), erased),
    ]
    return "\n".join(parts)


def _counted(title: str, count: int, shown: int) -> str:
    return f"{title}: {count:,}" + f", of which the first {shown:,}" * (shown < count)


def of_flow(manifest: FlowManifest, answers: Sequence[AnyAnswer]) -> str:
    title = f"The flow {manifest.correlation_id} of {manifest.tenant_id}"
    caveats = dict.fromkeys(line for answer in answers for line in answer.caveats())
    parts = [_HEAD, _tag("title", title), _tag("h1", title), _tag("p", _CAUTION)]
    parts += [_tag("p", line) for line in (f"Made: {moment(manifest.created_at)}.", *caveats)]
    order = ["run_summary", "decision_explanation", "policy_audit", "lineage_trace"]
    for answer in sorted(answers, key=lambda answer: order.index(answer.query_type)):
        if answer.query_type == "run_summary":
            parts += _summary(answer)
        elif answer.query_type == "decision_explanation":
            parts += [_tag("h2", "Why it ended so"), *(_tag("p", one) for one in answer.sentences)]
        elif answer.query_type == "policy_audit":
            parts += _policies(answer)
        else:
            parts += _trace(answer)
    return "\n".join(parts)


def _summary(summary: RunSummary) -> list[str]:
    failure = summary.first_failure
    facts = {
        "Outcomes": ", ".join(f"{count:,} {result}" for result, count in summary.by_result.items()),
        "Started": moment(summary.started_at),
        "Ended": moment(summary.ended_at),
        "First failure": failure and f"{failure.outcome.outcome_id} {failure.outcome.who}",
    }
    return [_tag("h2", "At a glance"), _table((), facts.items()), to_svg(summary, captioned=False)]


def _policies(audit: PolicyAudit) -> list[str]:
    decided = [(g.outcome_id, d.policy, d.status) for g in audit.governed for d in g.decisions]
    reviews = [(one.outcome_id, one.denial) for one in audit.to_review]
    return [
        _tag("h2", "Policies"),
        _table(("Governed outcome", "Policy", "Decision"), decided),
        _tag("p", f"Outcomes that no policy governed: {len(audit.ungoverned):,}."),
        _table(("Violation", "Why"), [(one.outcome_id, one.reason) for one in audit.violations]),
        _table(("To review", "After the denial"), reviews),
        _table(("In doubt", "What would settle it"), [(d.reason, d.remedy) for d in audit.doubts]),
    ]


def _trace(trace: Trace) -> list[str]:
    nodes = [
        (
            n.outcome_id,
            n.who,
            "no row" if n.placeholder else n.status,
            moment(n.created_at),
            n.summary,
        )
        for n in trace.subgraph_nodes
    ]
    links = [(link.source, link.label, link.target) for link in (*trace.edges, *trace.crossings)]
    letters = [(letter.table, letter.key, letter.reason) for letter in trace.dead_letters]
    return [
        _tag("h2", "Outcomes and links"),
        _table(("Outcome", "By", "Status", "At", "Summary"), nodes),
        _table(("Cause", "Relation", "Effect"), links),
        _table(("Table of a row that is not shown", "Key", "Why"), letters),
    ]


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    body = "".join(f"<tr>{''.join(_tag('td', cell or '-') for cell in row)}</tr>\n" for row in rows)
    head = "".join(_tag("th", name) for name in header)
    return body and f"<p></p><table><tr>{head}</tr>\n{body}</table>"


def _tag(name: str, text: object) -> str:
    return f"<{name}>{escape(plain(text))}</{name}>"
