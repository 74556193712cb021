"""The SQL that records an outcome, apart from any connection. `lineage.record` does the same."""

import hashlib
import itertools
import json
import uuid
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any, TypeVar

import psycopg
from psycopg import sql
from psycopg.types.json import Jsonb

from pipeline.record import storable
from pipeline.record.outcomes import Cause, Outcome
from pipeline.record.statuses import USUAL, result_of
from pipeline.record.storable import ID_CHARACTERS, TEXT_CHARACTERS

T = TypeVar("T")
Row = dict[str, Any]
Columns = tuple[str, ...]
Statement = tuple[str, list[Any]]
# Yields each statement, and is sent its first row or thrown its error.
Statements = Generator[Statement, Any, T]

_LINKS_AT_ONCE = 8
_IDENTITY = ("outcome_id", "tenant_id", "created_at")
_TEXTS = {"status": ID_CHARACTERS, "summary": TEXT_CHARACTERS}
_UNFINISHED = [word for word, result in USUAL.items() if result == "unfinished"]
_LOCATE = """SELECT format('%I.%I', nspname, relname), has_table_privilege(c.oid, 'UPDATE'),
        EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'lineage_finish'),
        NOT EXISTS (
            SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indnkeyatts = 1),
        ARRAY(SELECT DISTINCT name FROM pg_policy, unnest('{request.jwt.claims}' || ARRAY(
            SELECT found[1] FROM regexp_matches(
                concat(pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)),
                'current_setting[(]''([^''.]+[.][^'']+)', 'g') found)) name WHERE polrelid = c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = coalesce(
        CASE WHEN $1::text IS NULL THEN to_regclass($2) END,
        to_regclass(format('%I.%I', coalesce($1, 'lineage'), $2)))"""


def locate(schema: str | None) -> Statements["Tables"]:
    """Those in `schema`: by default those on the search path, else our own."""
    found = []
    for name in "outcomes", "agent_lineage_links":
        if not (row := (yield _LOCATE, [schema, name])):
            raise psycopg.errors.UndefinedTable(f"There is no table {name}. Run `lineage setup`.")
        found.append(row)
    (outcomes, may_update, ours, doubles, settings), (links, *_, more) = found
    return Tables(outcomes, links, may_update, ours, doubles, frozenset(settings + more))


@dataclass(frozen=True)
class Tables:
    outcomes: str
    links: str
    may_update: bool
    ours: bool  # then a trigger lets whoever may insert a row finish it
    takes_doubles: bool  # as a table does whose primary key also holds a time
    guarded_by: frozenset[str]  # the settings that their row-level security may read

    def recording(
        self, outcome: Outcome, causes: Sequence[Cause], first: int = 1
    ) -> Statements[str]:
        """Returns the id that it has in the table. A new outcome nearly always takes one
        statement, since each costs a round trip."""
        before: list[Cause] = []
        for number, attempt in itertools.islice(attempts(outcome), first - 1, None):
            links = [_link(attempt, cause) for cause in (*before, *causes)]
            found = (yield from self.stored(attempt)) if self.takes_doubles else None
            if not found and (yield self._insert(_row(attempt), links[:_LINKS_AT_ONCE])):
                yield from self._add(links[_LINKS_AT_ONCE:])
                break
            if not (found := found or (yield from self.stored(attempt))):
                raise taken(attempt)
            status, equal = found
            unfinished = result_of(status) == "unfinished"
            late = result_of(attempt.status) == "unfinished" and not unfinished
            if equal or late or (unfinished and (yield from self.finishing(attempt))):
                yield from self._add_missing(links[len(before) :])
                break
            context = {"finishes": True} if unfinished else {"next_attempt": number + 1}
            before = [Cause(attempt.outcome_id, "contributed-to", context)]
        return attempt.outcome_id

    def stored(self, outcome: Outcome) -> Statements[tuple[str | None, bool] | None]:
        """The status of the row with this id, and whether it has all that the outcome says."""
        given = {n: v for n, v in _row(outcome).items() if n not in (*_IDENTITY, "ended_at")}
        equal = [
            f"{_name(name)}{'::jsonb' * isinstance(value, Jsonb)} = ${number}"
            for number, (name, value) in enumerate(given.items(), 3)
        ]
        found = yield (
            f"""SELECT tenant_id = $2, to_jsonb(o) ->> 'status', {" AND ".join(equal) or "true"}
            FROM {self.outcomes} o WHERE outcome_id = $1""",
            [outcome.outcome_id, outcome.tenant_id, *given.values()],
        )
        if found and not found[0]:
            raise taken(outcome)
        return (found[1], bool(found[2])) if found else None

    def finishing(self, outcome: Outcome) -> Statements[bool]:
        """Returns whether there was an unfinished row, and this role could finish it."""
        row = _row(outcome)
        row.setdefault("status", None)
        changed = [name for name in row if name not in _IDENTITY]
        if self.ours:
            yield "SELECT set_config('lineage.finishing', $1::text[]::text, true)", [changed]
            added = yield self._insert(row, [])
            (done,) = yield "SELECT current_setting('lineage.finishing') = 'done'", []
            return bool(added or done)
        if not self.may_update:
            return False
        places = ", ".join(f"{_name(name)} = ${at}" for at, name in enumerate(changed, 4))
        yield "SAVEPOINT finishing", []
        try:
            done = yield (
                f"""UPDATE {self.outcomes} SET {places} WHERE outcome_id = $1 AND tenant_id = $2
                AND translate(lower(trim(status::text)), ' -', '__') = ANY ($3) RETURNING 1""",
                [outcome.outcome_id, outcome.tenant_id, _UNFINISHED, *map(row.get, changed)],
            )
        except (psycopg.ProgrammingError, psycopg.IntegrityError, psycopg.NotSupportedError):
            done = yield "ROLLBACK TO finishing", []  # such as by a trigger against updates
        return bool(done)

    def linking(self, outcome: Outcome, causes: Sequence[Cause]) -> Statements[None]:
        yield from self._add([_link(outcome, cause) for cause in causes])

    def _add(self, links: list[Row]) -> Statements[None]:
        for at in range(0, len(links), _LINKS_AT_ONCE):
            yield self._insert({}, links[at : at + _LINKS_AT_ONCE])

    def _add_missing(self, links: list[Row]) -> Statements[None]:
        """Another writer may have stored one under another id."""
        ends = "tenant_id", "source_id", "target_id", "relation"
        same = " AND ".join(f"{name} = ${number}" for number, name in enumerate(ends, 1))
        for link in links:
            if not (yield f"SELECT 1 FROM {self.links} WHERE {same}", [link[end] for end in ends]):
                yield self._insert({}, [link])

    def _insert(self, outcome: Row, links: list[Row]) -> Statement:
        statement = _statement(self.outcomes, self.links, tuple(outcome), tuple(map(tuple, links)))
        return statement, [value for row in (outcome, *links) for value in row.values()]


