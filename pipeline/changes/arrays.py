"""What Debezium makes of an array of several dimensions."""

import re

from pipeline.changes.mapping import Row
from pipeline.changes.values import Unreadable

_JAVA_ARRAY = re.compile(r"\[+(L[\w.]+;|[A-Z])@[0-9a-f]{1,8}")
_GARBLED = Unreadable("incomplete", "came as Debezium sends an array of several dimensions")


def without_garbled(row: Row) -> Row:
    """Each inner array comes as its address in Java, or among integers as NULL.

    A flat list can look the same, and only Postgres can tell which it is.
    """
    garbled = [name for name, value in row.items() if type(value) is list and _is_garbled(value)]
    return row | dict.fromkeys(garbled, _GARBLED) if garbled else row


def _is_garbled(items: list[object]) -> bool:
    return bool(items) and (
        all(item is None for item in items)
        or all(type(item) is str and _JAVA_ARRAY.fullmatch(item) for item in items)
    )
