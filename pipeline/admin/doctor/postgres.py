"""Checks of the server, the role, the tables, the publication and the slot."""

from psycopg import sql

from pipeline.admin.doctor.findings import Checkup
from pipeline.admin.setup.login import connector_login
from pipeline.changes.mapping import ColumnMapping
from pipeline.errors import CannotRun
from pipeline.postgres import catalog, hosting, marks, migrations, pooler, rows
from pipeline.postgres.connection import Connection, scalar
from pipeline.postgres.partitions import with_partitions
from pipeline.postgres.slot import read_slot, slot_trouble
from pipeline.postgres.source import SourceTable
from pipeline.projections import TABLES
from pipeline.projections.configuration import RELATIONS
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.record.statuses import result_of
from pipeline.settings import TOML_FILE, Settings

_SMALL_CAP_MEGABYTES = 1_024
# Supabase lets these two roles in over HTTP. A policy that is simply true guards nothing.
_EXPOSED = """
SELECT c.oid::regclass::text, string_agg(r.rolname, ', ' ORDER BY r.rolname)
FROM pg_class c JOIN pg_roles r ON r.rolname IN ('anon', 'authenticated')
WHERE c.relkind IN ('r', 'p')
    AND (c.oid = ANY (%(oids)s::oid[]) OR c.relnamespace = to_regnamespace('lineage')
        OR pg_partition_root(c.oid) = ANY (%(oids)s::oid[]))
    AND has_schema_privilege(r.oid, c.relnamespace, 'USAGE')
    AND has_any_column_privilege(r.oid, c.oid, 'SELECT')
    AND (NOT c.relrowsecurity OR (
        SELECT bool_or(p.polpermissive AND pg_get_expr(p.polqual, c.oid) = 'true')
            AND bool_and(p.polpermissive)
        FROM pg_policy p
        WHERE p.polrelid = c.oid AND p.polcmd IN ('r', '*') AND p.polroles && ARRAY[0::oid, r.oid]))
GROUP BY 1 ORDER BY 1"""


def check(
    found: Checkup, settings: Settings, mapping: ColumnMapping, postgres: Connection
) -> list[SourceTable]:
    """Returns the tables that match their mapping."""
    with found.checking("pooler"):
        pooler.require_direct(postgres, settings)
    with found.checking("replica"):
        catalog.require_primary(postgres)
    with found.checking("wal-level"):
        catalog.require_logical(postgres)
    tables = _tables(found, settings, mapping, postgres)
    with found.checking("privileges"):
        _privileges(found, settings, postgres, tables)
    for table in tables:
        with found.checking("row-security"):
            catalog.require_all_rows(postgres, table)
        if settings.log.ours:  # someone else's connector may capture the children too
            with found.checking("inheritance"):
                catalog.require_no_children(postgres, table, settings.slot)
        if table.types.get("relation") == "enum":
            _relations(found, postgres, table)
        if table.table is OUTCOMES and "status" in table.types:
            _statuses(found, settings, postgres, table)
    with found.checking("privileges"):
        _parents(found, settings, postgres, {table.table.name: table for table in tables})
    for table, roles in postgres.execute(_EXPOSED, {"oids": [table.oid for table in tables]}):
        found.problem(
            "exposed",
            f"{roles} can read every tenant's rows of {table}, and Supabase serves that over "
            f"HTTP. Run REVOKE ALL ON {table} FROM {roles}, or guard it with row-level security.",
        )
    _wal_cap(found, postgres)
    if not settings.log.ours:
        for table in tables:
            check_their_replication(found, postgres, table)
    else:
        with found.checking("setup"):
            _our_replication(found, settings, postgres, tables)
    return tables


def _tables(
    found: Checkup, settings: Settings, mapping: ColumnMapping, postgres: Connection
) -> list[SourceTable]:
    tables: list[SourceTable] = []
    if not settings.log.ours:
        with found.checking("mapping"):
            tables += catalog.external_tables(postgres, mapping, settings.topics).values()
        return tables
    for table in TABLES.values():
        with found.checking("mapping"):
            if source := catalog.find(postgres, table, mapping):
                tables.append(source)
    with found.checking("mapping"):
        tables += catalog.optional_tables(postgres).values()
    return tables


