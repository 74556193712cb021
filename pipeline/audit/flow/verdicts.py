"""A verdict, and the doubts that keep it from being clean."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Literal, cast

from pydantic import BaseModel, Field

from pipeline.audit.contract import Evidence, Honest
from pipeline.settings.rules import GOVERNED
from pipeline.text import clip, plural

Verdict = Literal["violation", "cannot_tell", "clean"]
Code = Literal[
    "success_after_denial",
    "no_verdict",
    "unknown_status",
    "unfinished",
    "no_policy",
    "no_rule",
    "unknown_name",
    "other_source",
    "missing_cause",
    "no_subject",
    "no_order",
    "unseen_approval",
    "used_approval",
    "no_outcomes",
    "placeholder",
    "dead_letter",
    "amended",
    "history",
    "cut",
    "freshness",
]

STALE = timedelta(seconds=60)
_LISTED = 100
_TEXTS: dict[Code, tuple[str, str]] = {
    "success_after_denial": (
        "{} succeeded after a denial, and may have acted against it.",
        "Review them. Give the action a rule in lineage.toml, or link it to its policy by "
        "governed-by. Link a denial to its approval by escalated-to.",
    ),
    "no_verdict": (
        "{} of a policy gave no verdict.",
        "Record each policy's status, such as allowed or denied. For a step that only has "
        "to run, a rule has requires_success.",
    ),
    "unknown_status": (
        "{} ended in a way of unknown meaning: {}.",
        "Record a status, and list your own words in success_statuses, failure_statuses or "
        "denial_statuses.",
    ),
    "unfinished": (
        "{} did not finish, or not yet.",
        "Ask again when the flow has ended. If its process died, find out what was done.",
    ),
    "no_policy": (
        "{} ran in a flow in which no policy is recorded.",
        "Record its checks with the source_type policy, or write a rule.",
    ),
    "no_rule": (
        "No rule is set, so only governed-by links were followed.",
        "Add [[rules]] to lineage.toml.",
    ),
    "unknown_name": (
        "A rule names something that never ran, and {} had a name much like it: {}.",
        "Check the rule's spelling.",
    ),
    "other_source": (
        "{} had a name that a rule is about, but another source, so the rule passed it by: {}.",
        "A rule names a source_id. Record that, as a span's attribute lineage.source_id.",
    ),
    "missing_cause": (
        "{} may have broken a rule, but a cause is missing.",
        "Record the missing rows, or wait for them.",
    ),
    "no_subject": (
        "A rule compares {1}, which is not known of {0}.",
        "Send spans with content, or record it in the payload or as a mapped property.",
    ),
    "no_order": (
        "{} followed decisions whose order is in doubt: they disagree, or ended after it.",
        "Record each decision's own times, and link one that follows another.",
    ),
    "unseen_approval": (
        "{} went on after a pause, but no person's answer is recorded.",
        "Record the answer as a human outcome among its causes.",
    ),
    "used_approval": (
        "{} followed an approval that an earlier action had followed too.",
        "Review whether it was meant for both, or ask for each.",
    ),
    "no_outcomes": (
        "The tenant has no outcomes at all.",
        "Check its name, and that its agents record.",
    ),
    "placeholder": (
        "Links name {} without a row.",
        "Record the missing rows, or wait for them. A tool that a model calls must send a span.",
    ),
    "dead_letter": (
        "Rows that may belong here have a dead letter.",
        "Mend the rows that `lineage dlq list` shows.",
    ),
    "amended": (
        "Rows were changed or deleted after they were recorded.",
        "Read what they said before. If it was right to amend them, say why with "
        "`lineage history acknowledge`.",
    ),
    "history": (
        "Rows may have been amended: history is behind, or could not be read.",
        "See `lineage status`, and whether this role may read the schema lineage.",
    ),
    "cut": (
        "A limit or the time range cut a flow.",
        "Ask for one flow at a time, without a time range, and with a greater depth.",
    ),
    "freshness": (
        "Postgres may have rows that the graph lacks.",
        "Ask again with a wait, and see `lineage status`. On someone else's topics only "
        "`lineage verify` can tell.",
    ),
}


class Doubt(BaseModel):
    """Something that could hide a violation."""

    code: Code
    reason: str
    remedy: str = Field(description="What would settle it.")
    outcomes: list[str] = Field(description=f"The first {_LISTED} that it is about.")


class Violation(BaseModel):
    """An action that succeeded against a rule, or against a policy that governed it."""

    rule: str = Field(GOVERNED, description=f"`{GOVERNED}` where a link says it, and no rule.")
    outcome_id: str
    correlation_id: str | None
    source_id: str | None = None
    created_at: datetime | None = None
    denial: str | None = Field(description="The decision that denied or broke, if there was one.")
    reason: str
    path: list[str] = Field(
        description="To the action from the cause at fault, or else from where it all began."
    )
    steps: list[str] = Field([], description="The names of the outcomes on the path.")
    evidence: Evidence = Field("declared", description="The weakest on the path.")


def verdict_of(violations: object, doubts: object) -> Verdict:
    return "violation" if violations else "cannot_tell" if doubts else "clean"


def fails(verdict: Verdict, *, strict: bool) -> bool:
    return verdict == "violation" or (strict and verdict != "clean")


class Doubts:
    """Gathers them, so that each code comes once."""

    def __init__(self) -> None:
        self._ids: dict[Code, dict[str, None]] = defaultdict(dict)
        self._words: dict[Code, set[str]] = defaultdict(set)

    def add(self, code: Code, ids: Iterable[str], words: Iterable[str] = ()) -> None:
        if found := dict.fromkeys(ids):
            self._ids[code] |= found
            self._words[code].update(words)

    def listed(self) -> list[Doubt]:
        return [_doubt(code, [*ids], self._words[code]) for code, ids in self._ids.items()]


def _doubt(code: Code, ids: list[str], words: Iterable[str] = ()) -> Doubt:
    text, remedy = _TEXTS[code]
    named = ", ".join(clip(one, 60) for one in sorted(words)[:20])
    reason = text.format(plural(len(ids), "outcome"), named)
    return Doubt(code=code, reason=reason, remedy=remedy, outcomes=ids[:_LISTED])


def doubts_of(answer: Honest, asked_at: datetime, *, cut: bool, **more: bool) -> Iterator[Doubt]:
    """Those that hold for an answer as a whole."""
    through = answer.complete_through
    stale = through is None or asked_at - through > STALE
    amendments, unlisted = answer.amendments or [], "amendments" in answer.truncated_by
    more_open = not any(one.acknowledged for one in amendments)  # those come last
    holding: dict[Code, bool] = {
        **{cast(Code, code): holds for code, holds in more.items()},
        "dead_letter": bool(answer.dead_letters),
        "amended": any(one.casts_doubt for one in amendments) or (more_open and unlisted),
        "history": answer.amendments is None or answer.history_behind,
        "cut": cut or bool({*answer.truncated_by} - {"text", "page", "paths", "amendments"}),
        "freshness": stale or answer.caught_up is False,
    }
    for code, holds in holding.items():
        if holds:
            yield _doubt(code, [])
