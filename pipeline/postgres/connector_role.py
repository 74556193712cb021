"""A role that may read the captured tables, replicate and stamp marks, and no more."""

from collections.abc import Sequence

from psycopg import errors, sql

from pipeline.errors import CannotRun
from pipeline.postgres import hosting
from pipeline.postgres.connection import Connection, scalar

Tables = Sequence[tuple[str, str]]  # each one's schema and name

_OURS = "Created by lineage setup, for its connector."
_MARKS = ("lineage", "marks")
# A table or a role that is still to be made has no row in the catalog, and so no right.
_WANTED = """
FROM unnest(%(schemas)s::text[], %(tables)s::text[]) wanted (nsp, rel)
LEFT JOIN pg_namespace n ON n.nspname = nsp
LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = rel
LEFT JOIN pg_roles r ON r.rolname = %(role)s"""


class Denied(CannotRun):
    """Our own login may not do this to the role."""


def name_for(slot: str) -> str:
    """Like a slot, a role belongs to the whole server."""
    return f"connector_{slot}"


def exists(connection: Connection, role: str) -> bool:
    return bool(scalar(connection, "SELECT true FROM pg_roles WHERE rolname = %s", role))


def is_ours(connection: Connection, role: str) -> bool:
    query = "SELECT shobj_description(oid, 'pg_authid') = %s FROM pg_roles WHERE rolname = %s"
    return bool(scalar(connection, query, _OURS, role))


def plan(connection: Connection, role: str, tables: Tables) -> list[str]:
    """The SQL that is still missing, without a password."""
    name, steps = _quoted(role), []
    if not exists(connection, role):
        steps += [
            f"CREATE ROLE {name} LOGIN;",
            f"COMMENT ON ROLE {name} IS '{_OURS}';",
            # A snapshot then fails under a later policy, instead of lacking rows.
            f"ALTER ROLE {name} SET row_security = off;",
        ]
    elif not is_ours(connection, role):
        raise CannotRun(
            f"Postgres has a role {name} that setup did not create. Rename it, or give its login "
            "in LINEAGE_CONNECTOR_POSTGRES_URL."
        )
    if hidden_from(connection, role, tables):
        steps.append(f"ALTER ROLE {name} BYPASSRLS;")
    steps += missing_rights(connection, role, tables)
    for table in connection.execute(
        """SELECT DISTINCT nspname, relname
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, aclexplode(relacl)
        WHERE grantee = (SELECT oid FROM pg_roles WHERE rolname = %s)
            AND pg_has_role(relowner, 'USAGE') AND grantor = relowner ORDER BY 1, 2""",
        (role,),
    ):
        if table not in tables:
            steps.append(f"REVOKE ALL ON {_quoted(*table)} FROM {name};")
    return steps


def missing_rights(connection: Connection, role: str, tables: Tables) -> list[str]:
    grants = [f"GRANT {right} TO {_quoted(role)};" for right in _lacking(connection, role, tables)]
    return hosting.replication_grants(connection, role) + grants


def password_statement(connection: Connection, role: str, password: str) -> str:
    literal = hosting.password_literal(connection, role, password)
    return f"ALTER ROLE {_quoted(role)} PASSWORD {literal};"


def apply(connection: Connection, role: str, tables: Tables, password: str | None) -> list[str]:
    """All or nothing. Returns what it ran, but for the password."""
    steps = plan(connection, role, tables)
    secret = [password_statement(connection, role, password)] if password else []
    try:
        with connection.transaction():
            for statement in steps + secret:
                connection.execute(statement.encode())
            # A GRANT by someone who only holds the right does nothing, and does not fail.
            if steps and (lacking := _lacking(connection, role, tables)):
                raise Denied(f"no right to grant {lacking[0]}")
    except errors.InsufficientPrivilege as error:
        raise Denied(error.diag.message_primary) from None
    return steps


