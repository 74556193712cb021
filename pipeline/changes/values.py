"""One value for each Postgres value, however Debezium or our own query has spelled it."""

import base64
import struct
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from hashlib import md5
from operator import length_hint
from typing import Any, Literal

from pipeline.changes.sent import Sent, Wire
from pipeline.changes.times import EARLIEST, LATEST, to_datetime, to_microseconds
from pipeline.errors import BadRecord
from pipeline.limits import DECIMAL_DIGITS, LIST_ITEMS, TEXT_CHARACTERS

PropertyType = Literal[
    "text", "integer", "float", "decimal", "boolean", "time", "date", "json", "list"
]
# An instant is one of our own times, in microseconds. Other times are stored as ISO text.
ValueType = PropertyType | Literal["instant"]

# What Debezium sends for a large unchanged value, when the replica identity is not full.
UNAVAILABLE = "__debezium_unavailable_value"
_DIGEST = md5(UNAVAILABLE.encode(), usedforsecurity=False).digest()
_UNAVAILABLE_LISTS = [
    [UNAVAILABLE],
    list(UNAVAILABLE.encode()),
    [str(uuid.UUID(bytes=_DIGEST, version=3))],
]
_DAY = 86_400_000_000
_MICROSECONDS = {"days": _DAY, "seconds": 1_000_000, "milliseconds": 1_000, "microseconds": 1}
_ENDLESS = {"POSITIVE_INFINITY": "infinity", "NEGATIVE_INFINITY": "-infinity"}
_NOT_FINITE = _ENDLESS | {name: name for name in ("NaN", "NAN", "Infinity", "-Infinity")}
_ENDLESS_DATES: dict[object, int] = {
    2146033979: LATEST,
    -2147472691: EARLIEST,
    "+5877611-06-21Z": LATEST,
    "-5877611-06-22Z": EARLIEST,
}


@dataclass(frozen=True)
class Unreadable:
    """Stands in for a value. It makes its row a dead letter only if the column is projected."""

    code: str
    problem: str

    def error(self, column: object) -> BadRecord:
        return BadRecord(self.code, f"{column} {self.problem}.")


def is_unavailable(value: object) -> bool:
    return value == UNAVAILABLE or (type(value) is list and value in _UNAVAILABLE_LISTS)


def size_of(values: Iterable[object]) -> int:
    """The characters of their texts, also of those in lists."""
    return sum(size_of(one) if type(one) is list else length_hint(one) for one in values)


def convert(type_: ValueType, value: Any, sent: Sent | None, wire: Wire) -> Any:
    """The value to store, or an Unreadable. NULL and the placeholder pass through."""
    if value is None or type(value) is Unreadable:
        return value
    if is_unavailable(value):
        return UNAVAILABLE
    try:
        return _READERS[type_](value, sent, wire)
    except BadRecord as bad:
        return Unreadable(bad.code, str(bad))
    except (ValueError, TypeError, KeyError, ArithmeticError):
        return Unreadable("bad-value", f"is not {_EXPECTED[type_]}")


def _text(value: Any, sent: Sent | None = None, _: Wire | None = None) -> str:
    if sent and sent.form != "string":
        raise TypeError
    if type(value) in (int, bool):
        return str(value).lower()
    if not isinstance(value, str):
        raise TypeError
    if len(value) > TEXT_CHARACTERS:
        raise BadRecord("too-large", f"is over the limit of {TEXT_CHARACTERS:,} characters")
    return value.encode().decode()  # refuses half of a surrogate pair


def _number(value: Any, sent: Sent | None, wire: Wire) -> Decimal:
    if type(value) is dict:  # a numeric without a fixed scale brings its own
        value, sent = value["value"], Sent("bytes", int(value["scale"]))
    if sent and sent.form not in ("string", "bytes", "float32"):
        raise TypeError
    if type(value) is float and sent and sent.form == "float32":
        number = Decimal(_shortest_single(value))
    elif type(value) in (int, float):
        number = Decimal(repr(value))
    elif sent and sent.form == "bytes":
        data = value if type(value) is bytes else base64.b64decode(value, validate=True)
        number = Decimal(f"{int.from_bytes(data, signed=True)}e{-(sent.scale or 0)}")
    elif value in _NOT_FINITE:
        number = Decimal(_NOT_FINITE[value])
    elif sent or wire.decimals:
        number = Decimal(value)
    else:
        raise BadRecord(  # "1234" is base64 too
            "needs-schema",
            'is a decimal that came without a schema, and needs sent_as = "string", or '
            'sent_as = "bytes" with the scale of the column',
        )
    if number.is_finite() and max(abs(number.adjusted()), len(str(number))) > DECIMAL_DIGITS:
        raise BadRecord("too-large", f"is over the limit of {DECIMAL_DIGITS:,} digits")
    return number


