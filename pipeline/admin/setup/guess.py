"""Guesses which table and column is which, from names and types."""

import re
from dataclasses import dataclass

from pipeline.postgres import catalog, fitting
from pipeline.postgres.connection import Connection
from pipeline.projections.kinds import Table

_TABLE_WORDS = {
    "outcomes": "outcome result run step action execution task event span",
    "agent_lineage_links": "lineage link edge relation dependenc cause",
}
_BOTH = {
    "tenant_id": "tenant org organization organisation workspace account customer company team "
    "tenant_slug org_slug workspace_slug",
    "created_at": "started_at inserted_at occurred_at created start_time timestamp",
}
_COLUMN_WORDS = {
    "outcomes": _BOTH
    | {
        "correlation_id": "flow trace run session thread conversation",
        "causation_id": "cause caused_by parent",
        "source_type": "actor_type actor_kind",
        "source_id": "actor agent actor_name agent_name",
        "status": "state result outcome",
        "workflow_id": "pipeline",
        "summary": "description message title name",
        "ended_at": "finished_at completed_at end_time",
    },
    "agent_lineage_links": _BOTH
    | {
        "source_id": "from src parent cause upstream",
        "target_id": "to dst child effect downstream",
        "source_type": "from_type",
        "target_type": "to_type",
        "relation": "relation_type relationship link_type edge_type kind type",
        "context": "metadata meta attributes details",
    },
    "agents": _BOTH | {"name": "display_name title"},
}
_ENDS = ("source", "target", "from", "to", "src", "dst", "parent", "child")
# Supabase's and Postgres's own, and ours.
_NOT_THEIRS = "auth storage realtime vault supabase_migrations information_schema lineage"


@dataclass(frozen=True)
class Candidate:
    schema: str
    name: str
    columns: dict[str, str]  # and their types
    key: list[str]  # without the columns that it has only for partitioning


def candidates(postgres: Connection) -> list[Candidate]:
    found = []
    for oid, schema, name in postgres.execute(
        """SELECT c.oid, nspname, relname
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^pg_'
            AND nspname <> ALL (%s) AND has_schema_privilege(n.oid, 'USAGE') ORDER BY 2, 3""",
        (_NOT_THEIRS.split(),),
    ).fetchall():
        types = catalog.column_types(postgres, oid)
        columns = {column: type_ for column, (type_, generated) in types.items() if not generated}
        key, partitioning = catalog.primary_key(postgres, schema, name)
        key = [c for c in key if c not in partitioning or columns.get(c) in fitting.KEYS]
        found.append(Candidate(schema, name, columns, key))
    return found


def best_table(table: Table, among: list[Candidate]) -> Candidate | None:
    def score(candidate: Candidate) -> tuple[bool, int]:
        return candidate.name == table.name, len(columns_of(table, candidate))

    def plausible(candidate: Candidate) -> bool:
        name, found = snake(candidate.name), columns_of(table, candidate)
        if table.name == "agents":
            return name.endswith("agents") and "escalation_path" in found
        needed = set(table.required) - {"tenant_id", "relation"}
        return needed <= found.keys() and any(w in name for w in _TABLE_WORDS[table.name].split())

    return max(filter(plausible, among), key=score, default=None)


def columns_of(table: Table, candidate: Candidate) -> dict[str, list[str]]:
    """Their columns for each of ours that seems to be there."""
    found: dict[str, list[str]] = {}
    free = dict(candidate.columns)
    words = _COLUMN_WORDS[table.name]
    wanted = {name: type_ for name, type_ in table.columns.items() if name != table.key[-1]}
    for exact in (True, False):  # so that a guess never takes a column that has our name
        for ours, type_ in wanted.items():
            fits = [column for column in free if free[column] in fitting.OWN_COLUMNS[type_]]
            if len(candidate.key) == 1:
                fits = [column for column in fits if column not in candidate.key]
            for word in [ours] if exact else words.get(ours, "").split():
                column = next((c for c in fits if _means(c, word)), None)
                if column and ours not in found:
                    found[ours] = [column]
                    del free[column]
    in_tenant = found.get("tenant_id", []) if "tenant_id" in table.key else []
    if key := [column for column in candidate.key if column not in in_tenant]:
        found[table.key[-1]] = key
    return found


def _means(column: str, word: str) -> bool:
    stem = re.escape(word.removesuffix("_id"))
    of_what = "(_(outcome|run|step|node|task))?" if stem in _ENDS else ""
    return bool(re.fullmatch(f"{stem}{of_what}(_id|_uuid|_key)?", snake(column)))


def snake(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[ -]", "_", name).lower()
