"""Chooses the user and password that Connect is given, since it shows them to anyone who asks."""

import re
import secrets
from dataclasses import dataclass, field

from pipeline.admin.setup.login import names_a_user
from pipeline.errors import CannotRun
from pipeline.postgres import connector_role, hosting
from pipeline.postgres.connection import Connection
from pipeline.postgres.connector_role import Denied, Tables
from pipeline.settings import Settings
from pipeline.stream.connect import Connector
from pipeline.stream.connector_options import PROVIDED_PASSWORD, is_reference, password_reference

USER, PASSWORD = "database.user", "database.password"
_LOCK = 0x6C6F67696E

Config = dict[str, str]


@dataclass(frozen=True)
class Admitted:
    config: Config = field(repr=False)
    sql: list[str] = field(default_factory=list)
    warning: str | None = None


def plan(settings: Settings, postgres: Connection, config: Config, tables: Tables) -> Admitted:
    """What `admit` would do for a new connector, as far as Postgres alone can tell."""
    if _takes_given_user(settings, postgres, config, tables):
        return Admitted(config)
    role = connector_role.name_for(settings.slot)
    is_new = not connector_role.exists(postgres, role)
    steps = _for_a_dba(settings, postgres, role, tables, with_password=is_new)
    return Admitted(_login(config, role, ""), steps)


def admit(
    settings: Settings, postgres: Connection, connector: Connector, config: Config, tables: Tables
) -> Admitted:
    """Completes the login in `config`. The tables must exist."""
    # Until the connection closes, or two commands could leave role and connector at odds.
    postgres.execute("SELECT pg_advisory_lock(%s)", (_LOCK,))
    running = connector.config() or {}
    if _takes_given_user(settings, postgres, config, tables):
        return _as_given_user(settings, postgres, connector, config, running, tables)
    # A connector that works as another user must not be traded for one that does not.
    works_as_us = running.get(USER) == config[USER]
    try:
        admitted = _as_own_role(settings, postgres, connector, config, running, tables)
    except Denied as denied:
        if not works_as_us:
            raise
        why = str(denied)
    else:
        if not (works_as_us and (refusal := connector.login_refusal(admitted.config))):
            return admitted
        why = f"Connect cannot log in as {admitted.config[USER]}: {refusal}. See pg_hba.conf."
    _require_all_rows(postgres, config[USER], tables)
    held = running.get(PASSWORD, "")
    if is_reference(held):
        return Admitted(_login(config, config[USER], held))
    kept = _login(config, config[USER], config[PASSWORD] or postgres.info.password)
    return Admitted(kept, warning=f"Connect still shows the password of {config[USER]}. {why}")


def _takes_given_user(
    settings: Settings, postgres: Connection, config: Config, tables: Tables
) -> bool:
    """A URL that was copied from ours for the sake of its host does not choose our user."""
    if password_reference(settings) or "database.sslcert" in config:
        return True
    return names_a_user(settings) and not (
        config[USER] == postgres.info.user and connector_role.excess(postgres, config[USER], tables)
    )


def _as_given_user(
    settings: Settings,
    postgres: Connection,
    connector: Connector,
    config: Config,
    running: Config,
    tables: Tables,
) -> Admitted:
    user = config[USER]
    _require_all_rows(postgres, user, tables)
    if password_reference(settings):
        return Admitted(config)
    if provided := _accepted(connector, config, user, PROVIDED_PASSWORD):
        return Admitted(provided)
    password = config[PASSWORD] or _chosen(settings) or postgres.info.password
    stored = _login(config, user, password)
    if password and (more := connector_role.excess(postgres, user, tables)):
        risk = f"the password of {user}, which {more}"
    elif password and password == postgres.info.password and user != postgres.info.user:
        risk = f"a password that is also that of {postgres.info.user}"
    else:
        return Admitted(stored)
    mend = (
        "Set LINEAGE_CONNECTOR_PASSWORD_REF, or take the login out of "
        "LINEAGE_CONNECTOR_POSTGRES_URL, and setup creates a role with the least rights."
    )
    if running.get(USER) != user or is_reference(running.get(PASSWORD, "")):
        raise CannotRun(f"Connect would show {risk}. {mend}")
    return Admitted(stored, warning=f"Connect still shows {risk}. {mend}")


def _as_own_role(
    settings: Settings,
    postgres: Connection,
    connector: Connector,
    config: Config,
    running: Config,
    tables: Tables,
) -> Admitted:
    role, chosen = connector_role.name_for(settings.slot), _chosen(settings)
    steps: list[str] = []

    def apply(password: str | None) -> None:
        try:
            steps.extend(connector_role.apply(postgres, role, tables, password))
        except Denied as denied:
            script = _for_a_dba(settings, postgres, role, tables, with_password=bool(password))
            raise Denied(
                f"{postgres.info.user} may not set up the connector's role {role} ({denied}). "
                "Set LINEAGE_CONNECTOR_PASSWORD_REF if Connect has a config provider. Otherwise "
                "have a DBA run this, and run the command again:\n" + "\n".join(script)
            ) from None

    if connector_role.exists(postgres, role):
        apply(None)
        if provided := _accepted(connector, config, role, PROVIDED_PASSWORD):
            return Admitted(provided, steps)
        if known := chosen or (running.get(USER) == role and running.get(PASSWORD)):
            stored = _login(config, role, known)
            # An outage is no reason to change a password.
            if not re.search(r"(?i)passw", connector.login_refusal(stored) or ""):
                return Admitted(stored, steps)
    password = chosen or secrets.token_urlsafe(32)
    apply(password)
    provided = _accepted(connector, config, role, PROVIDED_PASSWORD) if chosen else None
    return Admitted(provided or _login(config, role, password), steps)


def _for_a_dba(
    settings: Settings, postgres: Connection, role: str, tables: Tables, *, with_password: bool
) -> list[str]:
    steps, chosen = connector_role.plan(postgres, role, tables), _chosen(settings)
    if not with_password:
        return steps
    if chosen and hosting.host_of(postgres) is not hosting.Host.NEON:  # there it is not hashed
        return [*steps, connector_role.password_statement(postgres, role, chosen)]
    return [*steps, f"-- Give {role} a password, and put it in LINEAGE_CONNECTOR_PASSWORD."]


def _require_all_rows(postgres: Connection, user: str, tables: Tables) -> None:
    if connector_role.exists(postgres, user) and (
        hidden := connector_role.hidden_from(postgres, user, tables)
    ):
        raise CannotRun(
            f"Row-level security may hide rows of {hidden[0]} from the connector's role {user}, "
            "and its snapshot would lack them. Give the role BYPASSRLS."
        )


def _chosen(settings: Settings) -> str | None:
    return settings.connector_password.get_secret_value() if settings.connector_password else None


def _accepted(connector: Connector, config: Config, user: str, password: str) -> Config | None:
    tried = _login(config, user, password)
    return None if connector.login_refusal(tried) else tried


def _login(config: Config, user: str, password: str) -> Config:
    return config | {USER: user, PASSWORD: password}
