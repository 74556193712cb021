"""How a span ended: its status, and the kind of its error."""

import re

from pipeline.record import verdicts
from pipeline.record.statuses import result_of
from pipeline.settings.policies import Policy
from pipeline.spans.conventions.meaning import Meaning, short
from pipeline.spans.dataflow.settling import PENDING
from pipeline.spans.decoded import Span

# Frameworks raise these to pause a run, to leave a subgraph, or to stop a task beside a failed one.
_SIGNALS = dict.fromkeys(
    ("GraphInterrupt", "NodeInterrupt", "ApprovalRequired", "CallDeferred"), "interrupted"
) | {"ParentCommand": "", "CancelledError": "cancelled", "AbortError": "cancelled"}
_TYPE = re.compile(r"(?:\w+\.)*(\w+)")
_TYPE_IN_MESSAGE = re.compile(
    rf"(?:\w+\.)*({'|'.join(_SIGNALS)}|[A-Z]\w*(?:Error|Exception))(?=$|[(:])"
)


def error_type(span: Span) -> str | None:
    """Never more of the message than a class's name: the rest may quote a prompt."""
    raised = [one["attributes"].get("exception.type") for one in span.events]
    for name in *[*filter(None, raised)][-1:], span.attributes.get("error.type"):
        if isinstance(name, str | int) and (found := _TYPE.match(str(name)[:200])):
            return found[1]
    found = _TYPE_IN_MESSAGE.match(span.message[:200])
    return found[1] if found else None


def status_of(
    span: Span, meaning: Meaning, kind: str, policy: Policy | None, error: str | None
) -> str | None:
    said = span.attributes.get("lineage.status")
    status = {True: "allowed", False: "denied"}[said] if isinstance(said, bool) else short(said)
    status = status or meaning.status
    signal = _SIGNALS.get(error or "")
    if signal == "interrupted" or status == "interrupted":
        return "interrupted"
    if span.failed and signal != "":  # a denial may be raised, so that stands
        return status if result_of(status) in ("failure", "denial") else signal or "failed"
    if span.start and not span.end:
        return "running"
    if status:
        return status
    if meaning.awaits and (kind == "tool" or meaning.kind == "policy"):
        return PENDING
    if kind == "policy":  # that it ran does not say what it decided
        policy = policy or Policy(verdict=meaning.verdict_at)
        return verdicts.of_policy(meaning.result, policy.verdict, policy.allows, policy.denies)
    if meaning.result is not None and (kind == "tool" or meaning.graph_step is not None):
        return (
            verdicts.of_result(meaning.result, meaning.name or "", alone=kind != "tool")
            or "success"
        )
    return "success"
