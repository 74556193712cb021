"""A table's partitions, in SQL."""

from typing import LiteralString


def with_partitions(oid: LiteralString) -> LiteralString:
    """A subquery for the oids of a table and of all its partitions. It takes no lock.

    `pg_partition_tree` would lock the partitions before their table, and so deadlock with a
    user's ALTER TABLE.
    """
    return f"""(WITH RECURSIVE parts (part) AS (
        SELECT {oid}::oid UNION SELECT inhrelid FROM parts JOIN pg_inherits ON inhparent = part
    ) TABLE parts)"""
