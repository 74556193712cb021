"""How many flows ran and failed, over time. Each count is the length of a list of `flows`."""

from collections import defaultdict
from datetime import datetime

from pydantic import BaseModel, Field

from pipeline.audit.across import matching, scanning
from pipeline.audit.across.listing import KEY, Key, described
from pipeline.audit.across.matching import STATUS
from pipeline.audit.across.paging import Page, Period, page_of
from pipeline.audit.across.scanning import TIME
from pipeline.audit.flow.recovery import FlowResult
from pipeline.audit.reading import Reading
from pipeline.changes.times import LATEST, to_datetime, to_microseconds

LIMIT = 2_000_000  # the latest outcomes that are counted
_MINUTE = 60_000_000
_DAY = 1440 * _MINUTE
_WIDTHS = (_MINUTE, 5 * _MINUTE, 60 * _MINUTE, 360 * _MINUTE, _DAY, 7 * _DAY)
_MOST_STEPS = 100
_AT_ONCE = 1_000  # flows

_SEEN = f"""WITH {TIME} AS time, {KEY} AS key, coalesce({STATUS} IN $failures, false) AS failed
    WITH time - (time % $minute + $minute) % $minute AS minute, key, max(failed) AS failed,
        count(*) AS outcomes
    RETURN [sum(outcomes), collect([minute, key, failed])]"""


class Interval(BaseModel):
    """A flow counts in each interval in which it has an outcome, or a failure."""

    start: datetime
    end: datetime
    flows: int
    failed: int


class Activity(Page):
    listed = "over_time"
    columns = tuple(Interval.model_fields)

    flows: int
    failed: int
    over_time: list[Interval] = Field(description="Without the flows that have no time.")


def activity(reading: Reading, period: Period) -> Activity:
    reading.note_all_letters()
    ran: dict[int | None, set[str]] = defaultdict(set)
    failing: dict[Key, set[int | None]] = defaultdict(set)
    failures, counted = matching.status_words(reading.settings, "failure"), 0
    for part in scanning.by_time(reading, period, backward=True):
        if counted >= LIMIT:
            reading.cut("nodes")
            break
        outcomes, seen = part.ask(_SEEN, failures=failures, minute=_MINUTE)
        counted += outcomes
        for minute, (flow, lone), has_failure in seen:
            ran[minute].update([flow] if flow else ())
            if has_failure:
                failing[flow, lone].add(minute)

    keys = [*failing]
    results: dict[Key, FlowResult] = {}
    for at in range(0, len(keys), _AT_ONCE):
        some = dict.fromkeys(keys[at : at + _AT_ONCE])
        results |= {k: f.result for k, f in zip(some, described(reading, some), strict=True) if f}
    failed: dict[int | None, set[Key]] = defaultdict(set)
    for key in (key for key, result in results.items() if result == "failed"):
        for minute in failing[key]:
            failed[minute].add(key)
    return Activity(
        **page_of(reading, None),
        flows=len(set().union(*ran.values())),
        failed=[*results.values()].count("failed"),
        over_time=_over_time(reading, period, ran, failed),
    )


def _over_time(
    reading: Reading,
    period: Period,
    ran: dict[int | None, set[str]],
    failed: dict[int | None, set[Key]],
) -> list[Interval]:
    minutes = [minute for minute in ran if minute is not None]
    if not minutes:
        return []
    since, until = period.ends
    now = [to_microseconds(reading.began)] if period.since else []
    first = since if period.since and "nodes" not in reading.honest.truncated_by else min(minutes)
    last = until if period.until else max(minutes + now)
    needed = (last - first) // _MOST_STEPS + 1
    width = next((one for one in _WIDTHS if one >= needed), (needed // _DAY + 1) * _DAY)
    within = defaultdict(list)
    for minute in minutes:
        within[minute // width].append(minute)
    return [
        Interval(
            start=to_datetime(max(at * width, since)),
            end=to_datetime(min((at + 1) * width, until + 1, LATEST)),
            flows=len(set().union(*(ran[minute] for minute in within[at]))),
            failed=len(set().union(*(failed[minute] for minute in within[at]))),
        )
        for at in range(first // width, last // width + 1)
    ]