def _relations(found: Checkup, postgres: Connection, table: SourceTable) -> None:
    column, aliases = table.mapping.column("relation"), table.mapping.source("relation").aliases
    labels = catalog.enum_labels(postgres, table.schema, table.mapping.table, column)
    if unknown := [label for label in labels if aliases.get(label, label) not in RELATIONS]:
        found.warning(
            "mapping",
            f"Links whose {column} is {' or '.join(unknown)} become dead letters. "
            f"Give the relation aliases in {TOML_FILE}; their case counts.",
        )


def _statuses(found: Checkup, settings: Settings, postgres: Connection, table: SourceTable) -> None:
    """An unknown status matters most if no failure is recognised."""
    seen = rows.some_values(postgres, table.identifier, table.as_text("status"))
    meant = {status: result_of(status, settings.results) for status in seen}
    unknown = [repr(status) for status, result in meant.items() if result == "unknown"]
    if unknown and not (
        "failure" in meant.values() or "failure_statuses" in settings.model_fields_set
    ):
        found.warning(
            "statuses",
            f"No status in the first rows of {table.label} counts as a failure, and these have no "
            f"meaning: {', '.join(unknown)}. Set failure_statuses, success_statuses and "
            f"denial_statuses at the top of {TOML_FILE}.",
        )


def _parents(
    found: Checkup, settings: Settings, postgres: Connection, tables: dict[str, SourceTable]
) -> None:
    outcomes, links = tables.get(OUTCOMES.name), tables.get(LINKS.name)
    if settings.parent_links or not outcomes or "causation_id" not in outcomes.types:
        return
    linked = links and rows.some_values(postgres, links.identifier, links.as_text("relation"))
    if not linked and rows.some_values(
        postgres, outcomes.identifier, outcomes.as_text("causation_id")
    ):
        found.problem(
            "parents",
            f"Rows of {outcomes.label} name their causes, but there are no links, so every trace "
            f"is empty. Put `parent_links = true` at the top of {TOML_FILE}.",
        )


def _privileges(
    found: Checkup, settings: Settings, postgres: Connection, tables: list[SourceTable]
) -> None:
    ours = scalar(postgres, "SELECT current_user")
    theirs = connector_login(settings, postgres)["user"] if settings.log.ours else None
    if theirs == postgres.info.user:
        theirs = ours
    for name in dict.fromkeys(filter(None, (ours, theirs))):
        role = sql.Identifier(name).as_string()
        if not scalar(postgres, "SELECT 1 FROM pg_roles WHERE rolname = %s", name):
            raise CannotRun(f"Postgres has no role {role}. Check LINEAGE_CONNECTOR_POSTGRES_URL.")
        grants = _lacking_on_tables(postgres, name, tables)
        if settings.log.ours:
            grants += _lacking_on_bookkeeping(postgres, name, only_marks=name != ours)
        lacking = [f"GRANT {grant} TO {role};" for grant in dict.fromkeys(grants)]
        if name == theirs:  # ours too unless another is named, since `recover` drops the slot
            lacking += hosting.replication_grants(postgres, name)
        if lacking:
            found.problem(
                "privileges",
                f"The role {role} lacks privileges. Have a DBA run: {' '.join(lacking)}",
            )


def _lacking_on_tables(postgres: Connection, role: str, tables: list[SourceTable]) -> list[str]:
    lacking = []
    for table in tables:
        if not scalar(postgres, "SELECT has_schema_privilege(%s, %s, 'USAGE')", role, table.schema):
            lacking.append(f"USAGE ON SCHEMA {sql.Identifier(table.schema).as_string()}")
        reads = "SELECT has_table_privilege(%s, %s::oid, 'SELECT')"
        if not scalar(postgres, reads, role, table.oid):
            lacking.append(f"SELECT ON {table.identifier.as_string()}")
    return lacking


def _lacking_on_bookkeeping(postgres: Connection, role: str, *, only_marks: bool) -> list[str]:
    rows = postgres.execute(
        """SELECT 'USAGE ON SCHEMA lineage' FROM pg_namespace
        WHERE nspname = 'lineage' AND NOT has_schema_privilege(%(role)s, oid, 'USAGE')
        UNION ALL SELECT what || ' ON lineage.' || relname FROM pg_class JOIN (VALUES
            ('migrations', 'SELECT'), ('captured_tables', 'SELECT'), ('marks', 'SELECT'),
            ('marks', 'UPDATE'), ('dismissals', 'SELECT')) needed (name, what)
            ON relname = name AND relnamespace = to_regnamespace('lineage')
        WHERE NOT has_table_privilege(%(role)s, oid, what)
            AND (name = 'marks' OR NOT %(only_marks)s)
        UNION ALL SELECT 'EXECUTE ON FUNCTION lineage.stamp' FROM pg_proc
        WHERE pronamespace = to_regnamespace('lineage') AND proname = 'stamp'
            AND NOT has_function_privilege(%(role)s, oid, 'EXECUTE')""",
        {"role": role, "only_marks": only_marks},
    )
    return [grant for (grant,) in rows]


