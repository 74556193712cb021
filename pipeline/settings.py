"""Typed settings. A flag beats the environment, which beats `.env`, then `lineage.toml`."""

import os
import re
import tomllib
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from dotenv import dotenv_values
from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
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
from pipeline.text import did_you_mean

TOML_FILE = "lineage.toml"
EXTERNAL_LOG = ".topics"  # ends the name under which someone else's topics count as one log
_VERBATIM = ("neo4j_password",)

Result = Literal["success", "failure", "denial", "unknown"]
_KNOWN_RESULTS: tuple[Result, ...] = ("success", "failure", "denial")


def _neo4j(name: str, default: Any) -> Any:
    """Neo4j's settings keep the names that its ecosystem gives them, with no prefix of ours."""
    return Field(default, validation_alias=AliasChoices(f"neo4j_{name}"))


def _split(value: object) -> object:
    return re.split(r"[,;]", value) if isinstance(value, str) else value


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _tidy(names: frozenset[str]) -> frozenset[str]:
    return frozenset(name.strip() for name in names) - {""}


# Separated by commas in the environment, and a list in TOML.
Names = Annotated[frozenset[str], NoDecode, BeforeValidator(_split), AfterValidator(_tidy)]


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
    kafka_bootstrap_servers: str | None = None
    kafka_options: dict[str, str | int | bool] = Field(default_factory=dict, repr=False)
    connect_url: SecretStr | None = None
    topics: Names = frozenset()
    encoding: Annotated[Literal["json", "avro"], BeforeValidator(_lower)] = "json"
    schema_registry_url: SecretStr | None = None
    schema_registry_token: SecretStr | None = None
    schema_registry_ids: Annotated[Literal["global", "content"] | None, BeforeValidator(_lower)] = (
        None
    )
    tables: dict[str, Any] = Field(default_factory=dict)  # read by projections/mapping.py
    neo4j_uri: str | None = _neo4j("uri", None)
    neo4j_username: str = _neo4j("username", "neo4j")
    neo4j_password: SecretStr | None = _neo4j("password", None)
    neo4j_database: str = _neo4j("database", "neo4j")
    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = Field(None, ge=0, le=65535)
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(_lower)] = (
        "info"
    )
    batch_records: int = Field(2_000, ge=1)
    batch_bytes: int = Field(8 * 1024 * 1024, ge=1)
    linger_ms: int = Field(20, ge=0)
    transaction_timeout: float = Field(30, gt=0)
    dead_letter_limit: int = Field(1_000, ge=1)
    liveness_timeout: float = Field(300, gt=0)

    query_timeout: float = Field(10, gt=0)
    rate_limit: int = Field(600, ge=1)  # requests per minute and token
    success_statuses: Names = frozenset(
        {"success", "succeeded", "ok", "completed", "allowed", "approved"}
    )
    failure_statuses: Names = frozenset({"failure", "failed", "error", "timeout"})
    denial_statuses: Names = frozenset({"denied", "rejected", "blocked"})
    escalation_terminals: Names = frozenset({"os-agt-001", "os-agt-004"})

    @field_validator("*", mode="before")
    @classmethod
    def _unwrap(cls, value: object, info: ValidationInfo) -> object:
        """Docker's env files pass on the quotes, spaces and carriage returns around a value."""
        if not isinstance(value, str) or info.field_name in _VERBATIM:
            return value
        value = re.sub(r"""(?s)^(["'])(.*)\1$""", r"\2", value.strip()).strip()
        if not value:
            raise PydanticUseDefault
        return value

    @cached_property
    def results(self) -> dict[str, Result]:
        """What each known status means, by its case-folded name."""
        results: dict[str, Result] = {}
        for result in _KNOWN_RESULTS:
            for status in getattr(self, f"{result}_statuses"):
                if (other := results.setdefault(status.casefold(), result)) != result:
                    raise CannotRun(
                        f"The status {status!r} is in both {_variable(f'{other}_statuses')} and "
                        f"{_variable(f'{result}_statuses')}. Take it out of one."
                    )
        return results

    @property
    def changes_topic(self) -> str:
        return f"{self.name}.changes"

    @property
    def external(self) -> bool:
        """Whether someone else's connector fills the topics."""
        return bool(self.topics)

    @property
    def has_postgres(self) -> bool:
        """Only with external topics can we do without."""
        return self.postgres_url is not None or not self.external

    @property
    def log(self) -> str:
        """What the checkpoints are of."""
        return self.name + EXTERNAL_LOG if self.external else self.changes_topic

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
                f"{_variable(field)} is not set. Set it in the environment, .env or {TOML_FILE}; "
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
        return init_settings, env_settings, dotenv_settings, _TomlSource(settings_cls)


class _TomlSource(PydanticBaseSettingsSource):
    """Unlike the library's own source, this takes a byte-order mark and refuses unknown keys."""

    def get_field_value(self, field: Any, field_name: str) -> tuple[Any, str, bool]:
        return None, field_name, False

    def __call__(self) -> dict[str, Any]:
        try:
            values = tomllib.loads(Path(TOML_FILE).read_text(encoding="utf-8-sig"))
        except FileNotFoundError:
            return {}
        except (OSError, ValueError) as error:
            raise CannotRun(f"{TOML_FILE} cannot be read: {error}") from None
        for key in values.keys() - Settings.model_fields.keys():
            hint = did_you_mean(key.lower().removeprefix("lineage_"), Settings.model_fields)
            raise CannotRun(f"{TOML_FILE} has the unknown key {key!r}.{hint}")
        return values


def load_settings(**flags: Any) -> Settings:
    """Read the settings from all their sources. A flag that is None was not given."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        raise CannotRun(f"{_variable(str(problem['loc'][0]))}: {problem['msg']}.") from None
    except SettingsError as error:
        field = "tables" if '"tables"' in str(error) else "kafka_options"
        raise CannotRun(f"{_variable(field)} must be a JSON object.") from None
    except (OSError, UnicodeError) as error:
        raise CannotRun(f".env cannot be read as UTF-8 text: {error}") from None


def misspelt_variables() -> list[str]:
    """A sentence for each. They are not refused, since the environment is not ours alone."""
    known = [_variable(field) for field in Settings.model_fields]
    found = []
    for name in sorted({*os.environ, *dotenv_values(".env", encoding="utf-8-sig")}):
        ours = re.match(r"(?i)lin\w{2,5}_|neo4?j?_", name) and name.upper() not in known
        if ours and (hint := did_you_mean(name, known, cutoff=0.85)):
            found.append(f"{name} is not a setting.{hint}")
    return found


def _variable(field: str) -> str:
    return field.upper() if field.startswith("neo4j_") else f"LINEAGE_{field.upper()}"
