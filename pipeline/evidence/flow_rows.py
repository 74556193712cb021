"""A flow's rows as Postgres has them, and how they differ from those of a bundle."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from typing import Literal

from psycopg import sql
from pydantic import BaseModel

from pipeline.errors import CannotRun
from pipeline.evidence.archive import MOST_BYTES
from pipeline.evidence.scopes import Scope, among
from pipeline.postgres import rows
from pipeline.postgres.connection import scalar
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.reconcile.sides import Source

# By table and key, each whole row as JSON.
FlowRows = dict[str, dict[str, str]]

TABLES = OUTCOMES.name, LINKS.name


class Change(BaseModel):
    kind: Literal["changed", "deleted", "added"]
    table: str
    key: str
    columns: list[str] = []


def read(source: Source, scope: Scope, also: Mapping[str, Iterable[str]]) -> FlowRows:
    """From one snapshot. `also` has further keys, whose rows count if they are the tenant's."""
    if not set(TABLES) <= source.tables.keys():
        raise CannotRun("A bundle needs both the outcomes and the links in Postgres.")
    outcomes, links = (source.tables[name] for name in TABLES)
    chosen: list[list[sql.Composable]] = [[scope.outcomes(outcomes)], scope.links(outcomes, links)]
    found: FlowRows = {name: {} for name in TABLES}
    size = 0
    with source.postgres.transaction():
        source.postgres.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        for table, conditions in zip((outcomes, links), chosen, strict=True):
            name = table.table.name
            named = scope.of_tenant(table, among(table, table.table.key[0], also.get(name, ())))
            for where in *conditions, named:
                with closing(rows.whole(source.postgres, table, where)) as reading:
                    for key, row in reading:
                        size += 0 if key in found[name] else len(row)
                        if size > MOST_BYTES:
                            raise CannotRun(f"The flow's rows are over {MOST_BYTES:,} bytes.")
                        found[name][key] = row
    return found


def file_of(table: str) -> str:
    return f"rows/{table}.jsonl"


def to_files(found: FlowRows) -> dict[str, bytes]:
    """Each row stays as Postgres wrote it, so that no number is rounded."""
    return {
        file_of(table): "".join(
            f'{{"key": {json.dumps(key)}, "row": {own[key]}}}\n' for key in sorted(own)
        ).encode()
        for table, own in found.items()
    }


def from_files(files: Mapping[str, bytes]) -> FlowRows:
    found: FlowRows = {name: {} for name in TABLES}
    for table, own in found.items():
        for line in files[file_of(table)].decode().split("\n")[:-1]:
            key, end = json.JSONDecoder().raw_decode(line, len('{"key": '))
            own[key] = line[end + len(', "row": ') : -1]
    return found


def changes(source: Source, then: FlowRows, now: FlowRows) -> Iterator[Change]:
    """A column that was added to the table since is no change of a row."""
    for table in TABLES:
        for key in sorted(then[table].keys() | now[table].keys()):
            old, new = then[table].get(key), now[table].get(key)
            if old is None or new is None:
                yield Change(kind="added" if old is None else "deleted", table=table, key=key)
            elif old != new and (columns := _differing(source, old, new)):
                yield Change(kind="changed", table=table, key=key, columns=columns)


def _differing(source: Source, old: str, new: str) -> list[str]:
    """Postgres compares, for it can read any number and any depth that it has written."""
    query = """SELECT ARRAY(SELECT key FROM jsonb_each(%s::jsonb)
        WHERE value::text IS DISTINCT FROM (%s::jsonb -> key)::text ORDER BY key)"""
    return list(scalar(source.postgres, query, old, new))
