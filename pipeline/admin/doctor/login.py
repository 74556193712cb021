"""Checks of the login that Connect holds for our connector."""

from pipeline.admin.doctor.findings import Checkup
from pipeline.admin.setup.credentials import PASSWORD, USER
from pipeline.postgres import catalog, connector_role
from pipeline.postgres.connection import connect
from pipeline.postgres.source import SourceTable
from pipeline.settings import Settings
from pipeline.stream.connect import Connector
from pipeline.stream.connector_options import is_reference


def check(found: Checkup, settings: Settings, tables: list[SourceTable]) -> None:
    config = Connector(settings).config() or {}
    user, password = config.get(USER, ""), config.get(PASSWORD, "")
    names = [(catalog.SCHEMA, "marks"), *((t.schema, t.mapping.table) for t in tables)]
    with found.checking("privileges"), connect(settings) as postgres:
        if connector_role.is_ours(postgres, user):
            if lacking := connector_role.missing_rights(postgres, user, names):
                found.problem(
                    "privileges",
                    f"The connector's role {user} lacks privileges. Run `lineage setup`, which "
                    f"does: {' '.join(lacking)}",
                )
        elif connector_role.exists(postgres, user):
            for table in connector_role.hidden_from(postgres, user, names):
                found.problem(
                    "row-security",
                    f"Row-level security may hide rows of {table} from the connector's role "
                    f"{user}. Give it BYPASSRLS.",
                )
        shown = password and not is_reference(password)
        if shown and (more := connector_role.excess(postgres, user, names)):
            found.warning(
                "password",
                f"Connect shows the password of {user}, which {more}. Run `lineage setup`, and "
                "then change that password.",
            )
