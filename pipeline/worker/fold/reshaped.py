"""Notices when a table's records stop having the columns that they had."""

from collections.abc import KeysView, Mapping

from pipeline.changes.mapping import ColumnMapping, Row, extras_of
from pipeline.projections import ALL_TABLES


class Columns:
    """Postgres sends no event for the rows that a new, dropped or renamed column changes."""

    def __init__(self, mapping: ColumnMapping, known: Mapping[str, str]) -> None:
        self.known = dict(known)  # per table: the mapping's digest, and the columns
        self._mapping = mapping
        self._last: dict[str, tuple[KeysView[str], int]] = {}

    def changed(self, table: str, row: Row) -> str | None:
        """What is different from the table's last row, in words."""
        extras = extras_of(row)
        if self._last.get(table) == (row.keys(), len(extras)):
            return None
        self._last[table] = row.keys(), len(extras)
        now = {*(row.keys() & ALL_TABLES[table].columns.keys()), *extras}
        digest, before = self._mapping.by_name[table].digest, self.known.get(table)
        self.known[table] = ",".join([digest, *sorted(now)])
        if before in (None, self.known[table], digest):  # a replay keeps only the digest
            return None
        earlier_digest, *earlier = str(before).split(",")
        if earlier_digest != digest:
            return "the table's mapping changed"
        differences = ("lost", set(earlier) - now), ("gained", now - set(earlier))
        said = (f"{verb} {', '.join(sorted(names))}" for verb, names in differences if names)
        return f"the table's records {' and '.join(said)}"