def attempts(outcome: Outcome) -> Iterator[tuple[int, Outcome]]:
    """The outcome under the id of its first attempt, its second, and so on."""
    yield 1, outcome
    for number in itertools.count(2):
        yield number, replace(outcome, outcome_id=id_beside(outcome, number))


def id_beside(outcome: Outcome, number: int) -> str:
    return str(_hashed([str(outcome.tenant_id), str(outcome.outcome_id), number]))


def taken(outcome: Outcome) -> ValueError:
    return ValueError(f"The outcome id {outcome.outcome_id!r} is taken. Choose another.")


@lru_cache(maxsize=512)
def _statement(outcomes: str, table: str, outcome: Columns, links: tuple[Columns, ...]) -> str:
    """Gives a row, and inserts the links, unless the outcome is there already."""
    numbers = itertools.count(1)

    def insert(table: str, columns: Columns, source: str = "") -> str:
        names = ", ".join(map(_name, columns))
        places = ", ".join(f"${next(numbers)}" for _ in columns)
        return f"INSERT INTO {table} ({names}) SELECT {places} {source} ON CONFLICT DO NOTHING"

    parts = [f"new AS ({insert(outcomes, outcome) + ' RETURNING 1' if outcome else 'SELECT'})"]
    parts += [f"l{at} AS ({insert(table, one, 'FROM new')})" for at, one in enumerate(links)]
    return f"WITH {', '.join(parts)} SELECT 1 FROM new"


def _name(column: str) -> str:
    return sql.Identifier(column).as_string()


def _row(outcome: Outcome) -> Row:
    row = _given({one.name: getattr(outcome, one.name) for one in fields(outcome)})
    row |= {name: storable.text(row[name], limit) for name, limit in _TEXTS.items() if name in row}
    return row | ({"payload": Jsonb(storable.json(row["payload"]))} if "payload" in row else {})


def _given(row: Row) -> Row:
    """A column that is left out takes its default, and an adopted table need not have it."""
    return {name: value for name, value in row.items() if value is not None}


def _link(effect: Outcome, cause: Cause) -> Row:
    ends = {  # in the order in which Postgres writes them
        "relation": cause.relation,
        "source_id": cause.outcome_id,
        "target_id": effect.outcome_id,
        "tenant_id": effect.tenant_id,
    }
    flow = {"correlation_id": effect.correlation_id} if effect.correlation_id else {}
    context = flow | dict(cause.context)
    return _given(
        {
            "id": _hashed({name: str(value) for name, value in ends.items()}),
            **ends,
            "context": Jsonb(storable.json(context)) if context else None,
            "created_at": effect.created_at,
        }
    )


def _hashed(value: object) -> uuid.UUID:
    digest = hashlib.sha256(json.dumps(value, ensure_ascii=False).encode()).digest()
    return uuid.UUID(bytes=digest[:16])
