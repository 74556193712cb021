"""Values that may be NULL in Postgres, for which a converter has written the column's default."""

from pipeline.changes.envelope import Change
from pipeline.changes.mapping import EXTRAS, Extras, Row, extras_of
from pipeline.changes.values import Unreadable
from pipeline.projections import ALL_TABLES
from pipeline.projections.lineage import LINKS
from pipeline.settings import TOML_FILE

_UNSETTLED = Unreadable("needs-schema", "is its column's default, and has no default_means")


def in_doubt(change: Change) -> list[str]:
    """Those that make a difference to the graph."""
    table, row = ALL_TABLES.get(change.table), change.after or {}
    if table is None:
        return []
    return [
        name
        for name in change.doubtful
        if (name in table.columns or name in extras_of(row))
        and not (table is LINKS and name.endswith("_type") and row.get(name) == "outcome")
    ]


def without(change: Change, names: list[str]) -> Row:
    """The row with these values unknown. If it cannot do without one, it is a bad row."""
    row, required = change.after or {}, ALL_TABLES[change.table].required
    unknown = {name: _UNSETTLED if name in required else None for name in names}
    extras = Extras((n, None if n in unknown else value) for n, value in extras_of(row).items())
    return row | unknown | {EXTRAS: extras}


def explain(name: str, has_postgres: bool) -> str:
    outcome = "Such rows are read from Postgres" if has_postgres else "Such values are left out"
    return (
        f"Where {name} is its column's default, the record may mean NULL. {outcome}, "
        f"unless {TOML_FILE} gives the column a default_means."
    )
