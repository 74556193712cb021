"""Finds the captured tables, and checks that we can read them whole."""

from collections.abc import Collection
from dataclasses import replace

from psycopg import sql

from pipeline.changes.mapping import REFERENCE, ColumnMapping, Field, TableMapping
from pipeline.errors import CannotRun
from pipeline.postgres import fitting, hosting
from pipeline.postgres.connection import NOT_SET_UP, Connection, scalar
from pipeline.postgres.partitions import with_partitions
from pipeline.postgres.source import SourceTable
from pipeline.projections import OPTIONAL, TABLES
from pipeline.projections.configuration import with_optional
from pipeline.projections.families import Family, Options
from pipeline.projections.kinds import Table
from pipeline.projections.registry import AGENTS
from pipeline.settings import TOML_FILE
from pipeline.text import did_you_mean

SCHEMA = "lineage"


def installed(connection: Connection) -> bool:
    return bool(scalar(connection, "SELECT to_regclass('lineage.migrations') IS NOT NULL"))


def has(connection: Connection, family: Family) -> bool:
    """Whether an optional family is set up. Read from the catalog, which needs no privilege."""
    query = "SELECT true FROM pg_tables WHERE schemaname = %s AND tablename = %s"
    return bool(scalar(connection, query, SCHEMA, family.options_table))


def families(connection: Connection) -> dict[Family, Options]:
    """The optional ones that are set up."""
    query = sql.SQL("SELECT to_jsonb(options) FROM {} options")
    return {
        family: options
        for family in OPTIONAL
        if has(connection, family)
        for (options,) in connection.execute(
            query.format(sql.Identifier(SCHEMA, family.options_table))
        )
    }


def optional_tables(connection: Connection) -> dict[str, SourceTable]:
    ours = with_optional(REFERENCE).by_name
    return {
        name: describe(connection, table, ours[name], SCHEMA)
        for family in OPTIONAL
        if has(connection, family)
        for name, table in family.tables.items()
    }


def recorded(connection: Connection, mapping: TableMapping) -> str | None:
    """The schema in which setup found or created the table."""
    query = "SELECT table_schema FROM lineage.captured_tables WHERE name = %s"
    return scalar(connection, query, mapping.name) if installed(connection) else None


def on_search_path(connection: Connection, mapping: TableMapping) -> str | None:
    found: str | None = scalar(
        connection,
        """SELECT n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.oid = to_regclass(quote_ident(%s))""",
        mapping.table,
    )
    return found


def locate(connection: Connection, table: Table, mapping: TableMapping) -> str | None:
    """The schema of the table, or None if there is none and ours may be created."""
    ours = mapping.table == table.name
    schema = mapping.schema or (ours and recorded(connection, mapping)) or None
    if schema:
        return schema
    schema = on_search_path(connection, mapping) or recorded(connection, mapping)
    if not (ours and mapping.plain):
        if schema is None:
            raise CannotRun(_no_such_table(connection, mapping.table))
    # Many databases have a table named agents that means something else. It is left alone.
    elif schema and table is AGENTS and not is_keyed_like(connection, table, mapping, schema):
        return None
    return schema


def find(connection: Connection, table: Table, mapping: ColumnMapping) -> SourceTable | None:
    """None if there is no such table, and ours may be created."""
    theirs = mapping.by_name[table.name]
    schema = locate(connection, table, theirs)
    return describe(connection, table, theirs, schema) if schema else None


def _no_such_table(connection: Connection, label: str) -> str:
    names = scalar(
        connection,
        """SELECT array_agg(schemaname || '.' || tablename) FROM pg_tables
        WHERE schemaname NOT IN ('pg_catalog', 'information_schema')""",
    )
    return (
        f"Postgres has no table {label}.{did_you_mean(label, names or [])} Restore it and run "
        f"`lineage setup`, or set schema and table in {TOML_FILE}; their case counts."
    )


def primary_key(connection: Connection, schema: str, table: str) -> tuple[list[str], set[str]]:
    """Its columns in order, and the columns that the table is partitioned by."""
    name = sql.Identifier(schema, table).as_string(connection)
    key, partitioning = connection.execute(
        f"""SELECT ARRAY(SELECT a.attname::text FROM pg_constraint c
            JOIN pg_attribute a ON a.attrelid = c.conrelid AND a.attnum = ANY (c.conkey)
            WHERE c.conrelid = to_regclass(%(name)s) AND c.contype = 'p'
            ORDER BY array_position(c.conkey, a.attnum)),
        ARRAY(SELECT a.attname::text FROM pg_partitioned_table p
            JOIN pg_attribute a ON a.attrelid = p.partrelid AND a.attnum = ANY (p.partattrs)
            WHERE p.partrelid IN {with_partitions("to_regclass(%(name)s)")})""",
        {"name": name},
    ).fetchall()[0]
    return key, set(partitioning)


