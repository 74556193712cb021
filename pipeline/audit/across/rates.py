"""Counts of one source's runs, and since when it fails. No I/O."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel, Field

from pipeline.changes.times import to_datetime

# Twice the log of the likelihood ratio. Among steady failures, chance gives it in under 1 of 1,000.
_TELLING = 25
_FEWEST = 5  # failures that can make a rise


class Run(NamedTuple):
    time: int | None  # microseconds
    microseconds: int | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    version: str | None = None
    error: str | None = None  # its kind, if it is the origin of a failure
    failed_with: bool = False  # with another


class Tally(BaseModel):
    runs: int
    failures: int = Field(description="Those that began here.")
    rate: float
    input_tokens: int
    output_tokens: int
    median_seconds: float | None
    p95_seconds: float | None


class Onset(BaseModel):
    since: datetime | None = Field(description="When the rate rose, or else the first failure.")
    rate_before: float | None = Field(description="Null unless it rose.")
    rate_since: float | None
    last_failure_at: datetime | None


def tally(runs: Sequence[Run]) -> Tally:
    failures = sum(run.error is not None for run in runs)
    times = sorted(run.microseconds for run in runs if run.microseconds is not None)
    median, p95 = (
        times[math.ceil(len(times) * q) - 1] / 1e6 if times else None for q in (0.5, 0.95)
    )
    return Tally(
        runs=len(runs),
        failures=failures,
        rate=failures / len(runs),
        input_tokens=sum(run.input_tokens for run in runs),
        output_tokens=sum(run.output_tokens for run in runs),
        median_seconds=median,
        p95_seconds=p95,
    )


def errors_of(runs: Sequence[Run]) -> dict[str, int]:
    return dict(Counter(run.error for run in runs if run.error).most_common())


def onset(runs: Sequence[Run]) -> Onset:
    """The failure from which on a higher rate explains the runs best, if it does so clearly."""
    dated = sorted((run.time, run.error is None) for run in runs if run.time is not None)
    places = [at for at, (_, fine) in enumerate(dated) if not fine]
    if not places:
        return Onset(since=None, rate_before=None, rate_since=None, last_failure_at=None)
    # It may have been mended since, so the higher rate need last only until some later failure.
    ends = {len(dated), *(places[len(places) * k // 32 - 1] + 1 for k in range(1, 33))}
    gain, first = max(_best_start(places, len(dated), end) for end in ends)
    rose = gain > _TELLING and first * len(dated) < len(places) * places[first]
    first = first if rose else 0
    start = places[first]
    return Onset(
        since=to_datetime(dated[start][0]),
        rate_before=first / start if rose else None,
        rate_since=(len(places) - first) / (len(dated) - start),
        last_failure_at=to_datetime(dated[places[-1]][0]),
    )


def _best_start(places: list[int], runs: int, end: int) -> tuple[float, int]:
    """Of a stretch up to `end` with more failures than the rest: its gain, and its first."""
    within = [at for at in places if at < end]
    best = 0.0, 0
    for first, start in enumerate(within[: 1 - _FEWEST]):
        inside, outside = (
            (len(within) - first, end - start),
            (len(places) - len(within) + first, runs - end + start),
        )
        if outside[1] and inside[0] * outside[1] > outside[0] * inside[1]:
            gain = 2 * (
                _likelihood(*inside) + _likelihood(*outside) - _likelihood(len(places), runs)
            )
            best = max(best, (gain, first))
    return best


def _likelihood(failures: int, runs: int) -> float:
    return sum(count * math.log(count / runs) for count in (failures, runs - failures) if count)
