"""What differs on hosted Postgres, where nobody is a superuser and ALTER SYSTEM is refused."""

from enum import Enum

from psycopg import sql

from pipeline.postgres.connection import Connection, scalar


class Host(Enum):
    """Each is known by a role that it creates."""

    RDS = "rds_replication"
    CLOUD_SQL = "cloudsqlsuperuser"
    NEON = "neon_superuser"


_LOGICAL_WAL = {
    Host.RDS: "Set rds.logical_replication to 1 in its parameter group (on Aurora, the "
    "cluster's), and reboot it.",
    Host.CLOUD_SQL: "Turn on its flag cloudsql.logical_decoding, which restarts it.",
    Host.NEON: "Enable logical replication in the settings of its Neon project.",
    None: "Run ALTER SYSTEM SET wal_level = logical, or set that among your provider's server "
    "parameters, and restart it.",
}


def host_of(connection: Connection) -> Host | None:
    query = "SELECT min(rolname::text) FROM pg_roles WHERE rolname = ANY (%s)"
    found = scalar(connection, query, [host.value for host in Host])
    return Host(found) if found else None


def logical_wal_advice(connection: Connection) -> str:
    return _LOGICAL_WAL[host_of(connection)]


def replication_grants(connection: Connection, role: str) -> list[str]:
    """The SQL that lets a role replicate, or none if it may already."""
    if scalar(
        connection,
        """SELECT rolreplication OR rolsuper OR pg_has_role(oid, to_regrole(%s), 'USAGE')
        FROM pg_roles WHERE rolname = %s""",
        Host.RDS.value,
        role,
    ):
        return []
    name = sql.Identifier(role).as_string()
    if host_of(connection) is Host.RDS:
        return [f"GRANT {Host.RDS.value} TO {name};"]
    return [f"ALTER ROLE {name} REPLICATION;"]


def password_literal(connection: Connection, role: str, password: str) -> str:
    """Hashed, so that the server cannot log it. Neon refuses that."""
    if host_of(connection) is not Host.NEON:
        hashed = connection.pgconn.encrypt_password(
            password.encode(), role.encode(), b"scram-sha-256"
        )
        password = hashed.decode()
    return sql.Literal(password).as_string(connection)