def is_keyed_like(connection: Connection, table: Table, mapping: TableMapping, schema: str) -> bool:
    """Postgres makes a partitioned table's key hold the partitioning's columns too."""
    key, partitioning = primary_key(connection, schema, mapping.table)
    wanted = set(mapping.columns(table.key))
    return wanted <= set(key) <= wanted | partitioning


def source_tables(
    connection: Connection, mapping: ColumnMapping, *, optional: bool = True
) -> dict[str, SourceTable]:
    found = {}
    for name, table in TABLES.items():
        theirs = mapping.by_name[name]
        source = find(connection, table, mapping) if recorded(connection, theirs) else None
        if source is None:
            raise CannotRun(f"The table {theirs.table} is not set up. {NOT_SET_UP}")
        found[name] = source
    return found | optional_tables(connection) if optional else found


def external_tables(
    connection: Connection, mapping: ColumnMapping, topics: Collection[str]
) -> dict[str, SourceTable]:
    """The tables that someone else's topics should carry. One that has no topic still counts,
    or a graph without its rows would pass for complete."""
    found, uncarried = {}, mapping.without_topic(topics)
    for name, table in TABLES.items():
        theirs = mapping.by_name[name]
        if table is AGENTS and name in uncarried and theirs == REFERENCE.by_name[name]:
            continue
        if source := find(connection, table, mapping):
            _require_whole_key(connection, source)
            found[name] = source
        elif name not in uncarried and (
            table is not AGENTS or theirs in map(mapping.of_topic, topics)
        ):
            raise CannotRun(_no_such_table(connection, theirs.table))
    return found


def _require_whole_key(connection: Connection, source: SourceTable) -> None:
    if not is_keyed_like(connection, source.table, source.mapping, source.schema):
        raise CannotRun(
            f"The deletes of {source.label} do not say their tenant, which is not in its primary "
            f"key. Only our own connector can read it; take it out of {TOML_FILE}."
        )


def enum_labels(connection: Connection, schema: str, table: str, column: str) -> list[str]:
    """Empty unless the column is an enum."""
    rows = connection.execute(
        """SELECT enumlabel FROM pg_attribute JOIN pg_enum ON enumtypid = atttypid
        WHERE attrelid = to_regclass(%s) AND attname = %s ORDER BY enumsortorder""",
        (sql.Identifier(schema, table).as_string(connection), column),
    )
    return [label for (label,) in rows]


def column_types(connection: Connection, oid: int) -> dict[str, tuple[str, bool]]:
    """Each column's type, and whether it is generated."""
    rows = connection.execute(
        """SELECT a.attname, CASE WHEN t.typtype = 'e' THEN 'enum' ELSE t.typname END,
            a.attgenerated <> ''
        FROM pg_attribute a JOIN pg_type declared ON declared.oid = a.atttypid
        JOIN pg_type t ON t.oid = coalesce(nullif(declared.typbasetype, 0), declared.oid)
        WHERE a.attrelid = %s AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum""",
        (oid,),
    )
    return {name: (type_, generated) for name, type_, generated in rows}


def columns_at_risk(connection: Connection, schema: str, table: str) -> dict[str | None, bool]:
    """Of a table with an enum: each column, and whether the WAL has it. None is a dropped one."""
    rows = connection.execute(
        """SELECT CASE WHEN NOT attisdropped THEN attname END,
            attgenerated = '' OR attgenerated = 's' AND EXISTS (  -- Postgres 18 can publish them
                SELECT FROM pg_publication p WHERE to_jsonb(p) ->> 'pubgencols' = 's')
        FROM pg_attribute a WHERE attrelid = to_regclass(%s) AND attnum > 0 AND EXISTS (
            SELECT FROM pg_attribute e JOIN pg_type t ON t.oid = e.atttypid
            WHERE e.attrelid = a.attrelid AND t.typcategory = 'E')""",
        (sql.Identifier(schema, table).as_string(connection),),
    )
    return dict(rows.fetchall())


def describe(
    connection: Connection, table: Table, mapping: TableMapping, schema: str
) -> SourceTable:
    """Raises CannotRun for a table that would be misread."""
    label = f"{schema}.{mapping.table}"
    relation = connection.execute(
        """SELECT c.oid, c.relkind IN ('r', 'p') AND c.relpersistence = 'p'
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE n.nspname = %s AND c.relname = %s""",
        (schema, mapping.table),
    ).fetchone()
    if relation is None:
        raise CannotRun(_no_such_table(connection, label))
    oid, replicable = relation
    if not replicable:
        raise CannotRun(f"{label} is not an ordinary logged table, so it cannot be replicated.")
    columns = column_types(connection, oid)
    types: dict[str, str] = {}
    read: dict[str, str] = {}
    for ours, wanted in table.columns.items():
        source = mapping.source(ours)
        optional = ours not in columns and ours not in (*table.required, *mapping.mapped)
        if not optional and (source.columns or source.value):
            if table.name not in TABLES and {*source.columns} - columns.keys():
                raise CannotRun(f"{label} lacks a column of this release. Run `lineage setup`.")
            found = _fit(label, columns, source, fitting.OWN_COLUMNS[wanted])
            types[ours] = "text" if source.path or len(found) != 1 else found[source.columns[0]]
            read |= found
    for source in mapping.extras.values():
        assert source.type != "instant"
        read |= _fit(label, columns, source, fitting.PROPERTIES[source.type], typed=True)
    return _with_key(connection, SourceTable(table, mapping, schema, oid, types, read))


