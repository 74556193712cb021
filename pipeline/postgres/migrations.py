"""The SQL that brings a database to where the pipeline needs it: only what is still missing."""

from collections.abc import Collection
from dataclasses import dataclass

from psycopg import sql

from pipeline.changes.mapping import ColumnMapping
from pipeline.changes.marks import MARKS, Repair
from pipeline.errors import CannotRun
from pipeline.postgres import catalog, history, marks, pooler, shapes
from pipeline.postgres.catalog import SCHEMA
from pipeline.postgres.connection import Connection, scalar
from pipeline.projections import OPTIONAL, TABLES
from pipeline.projections.configuration import with_optional
from pipeline.projections.families import Family, Installed, Options
from pipeline.settings import Settings
from pipeline.settings.shipped import shipped

_SETUP_LOCK = 0x6C696E65616765
_OF_FAMILY = {name: family for family in OPTIONAL for name in family.migrations}


@dataclass(frozen=True)
class Plan:
    statements: list[str]
    schemas: dict[str, str]  # where each captured table is, or will be
    captured: list[tuple[str, str]]  # the same tables, each by its schema and its name there


def plan(
    connection: Connection,
    settings: Settings,
    mapping: ColumnMapping,
    partitions: int,
    wanted: Installed | None = None,
    keeps_history: bool | None = None,
) -> Plan:
    """Reads only. Raises CannotRun for a server or a table that cannot work.

    It adds the `wanted` optional families, which stay once they are there.
    """
    mapping = with_optional(mapping)
    catalog.require_primary(connection)
    catalog.require_logical(connection)
    if not catalog.installed(connection):
        pooler.require_direct(connection, settings)
    found: dict[str, str | None] = dict.fromkeys(TABLES)
    for name, table in TABLES.items():
        if source := catalog.find(connection, table, mapping):
            catalog.require_all_rows(connection, source)
            catalog.require_no_children(connection, source, settings.slot)
            found[name] = source.schema
    installed = catalog.installed(connection)
    found[MARKS] = SCHEMA if installed else None
    families = dict(wanted or {})
    for family in OPTIONAL:
        if (there := catalog.has(connection, family)) or family in families:
            found |= dict.fromkeys(family.tables, SCHEMA if there else None)
            families.setdefault(family, {})
    schemas = {name: schema or SCHEMA for name, schema in found.items()}

    steps = _migrations(connection, found, schemas, families)
    for name, schema in found.items():
        table_name = mapping.by_name[name].table
        lacking = (
            catalog.without_full_identity(connection, schema, table_name)
            if schema
            else [sql.Identifier(SCHEMA, table_name)]
        )
        steps += [sql.SQL("ALTER TABLE {} REPLICA IDENTITY FULL;").format(t) for t in lacking]
    captured = [(schema, mapping.by_name[name].table) for name, schema in schemas.items()]
    steps += publication_statements(connection, settings.slot, captured)
    recorded = marks.layout(connection, settings.name) if installed else None
    tables = shapes.to_watch(mapping, schemas)
    watched = shapes.as_they_are(tables)
    if recorded is None or recorded.partitions != partitions:
        steps += marks.layout_statements(settings.name, partitions, recorded, watched)
    elif steps or shapes.watched(connection, settings.name) != tables:
        # A table was new, unpublished, unwatched or without its replica identity, so the log lacks
        # changes.
        steps.append(marks.watch_statement(settings.name, watched))
        repair = Repair(reason="setup had to change Postgres").model_dump_json()
        steps.append(sql.SQL("SELECT lineage.stamp({}, {});").format(settings.name, repair))
    kept = history.state(connection)
    if keeps_history not in (None, kept and kept.is_on):
        steps.append(history.switch_statement(bool(keeps_history)))
    return Plan([step.as_string(connection) for step in steps], schemas, captured)


def apply(
    connection: Connection,
    settings: Settings,
    mapping: ColumnMapping,
    partitions: int,
    wanted: Installed | None = None,
    keeps_history: bool | None = None,
) -> Plan:
    """Plan and apply in one transaction, one caller at a time."""
    with connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(%s)", (_SETUP_LOCK,))
        # ALTER TABLE waits for an exclusive lock, and every writer would queue behind it.
        connection.execute("SET LOCAL lock_timeout = '5s'")
        planned = plan(connection, settings, mapping, partitions, wanted, keeps_history)
        for statement in planned.statements:
            connection.execute(statement.encode())
    return planned


