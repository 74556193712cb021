"""A verdict, and the doubts that keep it from being clean."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import BaseModel, Field

from pipeline.audit.contract import Honest
from pipeline.text import clip, plural

Verdict = Literal["violation", "cannot_tell", "clean"]
Code = Literal[
    "success_after_denial",
    "no_verdict",
    "unknown_status",
    "unfinished",
    "no_policy",
    "placeholder",
    "dead_letter",
    "cut",
    "freshness",
]

STALE = timedelta(seconds=60)
_LISTED = 100
_TEXTS: dict[Code, tuple[str, str]] = {
    "success_after_denial": (
        "{} succeeded after a denial, and may have acted against it.",
        "Review them. Link an action to its policy by governed-by, and a denial to its approval "
        "by escalated-to.",
    ),
    "no_verdict": (
        "{} of a policy gave no verdict.",
        "Record each policy's status, such as allowed or denied.",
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
        "Record its checks with the source_type policy.",
    ),
    "placeholder": (
        "Links name {} without a row.",
        "Record the missing rows, or wait for them. A tool that a model calls must send a span.",
    ),
    "dead_letter": (
        "Rows that may belong here have a dead letter.",
        "Mend the rows that `lineage dlq list` shows.",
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


def doubt(code: Code, ids: Iterable[str], words: Iterable[str] = ()) -> Iterator[Doubt]:
    """One, if there are any such outcomes."""
    if found := [*ids]:
        text, remedy = _TEXTS[code]
        named = ", ".join(clip(one, 60) for one in sorted({*words})[:20])
        reason = text.format(plural(len(found), "outcome"), named)
        yield Doubt(code=code, reason=reason, remedy=remedy, outcomes=found[:_LISTED])


def doubts_of(answer: Honest, *, cut: bool) -> Iterator[Doubt]:
    """Those that hold for an answer as a whole."""
    through = answer.complete_through
    stale = through is None or datetime.now(UTC) - through > STALE
    holding: dict[Code, bool] = {
        "dead_letter": bool(answer.dead_letters),
        "cut": cut or bool({*answer.truncated_by} - {"text"}),
        "freshness": stale or answer.caught_up is False,
    }
    for code, holds in holding.items():
        if holds:
            yield Doubt(code=code, reason=_TEXTS[code][0], remedy=_TEXTS[code][1], outcomes=[])