def _shortest_single(value: float) -> str:
    """As Postgres prints a `real`."""
    bits = struct.pack("f", value)
    spellings = (f"{value:.{digits}g}" for digits in range(1, 10))
    return next((text for text in spellings if struct.pack("f", float(text)) == bits), "NaN")


def _decimal(value: Any, sent: Sent | None, wire: Wire) -> str:
    if type(value) is float:
        raise BadRecord("bad-value", 'came as a double, which may be rounded; map it as "float"')
    text = format(_number(value, sent, wire), "f")
    return text.rstrip("0").removesuffix(".") if "." in text else text


def _integer(value: Any, sent: Sent | None, wire: Wire) -> int:
    number = _number(value, sent, wire)
    if number != int(number) or not -(2**63) <= number < 2**63:
        raise ValueError
    return int(number)


def _boolean(value: Any, sent: Sent | None, _: Wire) -> bool:
    return {"true": True, "false": False}[_text(value, sent)]


def _instant(value: Any, sent: Sent | None, wire: Wire) -> int:
    if type(value) is dict:
        return _structured(value)
    if value in _ENDLESS_DATES and (type(value) is str or (sent and sent.form == "days")):
        return _ENDLESS_DATES[value]
    if isinstance(value, str):
        if not value.removeprefix("-").isdecimal():
            return to_microseconds(value[:10] if value[10:] == "Z" else str(value))
        value = int(value)
    if type(value) is not int:
        raise TypeError
    unit = sent or wire.times
    if unit is None:
        raise BadRecord(
            "needs-schema",
            'is a number that came without a unit, and needs sent_as: usually "milliseconds" for '
            'up to timestamp(3), and "microseconds" for a finer one',
        )
    if abs(value) > 9_223_372_036_000_000_000 and unit.form != "microseconds":
        return LATEST if value > 0 else EARLIEST  # infinity, which is alike in every unit
    if unit.form == "nanoseconds":
        return value // 1000
    return to_microseconds(value * _MICROSECONDS[unit.form])


def _structured(parts: dict[str, Any]) -> int:
    if special := parts.get("specialValue"):
        return to_microseconds(_ENDLESS[special])
    hours, minutes, seconds = (parts.get(name) or 0 for name in ("hour", "minute", "second"))
    moment = datetime(parts["year"], parts["month"], parts["day"], tzinfo=UTC) + timedelta(
        hours=hours,
        minutes=minutes,
        seconds=seconds - (parts.get("offsetSeconds") or 0),
        microseconds=(parts.get("nanos") or 0) // 1000,
    )
    return to_microseconds(moment)


def _time(value: Any, sent: Sent | None, wire: Wire) -> str:
    text = to_datetime(_instant(value, sent, wire)).isoformat(timespec="microseconds")
    return text.replace("+00:00", "Z")


def _date(value: Any, sent: Sent | None, wire: Wire) -> str:
    return date.isoformat(to_datetime(_instant(value, sent or Sent("days"), wire)))


def _list(value: Any, *_: object) -> list[Any]:
    """Neo4j stores only flat lists of one type, with no nulls."""
    if type(value) is not list:
        raise TypeError
    if len(value) > LIST_ITEMS:
        raise BadRecord("too-large", f"is over the limit of {LIST_ITEMS:,} items")
    items = [item for item in value if item is not None]
    if all(type(item) is int and -(2**63) <= item < 2**63 for item in items):
        return items
    return [_text(item) for item in items]


_READERS: dict[ValueType, Callable[[Any, Sent | None, Wire], Any]] = {
    "text": _text,
    "json": _text,
    "integer": _integer,
    "float": lambda *given: float(_number(*given)),
    "decimal": _decimal,
    "boolean": _boolean,
    "instant": _instant,
    "time": _time,
    "date": _date,
    "list": _list,
}
_EXPECTED: dict[ValueType, str] = {
    "text": "text",
    "json": "JSON",
    "integer": "an integer of 64 bits",
    "float": "a number",
    "decimal": "a number",
    "boolean": "true or false",
    "instant": "a time between the years 1 and 9999",
    "time": "a time between the years 1 and 9999",
    "date": "a date between the years 1 and 9999",
    "list": "a flat list of texts or integers",
}
