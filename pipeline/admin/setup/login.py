"""How the connector logs in to Postgres."""

import re

from pipeline.errors import CannotRun
from pipeline.postgres.connection import Connection, parameters_of
from pipeline.settings import Settings
from pipeline.stream.connector_options import password_reference
from pipeline.stream.definition import CERTIFICATES


def connector_login(settings: Settings, postgres: Connection) -> dict[str, str]:
    """How Connect reaches Postgres: as we do, except where its own URL says otherwise.

    Our password is left out. `credentials.admit` decides what takes its place.
    """
    info, theirs = postgres.info, _connector_url(settings)
    if theirs.pop("dbname", info.dbname) != info.dbname:
        raise CannotRun(
            f"LINEAGE_CONNECTOR_POSTGRES_URL must name the database {info.dbname}, as "
            "LINEAGE_POSTGRES_URL does, or none."
        )
    ours = info.get_parameters()
    login = {
        "host": "localhost" if info.host.startswith(("/", "@")) else info.host,
        "port": str(info.port),
        "user": info.user,
        "password": "",
        "database": info.dbname,
        "sslmode": ours.get("sslmode", "prefer"),
    }
    # Our certificates' paths mean nothing on Connect's machine, but this is no path.
    if theirs.get("sslrootcert", ours.get("sslrootcert")) == "system":
        login |= {"sslrootcert": "system", "sslmode": "verify-full"}
    login |= theirs
    return login | {"password": password_reference(settings) or login["password"]}


def names_a_user(settings: Settings) -> bool:
    return "user" in _connector_url(settings)


def _connector_url(settings: Settings) -> dict[str, str]:
    if settings.connector_postgres_url is None:
        return {}
    given = parameters_of(settings, "connector_postgres_url")
    theirs = {key: str(value) for key, value in given.items() if value}
    known = ("host", "port", "user", "password", "dbname", "sslmode", *CERTIFICATES)
    if unknown := sorted(theirs.keys() - known):
        raise CannotRun(
            f"LINEAGE_CONNECTOR_POSTGRES_URL has {unknown[0]}, which cannot be passed on. Give "
            "the JDBC driver's own parameters as driver.NAME in LINEAGE_CONNECTOR_OPTIONS."
        )
    if re.search(r"^[/@]|,", theirs.get("host", "")) or not theirs.get("port", "0").isdecimal():
        raise CannotRun("LINEAGE_CONNECTOR_POSTGRES_URL must name one host, with a TCP port.")
    return theirs
