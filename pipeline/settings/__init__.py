"""Typed settings. A flag beats the environment, which beats `.env`, then `lineage.toml`."""

import os
import re
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticUseDefault
from pydantic_settings import (
    BaseSettings,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from pipeline.errors import CannotRun
from pipeline.record.statuses import USUAL, Result, word
from pipeline.settings import entries
from pipeline.settings.guarantees import Log, log_of
from pipeline.settings.policies import Policies
from pipeline.settings.rules import Rules
from pipeline.settings.sources import OBJECTS, Sources, misspelt, unwrapped
from pipeline.settings.sources import TOML_FILE as TOML_FILE
from pipeline.settings.sources import variable as variable
from pipeline.settings.webhooks import Span, Webhooks
from pipeline.text import problems

_KNOWN_RESULTS: tuple[Result, ...] = ("success", "failure", "denial")
_POLICY = "Give each policy a heading [policies.NAME], with any of verdict, allows and denies."


def _neo4j(name: str, default: Any, **bounds: Any) -> Any:
    """Neo4j's settings keep the names that its ecosystem gives them, with no prefix of ours."""
    return Field(default, validation_alias=AliasChoices(f"neo4j_{name}"), **bounds)


def _split(value: object) -> object:
    return re.split(r"[,;]", value) if isinstance(value, str) else value


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _protocol(value: object) -> object:
    return value.upper().replace("-", "_") if isinstance(value, str) else value


def _mechanism(value: object) -> object:
    return value.upper().replace("_", "-") if isinstance(value, str) else value


def _absolute(path: Path | None) -> Path | None:
    # Unlike Path's own method, this leaves an unknown ~user to fail as a missing file.
    return path and Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def _tidy(names: frozenset[str]) -> frozenset[str]:
    return frozenset(name.strip() for name in names) - {""}


# Separated by commas in the environment, and a list in TOML.
Names = Annotated[frozenset[str], NoDecode, BeforeValidator(_split), AfterValidator(_tidy)]
File = Annotated[Path | None, AfterValidator(_absolute)]
Protocol = Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]
Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="LINEAGE_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
    )

    name: str = Field("lineage", pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,47}$")
    postgres_url: SecretStr | None = None
    postgres_password: SecretStr | None = None
    kafka_bootstrap_servers: str | None = None
    kafka_security_protocol: Annotated[Protocol | None, BeforeValidator(_protocol)] = None
    kafka_sasl_mechanism: Annotated[Mechanism | None, BeforeValidator(_mechanism)] = None
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_ca_file: File = None
    kafka_cert_file: File = None
    kafka_key_file: File = None
    kafka_key_password: SecretStr | None = None
    kafka_options: dict[str, str | int | bool] = Field(default_factory=dict, repr=False)
    connect_url: SecretStr | None = None
    connect_username: str | None = None
    connect_password: SecretStr | None = None
    connect_token: SecretStr | None = None
    connect_ca_file: File = None
    connector_postgres_url: SecretStr | None = None
    connector_password: SecretStr | None = None
    connector_password_ref: str | None = Field(None, repr=False)
    connector_options: dict[str, str | int | float | bool] = Field(default_factory=dict, repr=False)
    topics: Names = frozenset()
    encoding: Annotated[Literal["json", "avro"], BeforeValidator(_lower)] = "json"
    schema_registry_url: SecretStr | None = None
    schema_registry_token: SecretStr | None = None
    schema_registry_ca_file: File = None
    schema_registry_ids: Annotated[Literal["global", "content"] | None, BeforeValidator(_lower)] = (
        None
    )
    tables: dict[str, Any] = Field(default_factory=dict)  # read by projections/configuration.py
    neo4j_uri: str | None = _neo4j("uri", None)
    neo4j_url: str | None = _neo4j("url", None)  # stands in for neo4j_uri
    neo4j_username: str = _neo4j("username", "neo4j")
    neo4j_password: SecretStr | None = _neo4j("password", None)
    neo4j_database: str = _neo4j("database", "neo4j")
    neo4j_ca_file: File = _neo4j("ca_file", None)
    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = Field(None, ge=0, le=65535)
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(_lower)] = (
        "info"
    )
    batch_records: int = Field(5_000, ge=1)
    batch_bytes: int = Field(8 * 1024 * 1024, ge=1)
    linger_ms: int = Field(20, ge=0)
    transaction_timeout: float = Field(30, gt=0)
    dead_letter_limit: int = Field(1_000, ge=1)
    self_check_share: float = Field(0.03, ge=0, le=0.5)  # of one worker's time
    liveness_timeout: float = Field(300, gt=0)

    query_timeout: float = Field(10, gt=0)
    scan_timeout: float = Field(300, gt=0)  # of a question about many flows
    rate_limit: int = Field(600, ge=1)  # requests per minute and token
    success_statuses: Names = frozenset(
        {"success", "succeeded", "ok", "completed", "allowed", "approved"}
    )
    failure_statuses: Names = frozenset({"failure", "failed", "error", "timeout"})
    denial_statuses: Names = frozenset({"denied", "rejected", "blocked"})
    escalation_terminals: Names = frozenset({"os-agt-001", "os-agt-004"})

    embedder: str | None = None
    otlp_content: bool = False
    policies: Policies = Field(default_factory=dict)
    parent_links: bool = False
    rules: Rules = ()
    webhooks: Webhooks = Field((), repr=False)
    settling_time: Span = timedelta(seconds=30)
    waiting_time: Span = timedelta(hours=1)  # after which an escalation has waited too long
    checkpoint_key_file: File = None  # signs the checkpoints that webhooks deliver
    checkpoint_time: Span = timedelta(hours=1)  # between two of them

    mcp_tool_policy: Names = frozenset()
    mcp_tenant: str | None = None
    mcp_role: str | None = None
    mcp_wait: float = Field(10, ge=0)
    # `lineage mcp` alone reads these, under the names that mcp-neo4j-kg-memory gave them.
    neo4j_transport: Annotated[str, BeforeValidator(_lower)] = _neo4j("transport", "stdio")
    neo4j_mcp_server_host: str = _neo4j("mcp_server_host", "127.0.0.1")
    neo4j_mcp_server_port: int = _neo4j("mcp_server_port", 8000, ge=0, le=65535)
    neo4j_mcp_server_path: str = _neo4j("mcp_server_path", "/mcp/")
    neo4j_mcp_server_allow_origins: Names = _neo4j("mcp_server_allow_origins", frozenset())
    neo4j_mcp_server_allowed_hosts: Names = _neo4j(
        "mcp_server_allowed_hosts", frozenset({"localhost", "127.0.0.1"})
    )
    neo4j_namespace: str | None = _neo4j("namespace", None)
    neo4j_read_timeout: float = _neo4j("read_timeout", 30, gt=0)
    neo4j_schema_sample_size: int = _neo4j("schema_sample_size", 1_000, ge=1, lt=2**31)

    @field_validator("*", mode="before")
    @classmethod
    def _unwrap(cls, value: object, info: ValidationInfo) -> object:
        if not isinstance(value, str):
            return value
        if not (info.field_name or "").endswith("_password"):
            value = unwrapped(value)
        if not value:
            raise PydanticUseDefault
        return value

    @field_validator("tables")
    @classmethod
    def _no_stray_setting(cls, tables: dict[str, Any]) -> dict[str, Any]:
        """TOML gives a line that is added to the file's end to the last heading."""
        for name, table in tables.items():
            for part, keys in table.items() if isinstance(table, dict) else ():
                for key in (f"{result}_statuses" for result in _KNOWN_RESULTS):
                    if key == part or (isinstance(keys, dict) and isinstance(keys.get(key), list)):
                        raise CannotRun(
                            f"{TOML_FILE} has {key} within [tables.{name}]. Move it above the "
                            "first heading."
                        )
        return tables

    @model_validator(mode="before")
    @classmethod
    def _either_name(cls, values: dict[str, Any]) -> dict[str, Any]:
        given = values.get("neo4j_uri") or not values.get("neo4j_url")
        return values if given else values | {"neo4j_uri": values["neo4j_url"]}

    @cached_property
    def results(self) -> dict[str, Result]:
        """What each known status means, by its `word`. A list that is set replaces the usual."""
        results: dict[str, Result] = {}
        for result in _KNOWN_RESULTS:
            for status in getattr(self, f"{result}_statuses"):
                if (other := results.setdefault(word(status), result)) != result:
                    raise CannotRun(
                        f"The status {status!r} is in both {variable(f'{other}_statuses')} and "
                        f"{variable(f'{result}_statuses')}. Take it out of one."
                    )
        replaced = {name.removesuffix("_statuses") for name in self.model_fields_set}
        return {status: r for status, r in USUAL.items() if r not in replaced} | results

    @property
    def changes_topic(self) -> str:
        return f"{self.name}.changes"

    @property
    def has_postgres(self) -> bool:
        """Only with external topics can we do without."""
        return self.postgres_url is not None or self.log.ours

    @property
    def log(self) -> Log:
        return log_of(self.name, self.changes_topic, self.topics)

    @property
    def dead_letter_topic(self) -> str:
        return f"{self.name}.dead-letters"

    @property
    def slot(self) -> str:
        """The name of the slot and the publication: a slot allows only a-z, 0-9 and `_`."""
        return re.sub(r"[^a-z0-9]", "_", self.name.lower())

    def require(self, field: str) -> str:
        """The value of a setting that has no default, or an error that says how to set it."""
        value = getattr(self, field)
        if value is None:
            raise CannotRun(
                f"{variable(field)} is not set. Set it in the environment, .env or {TOML_FILE}; "
                'for the local stack, run: eval "$(lineage local env)"'
            )
        return value.get_secret_value() if isinstance(value, SecretStr) else str(value)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (Sources(settings_cls, init_settings, env_settings, dotenv_settings),)


class GivenSettings(Settings):
    """Only what is passed in, so that no login of the caller's goes to other services."""

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        *_: Any,
        **__: Any,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)


def load_settings(**flags: Any) -> Settings:
    """Read the settings from all their sources. A flag that is None was not given."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        if problem["loc"][0] in entries.LISTS:
            raise CannotRun(
                entries.explained(error.errors(include_input=False), Settings)
            ) from None
        if problem["loc"][0] == "policies":
            raise CannotRun(f"{TOML_FILE}: {problems([problem])} {_POLICY}") from None
        raise CannotRun(f"{variable(str(problem['loc'][0]))}: {problem['msg']}.") from None
    except SettingsError as error:
        field = next(
            (name for name in (*OBJECTS, "policies", *entries.LISTS) if f'"{name}"' in str(error)),
            "tables",
        )
        kind = "array" if field in entries.LISTS else "object"
        raise CannotRun(f"{variable(field)} must be a JSON {kind}.") from None
    except (OSError, UnicodeError) as error:
        raise CannotRun(f".env cannot be read as UTF-8 text: {error}") from None


def misspelt_variables() -> list[str]:
    """A sentence for each variable that looks like a setting and is none."""
    return misspelt(Settings)
