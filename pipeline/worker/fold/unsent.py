"""Tells the rows of which our connector has left a column out."""

from pipeline.changes.mapping import ColumnMapping, Row, extras_of
from pipeline.projections import ALL_TABLES, TABLES

_MAY_BE_LEFT_OUT = ("list", "decimal", "float")


class Unsent:
    def __init__(self, mapping: ColumnMapping) -> None:
        self._wanted: dict[str, tuple[set[str], set[str]]] = {
            name: ({table.must_be_sent}, set())
            for name, table in ALL_TABLES.items()
            if table.must_be_sent
        }
        for name, table in TABLES.items():
            theirs = mapping.by_name[name]
            lists = (column for column, type_ in table.columns.items() if type_ == "list")
            sources = {column: theirs.source(column) for column in lists}
            own = {column for column, one in sources.items() if one.columns and not one.path}
            extras = {n for n, source in theirs.extras.items() if source.type in _MAY_BE_LEFT_OUT}
            if own or extras:
                self._wanted[name] = own, extras

    def lacks(self, table: str, row: Row) -> bool:
        if table not in self._wanted:
            return False
        own, extras = self._wanted[table]
        # Our own lists are optional columns, and a connector sends all that the table has or none.
        return bool(own and own.isdisjoint(row)) or not extras <= extras_of(row).keys()
