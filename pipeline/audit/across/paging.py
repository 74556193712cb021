"""What the questions about many flows share: a period, and an answer that comes in pages."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from pipeline.audit.contract import STRICT, Honest, Id, Moment
from pipeline.audit.reading import Reading
from pipeline.changes.times import EARLIEST, LATEST, to_microseconds
from pipeline.text import read_time

T = TypeVar("T")
Place = tuple[int, str]  # of an item in its list

MOST = 10_000  # on one page
UNDATED = LATEST + 1  # what has no time comes last


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it must not hold a NUL")
    return text


def _cursor(place: Place) -> str:
    """A shell, an address and a spreadsheet all take it as it is."""
    return "c" + urlsafe_b64encode(f"{place[0]}:{place[1]}".encode()).decode().rstrip("=")


def _place_in(cursor: str) -> Place:
    with suppress(ValueError):
        text = urlsafe_b64decode(cursor[1:] + "==").decode()
        if cursor[0] == "c" and (found := re.fullmatch(r"(?s)(-?[0-9]{1,18}):(.*)", text)):
            return int(found[1]), found[2]
    raise ValueError("pass the next_cursor of an earlier page")


def _is_cursor(cursor: str) -> str:
    _place_in(cursor)
    return cursor


_Cursor = Annotated[str, Field(min_length=1, max_length=30_000), AfterValidator(_is_cursor)]
Name = Annotated[Id, AfterValidator(_without_nul)]
_When = Annotated[Moment, BeforeValidator(lambda v: read_time(v) if isinstance(v, str) else v)]


class Period(BaseModel):
    """An outcome without a time is in no period. Without one, it is covered like any other."""

    model_config = STRICT

    since: _When | None = Field(None, description="From this ISO time, or age such as 7d.")
    until: _When | None = Field(None, description="Up to, and not including, this time.")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.since and self.until and self.until < self.since:
            raise ValueError("until lies before since")
        return self

    @property
    def is_all_time(self) -> bool:
        return not (self.since or self.until)

    @property
    def ends(self) -> tuple[int, int]:
        """Its first and last microsecond."""
        return (
            to_microseconds(self.since) if self.since else EARLIEST,
            to_microseconds(self.until) - 1 if self.until else LATEST,
        )


class Paged(BaseModel):
    model_config = STRICT

    cursor: _Cursor | None = Field(None, description="An earlier `next_cursor`.")
    limit: int = Field(1_000, ge=1, le=MOST, description="The most to list.")

    @property
    def after(self) -> Place | None:
        return _place_in(self.cursor) if self.cursor else None

    def page(self, placed: Iterable[tuple[Place, T]]) -> tuple[list[T], str | None]:
        """Of items in order, it reads only as many as it needs. Also gives the next cursor."""
        after = self.after
        found = [*islice((p for p in placed if not after or p[0] > after), self.limit + 1)]
        last = found[self.limit - 1][0] if len(found) > self.limit else None
        return [item for _, item in found[: self.limit]], last and _cursor(last)


class Page(Honest):
    listed: ClassVar[str]  # the field with its items
    columns: ClassVar[tuple[str, ...]]  # of its CSV

    next_cursor: str | None = Field(description="For the next page, if there is one.")
    no_outcomes: bool = Field(False, description="Whether the tenant is known to have none at all.")

    def caveats(self) -> list[str]:
        hint = f"The tenant {self.tenant_id} has no outcomes at all. Check its name."
        return [hint] * self.no_outcomes + super().caveats()

    def extend(self, following: Self) -> None:
        getattr(self, self.listed).extend(getattr(following, self.listed))
        self.next_cursor = following.next_cursor
        if self.amendments is not None:
            self.amendments += [a for a in following.amendments or () if a not in self.amendments]
        cuts = [limit for limit in self.truncated_by if limit not in ("page", "flows")]
        self.truncated_by = [*dict.fromkeys(cuts + following.truncated_by)]

    def lines(self) -> Iterator[dict[str, Any]]:
        """For its CSV."""
        return map(dict, getattr(self, self.listed))


def page_of(reading: Reading, cursor: str | None) -> dict[str, Any]:
    """The fields that every page has."""
    reading.cut("page", cursor)
    return dict(reading.honest) | {"next_cursor": cursor}


def in_places(items: Iterable[T], place: Callable[[T], Place]) -> list[tuple[Place, T]]:
    return sorted(((place(item), item) for item in items), key=lambda placed: placed[0])


def time_place(time: datetime | None) -> int:
    return to_microseconds(time) if time else UNDATED
