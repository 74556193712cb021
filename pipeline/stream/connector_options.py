"""LINEAGE_CONNECTOR_OPTIONS, and keeping the connector's secrets out of what we print."""

import re
from collections.abc import Mapping

from pipeline.errors import CannotRun
from pipeline.settings import Settings

MASK = "<password>"
PASSWORD_VARIABLE = "LINEAGE_CONNECTOR_PASSWORD"
# Connect cannot be asked which config providers it has, so setup tries this reference.
PROVIDED_PASSWORD = f"${{env:{PASSWORD_VARIABLE}}}"

# Of the properties that we set or guard, these change only speed or access.
_FREE = re.compile(
    r"""poll\.interval\.ms | max\.queue\.size\.in\.bytes | heartbeat\.interval\.ms
    | errors\.max\.retries | retriable\..* | producer\.override\.batch\.size | database\.ssl.*
    | snapshot\.(fetch\.size | max\.threads | delay\.ms | lock\.timeout\.ms)
    | slot\.(max\.retries | retry\.delay\.ms | failover)
    | value\.converter\.apicurio\.(.*\.)?(auth|ssl|tls)\..*""",
    re.VERBOSE,
)
# These decide which changes reach the topic, in what order, and how they are written.
_GUARDED = re.compile(
    r"""name | converters | .*\.(handling|adjustment)\.mode | .*\.(in|ex)clude\.list
    | (transforms | predicates | (key|value|header)\.converter | post\.processors)(\..*)?
    | (column | snapshot | slot | publication | signal | lsn | replica | sourceinfo)\..*
    | topic\.(?!creation\.).* | message\.key\.columns | unavailable\.value\.placeholder
    | errors\.tolerance | skip\.messages\.without\.change | offset\.mismatch\.strategy
    | provide\.transaction\.metadata | flush\.lsn\.source | (database|driver)\.url
    | producer\.override\.(acks | partitioner\..* | (key|value)\.serializer | max\.request\.size
        | enable\.idempotence)""",
    re.VERBOSE,
)
_SESSION = {"driver.options": " ", "database.initial.statements": "; "}  # with what joins two
_LOGIN = re.compile(r"database\.(hostname|port|dbname|user|password)")
_SECRET_KEY = re.compile(
    r"(?i)passw|passphrase|secret|token$|jaas|credentials$|user\.info|[._-]key$|key\.pem"
)
_SECRET_IN_VALUE = re.compile(
    r"""(?ix) (?:passw\w*|secret\w*|token) \s*=\s* (?: "((?:\\.|[^"])+)" | '([^']+)' | ([^\s;&]+) )
    | ://[^/:@\s]*:([^@\s]+)@"""
)
_REFERENCE = re.compile(r"\$\{[\w.-]+:[^{}]+\}")


def connector_options(settings: Settings) -> dict[str, str]:
    return {
        key.strip(): str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in settings.connector_options.items()
    }


def with_options(config: dict[str, str], settings: Settings) -> dict[str, str]:
    """Refuses an option with which the graph could differ from the rows."""
    options = connector_options(settings)
    for key in options.keys() & _SESSION:  # ours come last, and so they count
        config = config | {key: _SESSION[key].join([options.pop(key).rstrip("; "), config[key]])}
    for key, value in options.items():
        if _LOGIN.fullmatch(key):
            raise CannotRun(
                f"LINEAGE_CONNECTOR_OPTIONS cannot set {key}. Use LINEAGE_CONNECTOR_POSTGRES_URL "
                "or LINEAGE_CONNECTOR_PASSWORD_REF."
            )
        guarded = (key in config or _GUARDED.fullmatch(key)) and not _FREE.fullmatch(key)
        silenced = key == "heartbeat.interval.ms" and not re.fullmatch(r"0*[1-9]\d*", value)
        if (guarded and value != config.get(key)) or silenced:
            raise CannotRun(
                f"LINEAGE_CONNECTOR_OPTIONS cannot set {key} that way: the pipeline relies on it "
                "to get every change, whole and in order. Take it out."
            )
    return config | options


def password_reference(settings: Settings) -> str | None:
    """As Connect's config providers want it: ${provider:key} or ${provider:path:key}."""
    given = settings.connector_password_ref
    if given is None:
        return None
    reference = given if given.startswith("${") else f"${{{given}}}"
    if not _REFERENCE.fullmatch(reference):
        raise CannotRun(
            "LINEAGE_CONNECTOR_PASSWORD_REF must look like env:PGPASSWORD, file:/path:key or "
            "dir:/run/secrets:name. It says where Connect finds the password."
        )
    return reference


def is_reference(value: str) -> bool:
    return bool(_REFERENCE.fullmatch(value))


def masked(config: Mapping[str, str]) -> dict[str, str]:
    return {key: MASK if _is_secret(key, value) else value for key, value in config.items()}


def without_secrets(text: str, config: Mapping[str, str]) -> str:
    secrets = {value for key, value in config.items() if _is_secret(key, value)}
    for value in list(secrets):
        secrets.update(part for parts in _SECRET_IN_VALUE.findall(value) for part in parts)
    for secret in sorted(secrets - {""}, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _is_secret(key: str, value: str) -> bool:
    if is_reference(value):
        return False
    return bool(_SECRET_KEY.search(key) or _SECRET_IN_VALUE.search(value))