def hidden_from(connection: Connection, role: str, tables: Tables) -> list[str]:
    """The tables whose row-level security applies to the role."""
    rows = connection.execute(
        f"""SELECT nsp || '.' || rel {_WANTED} WHERE relrowsecurity AND (rolsuper OR rolbypassrls
            OR pg_has_role(r.oid, relowner, 'USAGE') AND NOT relforcerowsecurity) IS NOT TRUE""",
        _parameters(role, tables),
    )
    return [table for (table,) in rows]


def excess(connection: Connection, role: str, tables: Tables) -> str | None:
    """Something that the role can do, and that neither the connector needs nor anyone may."""
    found = connection.execute(
        f"""WITH captured AS (SELECT c.oid {_WANTED} WHERE c.oid IS NOT NULL)
        SELECT CASE WHEN rolsuper THEN 'is a superuser' ELSE 'can create roles or databases' END
        FROM pg_roles WHERE (rolsuper OR rolcreaterole OR rolcreatedb)
            AND pg_has_role((SELECT oid FROM pg_roles WHERE rolname = %(role)s), oid, 'MEMBER')
        UNION ALL SELECT format('has %%s on %%s.%%s', what, nspname, relname)
        FROM pg_roles r, pg_class c JOIN pg_namespace n ON n.oid = relnamespace,
            unnest(ARRAY['INSERT', 'UPDATE', 'DELETE', 'TRUNCATE', 'SELECT']) what
        WHERE rolname = %(role)s AND relkind IN ('r', 'p', 'v', 'm', 'f')
            AND nspname !~ '^(pg_|information_schema$)'
            AND has_table_privilege(r.oid, c.oid, what)
            AND NOT has_table_privilege('public', c.oid, what)
            AND (nspname, relname, what) <> ('lineage', 'marks', 'UPDATE')
            AND NOT (what = 'SELECT' AND (nspname = 'lineage'
                OR coalesce(pg_partition_root(c.oid), c.oid) IN (TABLE captured)))
        LIMIT 1""",
        _parameters(role, tables),
    ).fetchone()
    return found[0] if found else None


def _lacking(connection: Connection, role: str, tables: Tables) -> list[str]:
    database, connects, stamps = connection.execute(
        """SELECT current_database(), CASE WHEN r.oid IS NULL
            THEN has_database_privilege('public', current_database(), 'CONNECT')
            ELSE has_database_privilege(r.oid, current_database(), 'CONNECT') END,
        (SELECT bool_and(has_function_privilege(r.oid, p.oid, 'EXECUTE')) FROM pg_proc p
            WHERE pronamespace = to_regnamespace('lineage') AND proname = 'stamp')
        FROM (SELECT) one LEFT JOIN pg_roles r ON rolname = %s""",
        (role,),
    ).fetchall()[0]
    lacking = [] if connects else [f"CONNECT ON DATABASE {_quoted(database)}"]
    for schema, table, enters, reads, updates in connection.execute(
        f"""SELECT nsp, rel, has_schema_privilege(r.oid, n.oid, 'USAGE'),
            has_table_privilege(r.oid, c.oid, 'SELECT'), has_table_privilege(r.oid, c.oid, 'UPDATE')
        {_WANTED} ORDER BY 1, 2""",
        _parameters(role, tables),
    ):
        if not enters:
            lacking.append(f"USAGE ON SCHEMA {_quoted(schema)}")
        if not reads:
            lacking.append(f"SELECT ON {_quoted(schema, table)}")
        if (schema, table) == _MARKS and not updates:
            lacking.append("UPDATE ON lineage.marks")
    if not stamps:
        lacking.append("EXECUTE ON FUNCTION lineage.stamp")
    return list(dict.fromkeys(lacking))


def _parameters(role: str, tables: Tables) -> dict[str, object]:
    return {"role": role, "schemas": [s for s, _ in tables], "tables": [t for _, t in tables]}


def _quoted(*name: str) -> str:
    return sql.Identifier(*name).as_string()
