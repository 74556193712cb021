"""`lineage init`: a commented mapping for a person to check."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from psycopg import sql

from pipeline.admin.setup.guess import Candidate, best_table, candidates, columns_of, snake
from pipeline.errors import CannotRun
from pipeline.postgres import catalog, fitting, rows
from pipeline.postgres.connection import Connection, connect
from pipeline.projections import TABLES, lineage, registry
from pipeline.projections.configuration import RELATIONS, is_property_name
from pipeline.projections.kinds import Table
from pipeline.record.statuses import result_of
from pipeline.settings import Settings
from pipeline.text import did_you_mean

_HEAD = """\
# Which of this database's tables and columns hold the lineage: our name = yours.
# These are guesses from names and types. `lineage doctor` checks that they fit.
# A value may also be several columns, ["run", "step"]; a constant, { value = "acme" };
# or lie inside JSON, { column = "data", path = "result.status" }.
"""
_PARENTS = """\
# No table holds links, so answers follow the column {} from each outcome to its cause.
parent_links = true
"""
_FLAGS = {"outcomes": "--outcomes", "agent_lineage_links": "--links", "agents": "--agents"}


@dataclass(frozen=True)
class Starter:
    text: str
    open_questions: list[str]
    doubts: Sequence[str] = ()  # the mapping works as it is, but may not be what was meant


def starter(settings: Settings, named: Mapping[str, str | None]) -> Starter:
    """`named` has the tables that a person has chosen, by our names."""
    questions: list[str] = []
    with connect(settings) as postgres:
        left = candidates(postgres)
        chosen = {name: _named(given, left) for name, given in named.items() if given}
        for table in lineage.LINKS, registry.AGENTS, lineage.OUTCOMES:  # the most telling first
            left = [one for one in left if one not in chosen.values()]
            if table.name not in chosen and (guessed := best_table(table, left)):
                chosen[table.name] = guessed
        sections = [
            "\n".join(_section(postgres, table, chosen.get(name), questions)) + "\n"
            for name, table in TABLES.items()
        ]
        doubts = [
            f"No column of {theirs.name} looks like a tenant, so all its rows get the same."
            for name, theirs in chosen.items()
            if "tenant_id" not in columns_of(TABLES[name], theirs)
        ]
        if unknown := _unknown_statuses(settings, postgres, chosen.get(lineage.OUTCOMES.name)):
            sections.insert(0, _statuses(settings, unknown))
            doubts.append(f"These statuses have no meaning yet: {', '.join(map(repr, unknown))}.")
        outcomes = chosen.get(lineage.OUTCOMES.name)
        parent = outcomes and columns_of(lineage.OUTCOMES, outcomes).get("causation_id")
        if parent and lineage.LINKS.name not in chosen and not settings.parent_links:
            sections.insert(0, _PARENTS.format(_quoted(parent[0])))
    return Starter("\n".join([_HEAD, *sections]), questions, doubts)


def _named(given: str, among: list[Candidate]) -> Candidate:
    labels = {f"{one.schema}.{one.name}": one for one in among}
    found = [one for label, one in labels.items() if given in (label, one.name)]
    if len(found) > 1:
        raise CannotRun(f"Several schemas have a table {given}. Write it as SCHEMA.TABLE.")
    if not found:
        hint = did_you_mean(given, [*labels, *(one.name for one in among)])
        raise CannotRun(f"Postgres has no table {given}.{hint}")
    return found[0]


def _section(
    postgres: Connection, table: Table, theirs: Candidate | None, questions: list[str]
) -> Iterator[str]:
    if theirs is None:
        yield f"# No table looks like {table.name}, so `lineage setup` creates one."
        yield f"# To use one of yours, name it: lineage init {_FLAGS[table.name]} SCHEMA.TABLE"
        return
    found = columns_of(table, theirs)
    yield f"[tables.{table.name}]"
    yield f"schema = {_quoted(theirs.schema)}"
    yield f"table = {_quoted(theirs.name)}"
    yield f"\n[tables.{table.name}.columns]"
    for ours in table.columns:
        columns = found.get(ours)
        if ours == "relation" and columns:
            yield f"relation.column = {_quoted(columns[0])}"
            yield from _aliases(postgres, theirs, columns[0], questions)
        elif columns:
            yield f"{ours} = {_quoted(columns[0] if len(columns) == 1 else columns)}"
        elif ours == "tenant_id":
            yield 'tenant_id = { value = "default" }  # no column looks like a tenant'
        elif ours in table.required:
            yield f'# {ours} = ""  # required'
            questions.append(f"Say which column of {theirs.name} is the {ours}.")
        elif ours == "source_type" and "agent" in "".join(found.get("source_id", [])).lower():
            yield 'source_type = { value = "agent" }'
        elif ours in theirs.columns:
            yield f"{ours} = false  # your column of this name has a type that does not fit"
        else:
            yield f'# {ours} = ""'
    if table is lineage.OUTCOMES and len(found.get("outcome_id", [])) > 1:
        questions.append(
            "Map each link's source_id and target_id to as many columns as outcome_id."
        )
    yield f"\n[tables.{table.name}.properties]  # more columns for the graph, if you want them"
    used = {column for columns in found.values() for column in columns}
    for column, postgres_type in theirs.columns.items():
        type_ = fitting.property_type(postgres_type)
        if type_ and column not in used and is_property_name(table, column):
            yield f'# {_key(column)} = {{ type = "{type_}" }}'


def _unknown_statuses(
    settings: Settings, postgres: Connection, theirs: Candidate | None
) -> list[str]:
    if not (theirs and (columns := columns_of(lineage.OUTCOMES, theirs).get("status"))):
        return []
    values = _values(postgres, theirs, columns[0])
    return [value for value in values if result_of(value, settings.results) == "unknown"]


def _statuses(settings: Settings, unknown: list[str]) -> str:
    lines = [
        f"# The meaning of these statuses is unknown: {_quoted(unknown)}",
        "# Add each to its list, which must stand above the first [heading] of this file.",
    ]
    for name in "success_statuses", "failure_statuses", "denial_statuses":
        lines.append(f"# {name} = {_quoted(sorted(getattr(settings, name)))}")
    return "\n".join(lines) + "\n"


def _values(postgres: Connection, theirs: Candidate, column: str) -> list[str]:
    """An enum's labels, or else those of the first rows."""
    labels = catalog.enum_labels(postgres, theirs.schema, theirs.name, column)
    table = sql.Identifier(theirs.schema, theirs.name)
    return labels or rows.some_values(postgres, table, sql.Identifier(column))


def _aliases(
    postgres: Connection, theirs: Candidate, column: str, questions: list[str]
) -> Iterator[str]:
    """For the values that are not our relations."""
    for value in (value for value in _values(postgres, theirs, column) if value not in RELATIONS):
        spelled = snake(value).replace("_", "-")
        if spelled in RELATIONS:
            yield f'relation.aliases.{_key(value)} = "{spelled}"'
        else:
            yield f'# relation.aliases.{_key(value)} = ""  # {", ".join(lineage.RELATIONS)}'
            questions.append(f"Say which relation {value!r} stands for.")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quoted(name)


def _quoted(value: str | list[str]) -> str:
    """JSON's strings are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
