"""Makes a command of `lineage audit` from each declared question."""

import inspect
import re
from collections.abc import Iterator
from enum import StrEnum
from functools import cache
from typing import Annotated, Any, Literal, cast, get_args, get_origin

import typer
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from pipeline.audit import Auditor, TimeRange
from pipeline.audit.across.paging import MOST, Page
from pipeline.audit.contract import Honest
from pipeline.audit.exports import exports_of
from pipeline.audit.questions import QUESTIONS, Question
from pipeline.cli import asking, options
from pipeline.cli.asking import Format
from pipeline.cli.pages import show
from pipeline.errors import CannotRun
from pipeline.text import problems

_REQUIRED = inspect.Parameter.empty
_LAST = " since until limit cursor wait "
# Answers speak of flows and outcomes, so people type those words.
_ALIASES = {"correlation_id": ["--flow"], "entity_id": ["--outcome"]}
_All = Annotated[bool, typer.Option("--all", help="All pages at once.")]
_Since = Annotated[
    str | None, typer.Option(help="Only outcomes from this ISO time, or age such as 2h.")
]
_Until = Annotated[str | None, typer.Option(help="Only outcomes before this time.")]
_Svg = Annotated[bool, typer.Option("--svg", help="Print its picture as SVG.")]
_Strict = Annotated[bool, typer.Option("--strict", help="Exit with 1 unless it is clean.")]


class _Listing(StrEnum):
    text = "text"
    json = "json"
    csv = "csv"


_Table = Annotated[_Listing, typer.Option("--format", help="Text is for people.")]


@cache
def commands() -> dict[str, Any]:
    app = typer.Typer(add_completion=False)
    for question in QUESTIONS:
        summary = (inspect.getdoc(question) or "").partition("\n\n")[0]
        if question.finding:
            summary += f" Exits 1 {question.finding}."
        app.command(question.name.replace("_", "-"), help=summary)(_command(question))
    return dict(typer.main.get_group(app).commands)


def _command(question: type[Question]) -> Any:
    def command(
        tenant: str,
        as_json: bool,
        output: Any,
        format_: Format = Format.text,
        svg: bool = False,
        strict: bool = False,
        all_pages: bool = False,
        **given: Any,
    ) -> None:
        asked = _parsed(question, given)
        with asking.auditor(tenant) as auditor:
            answer = _whole(asked, auditor) if all_pages else asked.ask(auditor)
        asking.deliver(
            answer, show, Format.svg if svg else Format(format_), as_json, output, strict
        )

    parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=type_)
        for name, type_, default in _parameters(question)
    ]
    command.__annotations__ = {one.name: one.annotation for one in parameters}
    vars(command)["__signature__"] = inspect.Signature(parameters)
    return command


def _whole(asked: Question, auditor: Auditor) -> Honest:
    """All pages as one, which is as fresh as the first."""
    asked = asked.model_copy(update={"limit": MOST})
    whole = page = cast(Page, asked.ask(auditor))
    while page.next_cursor:
        asked = asked.model_copy(update={"cursor": page.next_cursor, "wait": None})
        whole.extend(page := cast(Page, asked.ask(auditor)))
    return whole


def _parameters(question: type[Question]) -> Iterator[tuple[str, Any, Any]]:
    yield "tenant", options.Tenant, _REQUIRED
    for name, field in sorted(
        question.model_fields.items(),
        key=lambda f: (not f[1].is_required(), _LAST.find(f" {f[0]} ")),
    ):
        if TimeRange in get_args(field.annotation):
            yield from (("since", _Since, None), ("until", _Until, None))
        else:
            default = _REQUIRED if field.is_required() else field.get_default()
            yield name, _annotation(name, field, name in question.positional), default
    formats = exports_of(question.answer)
    if issubclass(question.answer, Page):
        yield from (("all_pages", _All, False), ("format_", _Table, _Listing.text))
    elif len(formats) > 2:
        yield "format_", asking.As, Format.text
    elif "svg" in formats:
        yield "svg", _Svg, False
    yield from (("output", asking.Output, None), ("as_json", options.Json, False))
    if "verdict" in question.answer.model_fields:
        yield "strict", _Strict, False


def _annotation(name: str, field: FieldInfo, positional: bool) -> Any:
    """Only its plain type: the question checks the rest."""
    type_: Any = field.annotation
    if get_origin(type_) is Literal:
        type_ = cast(Any, StrEnum)(name, get_args(type_))
    elif get_origin(type_) is list:
        type_ = list[str]
    else:
        type_ = next((one for one in (type_, *get_args(type_)) if one in (bool, int, float)), str)
    given: dict[str, Any] = {"help": field.description}
    if type_ is str:
        given["callback"] = options.text
    if positional:
        return Annotated[type_, typer.Argument(metavar=name.upper(), **given)]
    return Annotated[type_, typer.Option(_flag(name), *_ALIASES.get(name, []), **given)]


def _parsed(question: type[Question], given: dict[str, Any]) -> Question:
    if "time_range" in question.model_fields:
        times = given.pop("since"), given.pop("until")
        start, end = (options.parse_time(time) if time else None for time in times)
        if start and end and end < start:
            raise CannotRun("--until lies before --since.")
        given["time_range"] = TimeRange(start=start, end=end) if start or end else None
    plain = {name: str(one) if isinstance(one, StrEnum) else one for name, one in given.items()}
    try:
        return question(**plain)
    except ValidationError as error:
        flags = "|".join(name for name in question.model_fields if name not in question.positional)
        said = re.sub(
            rf"(?<![\w'-])({flags})\b(?![\w'-])",
            lambda found: _flag(found[0]),
            problems(error.errors()),
        )
        raise CannotRun(said) from None


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
