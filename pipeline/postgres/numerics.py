"""How Debezium can send a table's numeric columns. It cuts none of them."""

from typing import Literal

from pipeline.postgres.connection import Connection

# It takes a negative scale for one of some 2,000 digits, and pads the value to that.
Numeric = Literal["bounded", "unbounded", "garbled"]


def numerics(connection: Connection, schema: str, table: str) -> dict[str, Numeric]:
    rows = connection.execute(
        """SELECT a.attname, CASE WHEN modifier < 0 THEN 'unbounded'
            WHEN (modifier - 4) & 1024 > 0 THEN 'garbled' ELSE 'bounded' END
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid,
            greatest(a.atttypmod, t.typtypmod) modifier
        WHERE a.attrelid = (SELECT c.oid FROM pg_class c
                JOIN pg_namespace n ON n.oid = c.relnamespace
                WHERE n.nspname = %s AND c.relname = %s)
            AND 'numeric'::regtype IN (t.oid, t.typbasetype)""",
        (schema, table),
    )
    return dict(rows.fetchall())
