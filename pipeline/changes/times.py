"""Times travel as microseconds since 1970 in UTC, which is exact and quick to send to Neo4j."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
EARLIEST = (datetime.min.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
LATEST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
# Postgres's infinities, as text and as Debezium spells them. Few clients could read them back
# from Neo4j, so they become the ends of the range that every client can.
_INFINITIES: dict[object, int] = {
    "infinity": LATEST,
    "-infinity": EARLIEST,
    "+292278994-08-16T23:00:00Z": LATEST,
    "-292275055-05-16T23:00:00Z": EARLIEST,
    2**63 - 1: LATEST,
    -(2**63): EARLIEST,
    9223372036825200000: LATEST,
    -9223372036832400000: EARLIEST,
}


def to_microseconds(value: object) -> int:
    """Read ISO text, a datetime or microseconds. A time without a zone is in UTC."""
    if type(value) is str:
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            value = _INFINITIES.get(value)
    if type(value) is datetime:
        value = ((value if value.tzinfo else value.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND
    if type(value) is int:
        if EARLIEST <= value <= LATEST:
            return value
        if value in _INFINITIES:
            return _INFINITIES[value]
    raise ValueError("is not a time between the years 1 and 9999")


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)
