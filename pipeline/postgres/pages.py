"""Reads a table's keys a few pages at a time, which needs no index and holds no lock for long."""

from typing import NamedTuple

from psycopg import sql

from pipeline.postgres import rows
from pipeline.postgres.connection import Connection
from pipeline.postgres.partitions import with_partitions
from pipeline.postgres.source import SourceTable

_ROWS_PER_PAGE = 50


class End(NamedTuple):
    """The pages before `page` of a table or of one of its partitions."""

    part: int
    page: int


def ends(connection: Connection, source: SourceTable) -> list[End]:
    """Of each part that has pages, the one that was created last first."""
    found = connection.execute(
        f"""SELECT part, pg_relation_size(part) / current_setting('block_size')::int
        FROM {with_partitions("%(oid)s")} parts ORDER BY part DESC""",
        {"oid": source.oid},
    )
    return [End(part, page) for part, page in found if page]


def before(
    connection: Connection, source: SourceTable, end: End, count: int
) -> tuple[list[str], End]:
    """The keys of about `count` rows, and where those pages begin."""
    start = End(end.part, max(end.page - max(count // _ROWS_PER_PAGE, 1), 0))
    # Through the parent, since its grants do not extend to its partitions.
    where = sql.SQL("tableoid = {}::oid AND ctid >= {}::tid AND ctid < {}::tid").format(
        end.part, f"({start.page},0)", f"({end.page},0)"
    )
    found = rows.keys_where(connection, source, where)
    return [source.table.key_of(row) or "" for row in found], start
