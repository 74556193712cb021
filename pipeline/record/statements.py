"""The SQL that records an outcome, apart from any connection."""

import itertools
import json
import uuid
from collections.abc import Generator, Iterable
from dataclasses import fields
from functools import lru_cache
from typing import Any

from psycopg import sql
from psycopg.types.json import Jsonb

from pipeline.record.outcomes import Cause, Outcome

Row = dict[str, Any]
Columns = tuple[str, ...]
# Yields each statement with its parameters, and is sent whether that gave a row.
Statements = Generator[tuple[bytes, list[Any]], bool, None]

_TABLES = "outcomes", "agent_lineage_links"
_LINK_IDS = uuid.UUID("5d0c8f0e-7f0b-4c55-9d3a-1b6f3c1e8a42")
_LINKS_AT_ONCE = 8


class Tables:
    """Those in `schema`: by default those on the search path, else our own."""

    def __init__(self, schema: str | None) -> None:
        self._schema = schema
        self._names: tuple[str, ...] = ()

    def recording(self, outcome: Outcome, causes: Iterable[Cause]) -> Statements:
        """Nearly always this is one statement, since each costs a round trip."""
        if not self._names:
            yield from self._locate()
        payload = None if outcome.payload is None else Jsonb(outcome.payload)
        row = _given(
            {one.name: getattr(outcome, one.name) for one in fields(outcome)} | {"payload": payload}
        )
        links = [_link(outcome, cause) for cause in causes]
        if (yield self._insert(row, links[:_LINKS_AT_ONCE])):
            del links[:_LINKS_AT_ONCE]
        else:
            ours = f"SELECT FROM {self._names[0]} WHERE outcome_id = $1 AND tenant_id = $2"
            if not (yield ours.encode(), [outcome.outcome_id, outcome.tenant_id]):
                raise ValueError(f"The outcome id {outcome.outcome_id!r} is taken. Choose another.")
        for at in range(0, len(links), _LINKS_AT_ONCE):
            yield self._insert({}, links[at : at + _LINKS_AT_ONCE])

    def _locate(self) -> Statements:
        names = []
        for name in _TABLES:
            query = b"SELECT WHERE to_regclass($1) IS NOT NULL"
            on_path = self._schema is None and (yield query, [name])
            parts = [name] if on_path else [self._schema or "lineage", name]
            names.append(sql.Identifier(*parts).as_string())
        self._names = tuple(names)

    def _insert(self, outcome: Row, links: list[Row]) -> tuple[bytes, list[Any]]:
        statement = _statement(self._names, tuple(outcome), tuple(map(tuple, links)))
        return statement, [value for row in (outcome, *links) for value in row.values()]


@lru_cache(maxsize=512)
def _statement(tables: tuple[str, ...], outcome: Columns, links: tuple[Columns, ...]) -> bytes:
    """Gives a row, and inserts the links, unless the outcome is there already."""
    numbers = itertools.count(1)

    def insert(table: str, columns: Columns, source: str = "") -> str:
        names = sql.SQL(", ").join(map(sql.Identifier, columns)).as_string()
        places = ", ".join(f"${next(numbers)}" for _ in columns)
        return f"INSERT INTO {table} ({names}) SELECT {places} {source} ON CONFLICT DO NOTHING"

    parts = [f"new AS ({insert(tables[0], outcome) + ' RETURNING 1' if outcome else 'SELECT'})"]
    parts += [f"l{at} AS ({insert(tables[1], one, 'FROM new')})" for at, one in enumerate(links)]
    return f"WITH {', '.join(parts)} SELECT FROM new".encode()


def _given(row: Row) -> Row:
    """A column that is left out takes its default, and an adopted table need not have it."""
    return {name: value for name, value in row.items() if value is not None}


def _link(effect: Outcome, cause: Cause) -> Row:
    ends = [effect.tenant_id, cause.outcome_id, cause.relation, effect.outcome_id]
    flow = {"correlation_id": effect.correlation_id} if effect.correlation_id else {}
    context = flow | dict(cause.context)
    return _given(
        {
            "id": uuid.uuid5(_LINK_IDS, json.dumps(ends)),
            "tenant_id": effect.tenant_id,
            "source_id": cause.outcome_id,
            "target_id": effect.outcome_id,
            "relation": cause.relation,
            "context": Jsonb(context) if context else None,
            "created_at": effect.created_at,
        }
    )
