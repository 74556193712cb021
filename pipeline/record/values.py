"""The values in a tool's arguments or result by which one step can be traced to another."""

import ast
import json
import re
from collections import ChainMap
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

MOST = 2_000  # of one result
_DEPTH, _CHARACTERS, _LITERAL = 32, 500_000, 20_000

_ID_KEY = re.compile(r"(?i:(^|[_ -])(u?u?id|number|no|ref|code|sku|email)s?$)|[a-z](Id|ID)s?$")
_TOKEN = re.compile(r"(?<![\w@.+-])(?=[\w.+-]*[\d@])[\w@.+-]{4,128}", re.ASCII)
# Dates, decimals, and such as 20th or 500mg.
_NO_ID = re.compile(r"\d{4}-\d\d-\d\d(T.*)?|\d+\.\d+Z?|\d{1,3}[a-z]{1,3}")
_YEAR = re.compile(r"(19|20)\d\d")
_DECIMAL = re.compile(r"-?\d{1,15}\.\d{1,6}")


class Values(NamedTuple):
    """An identifier stands for one thing. An amount may be equal by chance."""

    identifiers: set[str]
    amounts: set[str]

    def without(self, other: "Values") -> "Values":
        return Values(self.identifiers - other.identifiers, self.amounts - other.amounts)


def parsed(value: Any) -> Any:
    """A text that holds JSON, or what Python prints for a dict, as that."""
    if not (isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"')):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        pass
    try:
        return ast.literal_eval(value.strip()) if len(value) < _LITERAL else value
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value


def in_arguments(arguments: Any) -> Values:
    found = Values(set(), set())
    _collect(arguments, "", found, False, _DEPTH)
    return found


def in_result(result: Any) -> Values:
    """Also what only may be an identifier: the arguments that take it up will tell."""
    found = Values(set(), set())
    _collect(result, "", found, True, _DEPTH)
    return found


def named(arguments: Any, took: Values) -> set[tuple[str, str]]:
    """The identifiers among the arguments, each with its key. A lone argument's key is empty."""
    found: set[tuple[str, str]] = set()
    pending = [("", parsed(arguments), _DEPTH)]
    while pending and len(found) < MOST:
        key, value, depth = pending.pop()
        if isinstance(value, dict):
            pending += [(str(k), parsed(one), depth - 1) for k, one in value.items() if depth]
        elif isinstance(value, list):
            pending += [(key, one, depth - 1) for one in value if depth]
        elif (text := as_value(value)) and len(text) <= 128:
            is_number = text in took.amounts and text.isdecimal()
            if _is_id(key) or is_number or text in took.identifiers:
                found.add((as_key(key), text))
    return found


def as_key(name: str) -> str:
    """`orderId` is `order_id`."""
    return re.sub(r"[_ -]", "", name.lower())


def as_value(value: Any) -> str:
    """7731 and "#7731" are "7731". It is empty for what can be no identifier."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip().lstrip("#").lower() if type(value) in (str, int) else ""


def stands_out(text: str) -> bool:
    return in_text(text) == {text}


def in_text(text: str) -> set[str]:
    tokens = {one.strip(".+-") for one in _TOKEN.findall(text, 0, _CHARACTERS)}
    return {
        one.lower()
        for one in tokens
        if len(one) > 3
        and not (one[0].isdigit() and (_NO_ID.fullmatch(one) or _YEAR.fullmatch(one)))
    }


def _collect(value: Any, key: str, found: Values, generous: bool, depth: int) -> None:
    if not depth or len(found.identifiers) + len(found.amounts) >= MOST:
        return
    if isinstance(value, str):
        if (inner := parsed(value)) is not value:
            _collect(inner, key, found, generous, depth - 1)
        elif _DECIMAL.fullmatch(value):
            _amount(float(value), key, found)
        elif value:
            capitals = generous and len(value) > 4 and value.isupper() and value.isalpha()
            if len(value) <= 128 and (capitals or _is_id(key) or _YEAR.fullmatch(value)):
                found.identifiers.add(value.strip().lower())
            found.identifiers.update(in_text(value))
    elif isinstance(value, dict | Mapping):
        for name, one in value.items():
            name = str(name)
            if generous and not name.replace("_", "").isalpha():  # a map by id
                found.identifiers.update(in_text(name))
            _collect(one, name, found, generous, depth - 1)
    elif isinstance(value, list | tuple):
        for one in value:
            _collect(one, key, found, generous, depth - 1)
    elif isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e30:
        whole, is_id = value == int(value), _is_id(key)
        if whole and (is_id or (generous and value >= 1_000)):
            found.identifiers.add(_small_id(int(value), key))
        if not is_id:
            _amount(value, key, found)


def _small_id(number: int, key: str) -> str:
    """Each table has a row 1."""
    return str(number) if number >= 100 else f"{key.lower()}={number}"


def _amount(number: float, key: str, found: Values) -> None:
    """A small whole number says something only together with its name."""
    if number != int(number):
        found.amounts.add(repr(number))
    elif abs(number) >= 10:
        found.amounts.add(
            f"{int(number)}" if abs(number) >= 100 else f"{key.lower()}={int(number)}"
        )


@lru_cache(maxsize=4_096)
def _is_id(key: str) -> bool:
    return bool(_ID_KEY.search(key[-40:]))


class Holders:
    """Which earlier results of one run held which values."""

    def __init__(self) -> None:
        self._latest: dict[str, str] = {}
        self._only: dict[str, str | None] = {}  # None where several held the amount

    def add(self, outcome_id: str, gave: Values) -> None:
        self._latest |= dict.fromkeys(gave.identifiers, outcome_id)
        self._only |= {one: None if one in self._only else outcome_id for one in gave.amounts}

    def of(self, took: Values, *outer: "Holders") -> list[str]:
        """Each value is looked for here, and then further out."""
        latest = ChainMap(*(one._latest for one in (self, *outer)))
        only = ChainMap(*(one._only for one in (self, *outer)))
        found = {*map(latest.get, took.identifiers), *map(only.get, took.amounts)}
        return sorted(filter(None, found))