def _wal_cap(found: Checkup, postgres: Connection) -> None:
    query = "SELECT setting::int FROM pg_settings WHERE name = 'max_slot_wal_keep_size'"
    megabytes = scalar(postgres, query)
    if megabytes < 0:
        found.warning(
            "wal-cap",
            "max_slot_wal_keep_size is unlimited, so a stopped connector can fill Postgres's "
            "disk. Set it to what the disk can spare.",
        )
    elif megabytes < _SMALL_CAP_MEGABYTES:
        found.warning(
            "wal-cap",
            f"max_slot_wal_keep_size is {megabytes} MB, so a short stop of the connector can lose "
            "its slot. Raise it to the WAL that is written during your longest outage.",
        )


def _our_replication(
    found: Checkup, settings: Settings, postgres: Connection, tables: list[SourceTable]
) -> None:
    migrations.applied_versions(postgres)
    if not (catalog.installed(postgres) and marks.layout(postgres, settings.name)):
        found.problem("setup", f"Postgres has no pipeline {settings.name!r}. Run `lineage setup`.")
        return
    for table in tables:
        for part in catalog.without_full_identity(postgres, table.schema, table.mapping.table):
            found.problem(
                "replica-identity",
                f"{part.as_string()} lacks REPLICA IDENTITY FULL, so its deletes cannot be routed "
                "by tenant. Run `lineage setup`.",
            )
    with found.checking("publication"):
        names = [(catalog.SCHEMA, "marks"), *((t.schema, t.mapping.table) for t in tables)]
        if lacking := migrations.publication_statements(postgres, settings.slot, names):
            found.problem(
                "publication",
                f"The publication {settings.slot} leaves changes out. Run `lineage setup`, which "
                f"does: {' '.join(statement.as_string() for statement in lacking)}",
            )
    with found.checking("slot"):
        slot = read_slot(postgres, settings.slot)
        if trouble := slot_trouble(settings.slot, slot):
            found.problem("slot", trouble)
        elif slot and not slot.active:
            found.warning(
                "slot",
                f"Nothing reads the slot {slot.name}, so it holds WAL back. Unless a snapshot is "
                "being taken, start the connector with `lineage setup`.",
            )


def check_their_replication(found: Checkup, postgres: Connection, table: SourceTable) -> None:
    parts = with_partitions("%(oid)s")
    given = {"oid": table.oid}
    for (name,) in postgres.execute(
        f"""SELECT oid::regclass::text FROM pg_class
        WHERE oid IN {parts} AND relkind = 'r' AND relreplident NOT IN ('d', 'f')""",
        given,
    ):
        found.loss(
            "replica-identity",
            f"The deletes of {name} do not carry its primary key. "
            f"Run ALTER TABLE {name} REPLICA IDENTITY DEFAULT.",
        )
    published = postgres.execute(
        f"""SELECT schemaname, tablename, rowfilter IS NULL AND attnames @> %(columns)s::name[]
            AND pubinsert AND pubupdate AND pubdelete
        FROM pg_publication_tables JOIN pg_publication USING (pubname)
        JOIN pg_namespace n ON nspname = schemaname
        JOIN pg_class c ON (relnamespace, relname) = (n.oid, tablename) WHERE c.oid IN {parts}""",
        given | {"columns": list(table.their_types)},
    ).fetchall()
    mapping = ColumnMapping(table.mapping)
    if not any(whole for *_, whole in published):
        found.loss(
            "publication",
            f"No publication has all changes of {table.label} with the mapped columns. "
            "Ask the connector's owners to publish it whole.",
        )
    elif not any(mapping.find(schema, name) for schema, name, _ in published):
        found.loss(
            "publication",
            f"{table.label} is published under its partitions' names, such as {published[0][1]}. "
            f"Set publish_via_partition_root, or give the table also_named in {TOML_FILE}.",
        )
