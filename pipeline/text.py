"""Showing users' text, and our own counts and times, to a person."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

# Control characters, those that reorder or break a line, and those that XML cannot hold.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def plain(value: object) -> str:
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(value))


def clip(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[: characters - 1] + "…"


def moment(value: datetime | None) -> str:
    return "unknown" if value is None else f"{value:%Y-%m-%d %H:%M:%S} UTC"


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
