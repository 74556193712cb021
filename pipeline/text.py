"""Showing text, counts and times to a person, and reading the times that they type."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

# Control characters, those that reorder or break a line, and those that XML cannot hold.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_UNIT = "s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?"
_SPAN = rf"(\d+(?:\.\d+)?) ?({_UNIT}) ?"


def plain(value: object) -> str:
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(value))


def clip(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[: characters - 1] + "…"


def moment(value: datetime | None) -> str:
    return "unknown" if value is None else f"{value:%Y-%m-%d %H:%M:%S} UTC"


def period(since: datetime | None, until: datetime | None) -> str:
    ends = (f"{word} {moment(time)}" for word, time in (("from", since), ("until", until)) if time)
    return " ".join(ends) or "for all time"


def read_span(given: str) -> timedelta | None:
    """Such as `2h` or `1 day 12 hours`."""
    text = given.strip().lower()
    if len(text) > 100 or not re.fullmatch(f"(?:{_SPAN})+", text):
        return None
    parts = re.findall(_SPAN, text)
    return sum((timedelta(**{_UNITS[unit[0]]: float(n)}) for n, unit in parts), timedelta())


def read_time(given: str, *, ahead: bool = False) -> datetime:
    """An ISO time, in UTC unless it says otherwise, or a span such as `2h`, back or ahead."""
    cleaned = given.strip()
    try:
        if (span := read_span(cleaned if ahead else re.sub("(?i)ago$", "", cleaned))) is not None:
            return datetime.now(UTC) + (span if ahead else -span)
        iso = re.sub(r" ?(UTC|GMT)$| (?=Z$|[+-][\d:]+$)", "", cleaned.upper()[:100])
        parsed = datetime.fromisoformat(iso)
        return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{clip(given, 60)!r} is not a time. Write one like 2026-08-01T12:00:00Z, or a span "
            "like 2h"
        ) from None


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def did_you_mean(given: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence with a leading space, or nothing if no name is close."""
    spelled = {name.lower(): name for name in known}
    close = difflib.get_close_matches(given.lower(), spelled, n=1, cutoff=cutoff)
    return f" Did you mean {spelled[close[0]]!r}?" if close else ""


def problems(errors: Sequence[Mapping[str, Any]], *under: str) -> str:
    """Pydantic's errors as sentences, without the values, which may be private."""
    return " ".join(
        f"{plain(clip('.'.join(map(str, (*under, *error['loc']))), 80))}: "
        f"{error['msg'].removeprefix('Value error, ')}.".removeprefix(": ")
        for error in errors[:5]
    )