def applied_versions(connection: Connection) -> set[int]:
    """Raises CannotRun for a schema that a newer release wrote."""
    if not catalog.installed(connection):
        return set()
    applied = {row[0] for row in connection.execute("SELECT version FROM lineage.migrations")}
    newest = max(_files())
    if max(applied, default=0) > newest:
        raise CannotRun(
            f"The SQL schema has version {max(applied)}, and this release knows up to {newest}. "
            "Upgrade lineage-pipeline."
        )
    return applied


def require_bookkeeping(connection: Connection, settings: Settings) -> None:
    """For tokens and dismissals. With external topics, setup has left Postgres alone."""
    if settings.log.ours:
        marks.require_layout(connection, settings.name)
    elif not catalog.installed(connection):
        raise CannotRun(
            "This needs tables of our own in Postgres. `lineage setup --dry-run` prints their SQL."
        )


def bookkeeping(applied: Collection[int] = ()) -> list[str]:
    """The SQL for dismissals, tokens and recording, which is all that external topics can use."""
    return [
        statement
        for version, (name, text) in _files().items()
        if name not in (*TABLES, *_OF_FAMILY) and version not in applied
        for statement in (text.strip(), _applied(version, name).as_string())
    ]


def _applied(version: int, name: str) -> sql.Composable:
    insert = sql.SQL("INSERT INTO lineage.migrations (version, name) VALUES ({}, {});")
    return insert.format(version, name)


def _options_row(family: Family, options: Options) -> sql.Composable:
    return sql.SQL("INSERT INTO {} ({}) VALUES ({});").format(
        sql.Identifier(SCHEMA, family.options_table),
        sql.SQL(", ").join(map(sql.Identifier, options)),
        sql.SQL(", ").join(options.values()),
    )


def _files() -> dict[int, tuple[str, str]]:
    paths = sorted(shipped("schemas/sql").glob("*.sql"))
    return {int(path.stem[:4]): (path.stem[5:], path.read_text("utf-8")) for path in paths}


def _migrations(
    connection: Connection,
    found: dict[str, str | None],
    schemas: dict[str, str],
    families: Installed,
) -> list[sql.Composable]:
    """A migration that is named after a table creates it, unless there is one to adopt."""
    applied = applied_versions(connection)
    steps: list[sql.Composable] = []
    for version, (name, text) in _files().items():
        family = _OF_FAMILY.get(name)
        if version in applied or (family and family not in families):
            continue
        if not found.get(name):
            steps.append(sql.SQL(text.strip()))
        if name in TABLES:
            insert = sql.SQL("INSERT INTO lineage.captured_tables VALUES ({}, {});")
            steps.append(insert.format(name, schemas[name]))
        if family and name == family.migrations[0]:
            steps.append(_options_row(family, families[family]))
        steps.append(_applied(version, name))
    return steps


def publication_statements(
    connection: Connection, name: str, tables: list[tuple[str, str]]
) -> list[sql.Composable]:
    publication = sql.Identifier(name)
    options = sql.SQL("(publish = 'insert, update, delete, truncate', publish_via_partition_root)")
    complete = scalar(
        connection,
        """SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot
        FROM pg_publication WHERE pubname = %s""",
        name,
    )
    if complete is None:
        everything = sql.SQL(", ").join(sql.Identifier(*table) for table in tables)
        create = sql.SQL("CREATE PUBLICATION {} FOR TABLE {} WITH {};")
        return [create.format(publication, everything, options)]
    published = {
        (schema, table): row_filter
        for schema, table, row_filter in connection.execute(
            "SELECT schemaname, tablename, rowfilter FROM pg_publication_tables WHERE pubname = %s",
            (name,),
        )
    }
    if any(published.get(table) for table in tables):
        raise CannotRun(f"The publication {name} filters rows. Remove its WHERE clause.")
    steps: list[sql.Composable] = [
        sql.SQL("ALTER PUBLICATION {} ADD TABLE {};").format(publication, sql.Identifier(*table))
        for table in tables
        if table not in published
    ]
    if not complete:
        steps.append(sql.SQL("ALTER PUBLICATION {} SET {};").format(publication, options))
    return steps
