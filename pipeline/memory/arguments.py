"""What a caller may send. Anything else is refused by name, before a database sees it."""

import functools
import inspect
import json
import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any, Concatenate, ParamSpec, TypeVar, get_type_hints

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    create_model,
)

from pipeline.errors import BadInput, Forbidden
from pipeline.limits import NAME_CHARACTERS
from pipeline.text import plain, problems

TEXT_CHARACTERS = 100_000
JSON_CHARACTERS = 262_144
JSON_DEPTH = 32
PARTS = 100  # relationships of an entity, or steps of a trace, in one call

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def _storable(text: str) -> str:
    if _UNSTORABLE.search(text):
        raise ValueError("must not hold a NUL or half of a surrogate pair")
    return text


def _tidy(value: object) -> object:
    """Ids often come as numbers, and names with spaces around them or accents apart."""
    text = str(value) if type(value) is int else value
    return unicodedata.normalize("NFC", text).strip() if isinstance(text, str) else text


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


def upper_snake(value: object) -> object:
    """`worksAt`, `works at` and `WORKS_AT` are one type."""
    if not isinstance(value, str) or len(value) > 2 * NAME_CHARACTERS:
        return value
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s_-]+", "_", value.strip()).upper()


def _iso(value: object) -> object:
    """Pydantic would take 20260301 or 2025 for seconds since 1970, and refuse an offset of +01."""
    if not isinstance(value, str) or re.fullmatch(r"\d{9,}(\.\d+)?", value.strip()):
        return value
    try:
        return datetime.fromisoformat(value.strip().upper())
    except ValueError:
        raise ValueError("must be an ISO time, such as 2026-03-01T09:30:00Z") from None


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("must lie in the years 1 to 9999") from None


def storable_json(value: T) -> T:
    level: list[Any] = [value]
    for _ in range(JSON_DEPTH + 1):
        _storable("".join(item for item in level if isinstance(item, str)))
        level = [
            inner
            for item in level
            if isinstance(item, dict | list | tuple)
            for inner in ((*item, *item.values()) if isinstance(item, dict) else item)
        ]
        if len(level) > JSON_CHARACTERS:
            raise ValueError(f"is over the limit of {JSON_CHARACTERS:,} characters")
    if level:
        raise ValueError(f"is nested over the limit of {JSON_DEPTH} levels")
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError):
        raise ValueError("must be JSON: no NaN, and no object of another type") from None
    if len(text) > JSON_CHARACTERS:
        raise ValueError(f"is over the limit of {JSON_CHARACTERS:,} characters")
    return json.loads(text)  # type: ignore[no-any-return]


def lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _blank_is_none(value: object) -> object:
    return None if isinstance(value, str) and not value.strip() else value


Unset = BeforeValidator(_blank_is_none)  # clients send a blank for what they mean to leave out
_Short = Annotated[str, Field(min_length=1, max_length=NAME_CHARACTERS), AfterValidator(_storable)]
Name = Annotated[_Short, BeforeValidator(_tidy)]
Kind = Annotated[_Short, BeforeValidator(upper_snake)]
LongName = Annotated[
    str, Field(min_length=1, max_length=1024), AfterValidator(_storable), BeforeValidator(_tidy)
]
Text = Annotated[str, Field(max_length=TEXT_CHARACTERS), AfterValidator(_storable)]
Words = Annotated[Text, AfterValidator(_not_blank)]
Json = Annotated[Any, AfterValidator(storable_json)]
JsonObject = Annotated[dict[str, Any], AfterValidator(storable_json)]
Confidence = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Moment = Annotated[datetime, BeforeValidator(_iso), AfterValidator(_in_utc)]
UserIdentifier = Annotated[LongName, Field(description="`tenant:subject`")]
Shared = Annotated[bool, Field(description="For all users of the tenant, and not this one alone.")]
AllUsers = Annotated[bool, Field(description="Include every user's private things.")]


def subject_of(tenant: str, user_identifier: str) -> str:
    prefix = f"{tenant}:"
    subject = user_identifier.removeprefix(prefix).strip()
    if ":" in user_identifier and not user_identifier.startswith(prefix):
        raise Forbidden(f"user_identifier: must begin with {plain(prefix)}, the caller's tenant.")
    if ":" not in user_identifier or not 0 < len(subject) <= NAME_CHARACTERS:
        raise BadInput(
            f"user_identifier: must be {plain(prefix)} and a subject "
            f"of 1 to {NAME_CHARACTERS} characters."
        )
    return subject


@functools.cache
def arguments_of(method: Callable[..., Any]) -> type[BaseModel]:
    """A method's keyword arguments as a model, which is also the body of its route."""
    hints = get_type_hints(method, include_extras=True)
    fields: dict[str, Any] = {
        name: (hints[name], ... if one.default is one.empty else one.default)
        for name, one in inspect.signature(method).parameters.items()
        if one.kind is one.KEYWORD_ONLY
    }
    title = method.__name__.title().replace("_", "") + "Request"
    return create_model(title, __config__=ConfigDict(extra="forbid"), **fields)


def checked(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], T]:
    @functools.wraps(method)
    def call(self: S, /, *positional: P.args, **named: P.kwargs) -> T:
        if positional:
            raise TypeError(f"{method.__name__} takes its arguments by name")
        try:
            named.update(arguments_of(method).model_validate(named))
        except ValidationError as error:
            raise BadInput(problems(error.errors())) from None
        return method(self, *positional, **named)

    return call