def _fit(
    label: str,
    columns: dict[str, tuple[str, bool]],
    source: Field,
    allowed: set[str],
    *,
    typed: bool = False,
) -> dict[str, str]:
    allowed = fitting.JSON if source.path else allowed
    for name in source.columns:
        if name not in columns:
            raise CannotRun(
                f"{label} has no column {name}.{did_you_mean(name, columns, cutoff=0.8)} "
                f"Add it, or say in {TOML_FILE} which column to read. There a bare text names a "
                'column; a constant is { value = "…" }, and a type { type = "…" }.'
            )
        type_, generated = columns[name]
        if generated:
            raise CannotRun(f"{label}.{name} is generated, and such columns are not streamed.")
        if type_ not in allowed:
            better = typed and not source.path and fitting.property_type(type_)
            raise CannotRun(
                f"{label}.{name} has the type {fitting.spelled(type_)}. "
                + (
                    f'Give it type = "{better}" in {TOML_FILE}.'
                    if better
                    else f"It must be one of: {', '.join(map(fitting.spelled, sorted(allowed)))}."
                )
            )
    return {name: columns[name][0] for name in source.columns}


def _with_key(connection: Connection, source: SourceTable) -> SourceTable:
    wanted = source.mapping.columns(source.table.key)
    key, _ = primary_key(connection, source.schema, source.mapping.table)
    # An agent's id may be unique by itself.
    narrow = not source.mapping.plain and key == source.mapping.columns(source.table.key[-1:])
    if not (narrow or is_keyed_like(connection, source.table, source.mapping, source.schema)):
        other = f" It is {' and '.join(key)}; map {source.table.key[-1]} to that in {TOML_FILE}."
        raise CannotRun(
            f"The primary key of {source.label} must be {' and '.join(wanted)} alone."
            + (other if key else "")
        )
    query = "SELECT condeferrable FROM pg_constraint WHERE conrelid = %s AND contype = 'p'"
    if scalar(connection, query, source.oid):
        raise CannotRun(
            f"The primary key of {source.label} is deferrable, so its changes can arrive in an "
            "order that loses rows. Make it NOT DEFERRABLE."
        )
    return replace(source, unique=len(key) <= len(wanted))


def require_all_rows(connection: Connection, source: SourceTable) -> None:
    if scalar(connection, "SELECT row_security_active(%s::oid)", source.oid):
        raise CannotRun(
            f"Row-level security may hide rows of {source.label} from {connection.info.user}, "
            "and a hidden row looks like a deleted one. Give the role BYPASSRLS."
        )


def require_no_children(connection: Connection, source: SourceTable, publication: str) -> None:
    """Publishing a parent publishes its children, and Postgres then refuses to update those
    without a replica identity, also through the parent. Declared partitions are no such case."""
    children = connection.execute(
        """SELECT c.oid::regclass::text, c.oid IN (SELECT prrelid FROM pg_publication_rel
            JOIN pg_publication p ON p.oid = prpubid WHERE pubname = %s)
        FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
        WHERE inhparent = %s::oid AND NOT relispartition ORDER BY 1""",
        (publication, source.oid),
    ).fetchall()
    parent, ours = source.identifier.as_string(), sql.Identifier(publication).as_string()
    mend = [f"ALTER TABLE {child} NO INHERIT {parent};" for child, _ in children]
    mend += [f"ALTER PUBLICATION {ours} DROP TABLE {child};" for child, held in children if held]
    if mend:
        raise CannotRun(
            f"Other tables inherit from {source.label}, and their changes cannot be streamed. Use "
            f"PARTITION BY instead. Or, if queries of {source.label} need not show their rows, "
            f"run: {' '.join(mend)}"
        )


def require_primary(connection: Connection) -> None:
    if scalar(connection, "SELECT pg_is_in_recovery()"):
        raise CannotRun("LINEAGE_POSTGRES_URL names a replica, which may lag. Use the primary.")


def require_logical(connection: Connection) -> None:
    if (level := scalar(connection, "SHOW wal_level")) != "logical":
        raise CannotRun(
            f"Postgres has wal_level = {level}. {hosting.logical_wal_advice(connection)}"
        )


def without_full_identity(connection: Connection, schema: str, table: str) -> list[sql.Identifier]:
    """The table, or those of its partitions, whose replica identity is not full."""
    name = sql.Identifier(schema, table).as_string(connection)
    rows = connection.execute(
        f"""SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE c.relreplident <> 'f' AND c.oid IN {with_partitions("%(name)s::regclass")}""",
        {"name": name},
    )
    return [sql.Identifier(*row) for row in rows]
