"""How a record's columns were sent, where a value alone does not show it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple


class Sent(NamedTuple):
    """A unit of time, or `string`, `bytes`, `float32`, or `other` for what we cannot read.

    `binary` is bytes of which the schema does not say that they are a decimal.
    """

    form: str
    scale: int | None = None  # of a decimal in bytes


@dataclass(frozen=True)
class Wire:
    """`times` and `decimals` hold for columns that are not listed. None means unknown."""

    columns: Mapping[str, Sent] = field(default_factory=dict)
    times: Sent | None = None
    decimals: Sent | None = None
    # Of nullable columns. Converters write a column's default for NULL, unless told otherwise.
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def keeping_nulls(self) -> "Wire":
        return replace(self, defaults={}) if self.defaults else self


STRING = Sent("string")
BINARY = Sent("binary")
# Our connector is told to send them so, and our own queries give text.
OURS = Wire(times=Sent("microseconds"), decimals=STRING)
UNKNOWN = Wire()

_UNITS = {
    "io.debezium.time.Date": "days",
    "io.debezium.time.Timestamp": "milliseconds",
    "io.debezium.time.MicroTimestamp": "microseconds",
    "io.debezium.time.NanoTimestamp": "nanoseconds",
    "org.apache.kafka.connect.data.Date": "days",
    "org.apache.kafka.connect.data.Timestamp": "milliseconds",
    # Avro's logical types
    "date": "days",
    "timestamp-millis": "milliseconds",
    "timestamp-micros": "microseconds",
    "timestamp-nanos": "nanoseconds",
    "local-timestamp-millis": "milliseconds",
    "local-timestamp-micros": "microseconds",
    "local-timestamp-nanos": "nanoseconds",
}
_DECIMALS = ("org.apache.kafka.connect.data.Decimal", "decimal")


def described(columns: Mapping[str, tuple[Any, Any, Any]], defaults: Mapping[str, Any]) -> Wire:
    """From each column's type, logical name and parameters in a Kafka Connect schema."""
    found = {}
    for column, (type_, name, parameters) in columns.items():
        if name in _UNITS:
            found[column] = Sent(_UNITS[name])
        elif name in _DECIMALS:
            found[column] = Sent("bytes", int(parameters["scale"]))
        elif type_ in ("float", "float32"):
            found[column] = Sent("float32")
        elif type_ in ("bytes", "fixed") and not name:
            found[column] = BINARY
        elif type_ == "bytes" or (name and type_ in ("int", "long", "int32", "int64")):
            found[column] = Sent("other")  # bits, a time of day, an interval
    given = {column: value for column, value in defaults.items() if value is not None}
    return Wire(found, decimals=STRING, defaults=given)
