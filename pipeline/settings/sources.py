"""Where settings come from: flags, the environment, `.env`, `lineage.toml` and secrets' files."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from pydantic_settings import BaseSettings, EnvSettingsSource, PydanticBaseSettingsSource

from pipeline.errors import CannotRun
from pipeline.settings.secret_files import read_secret
from pipeline.text import did_you_mean

TOML_FILE = "lineage.toml"
OBJECTS = ("kafka_options", "connector_options")
# Each of these can also be given as the path of a file, under its name plus `_file`.
_SECRETS = (
    *OBJECTS,
    "postgres_url",
    "postgres_password",
    "kafka_password",
    "kafka_key_password",
    "connect_url",
    "connect_password",
    "connect_token",
    "connector_postgres_url",
    "connector_password",
    "schema_registry_url",
    "schema_registry_token",
    "neo4j_password",
)
# Kubernetes sets such variables for every service, so a service's name can make them look ours.
_SERVICE_LINK = re.compile(
    r"(?i)\w+_(SERVICE_(HOST|PORT\w*)=|PORT_\d+_(TCP|UDP|SCTP)\w*=|PORT=(tcp|udp|sctp)://)"
)


class Sources(PydanticBaseSettingsSource):
    """All sources in their order, with each secret's file read in that secret's place."""

    def __init__(self, settings_cls: type[BaseSettings], *sources: PydanticBaseSettingsSource):
        super().__init__(settings_cls)
        self._flags, self._environment, self._dotenv = sources

    def get_field_value(self, field: Any, field_name: str) -> tuple[Any, str, bool]:
        return None, field_name, False

    def __call__(self) -> dict[str, Any]:
        merged = self._flags()
        for place, values in (
            ("the environment", _with_paths(self._environment)),
            (".env", _with_paths(self._dotenv)),
            (TOML_FILE, _read_toml(_keys(self.settings_cls))),
        ):
            for field in _SECRETS:
                path = values.pop(f"{field}_file", "")
                name = f"{field}_file" if place == TOML_FILE else variable(f"{field}_file")
                if not isinstance(path, str):
                    raise CannotRun(f"{name} in {place} must be a path.")
                if not (path := unwrapped(path)):
                    continue
                if field in values and unwrapped(str(values[field])):
                    raise CannotRun(f"Both {name[:-5]} and {name} are set in {place}. Keep one.")
                if field in OBJECTS:
                    values[field] = _json_object(name, read_secret(name, path))
                elif field not in merged:  # a file that is overridden need not exist here
                    values[field] = read_secret(name, path)
            merged = _overlaid(values, merged)
        return merged


def _with_paths(source: PydanticBaseSettingsSource) -> dict[str, Any]:
    assert isinstance(source, EnvSettingsSource)
    values = {
        field: value
        for field, value in source().items()
        if not _SERVICE_LINK.match(f"{field}={value}")
    }
    for field in _SECRETS:
        values[f"{field}_file"] = source.env_vars.get(variable(f"{field}_file").lower()) or ""
    return values


def _overlaid(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Objects are merged key by key, so that a secret option can be kept apart from the rest."""
    merged = dict(below)
    for key, value in above.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _overlaid(merged[key], value) if both else value
    return merged


def _json_object(name: str, text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(text), dict):
            return found
    raise CannotRun(f"The file that {name} names must hold a JSON object.")


def _read_toml(keys: list[str]) -> dict[str, Any]:
    """Unlike the library's own source, this takes a byte-order mark and refuses unknown keys."""
    try:
        values = tomllib.loads(Path(TOML_FILE).read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise CannotRun(f"{TOML_FILE} cannot be read: {error}") from None
    for key in values.keys() - keys:
        hint = did_you_mean(key.lower().removeprefix("lineage_"), keys)
        line = line_of(key)
        raise CannotRun(
            f"{TOML_FILE} has the unknown key {key!r}{f' in line {line}' * bool(line)}.{hint}"
        )
    return values


def line_of(name: str, entry: int = 0, key: str = "") -> int | None:
    """Where lineage.toml has a top-level name, or a key in one of its `[[name]]` entries."""
    with suppress(OSError, ValueError):
        lines = Path(TOML_FILE).read_text(encoding="utf-8-sig").split("\n")

        def having(pattern: str, start: int = 0) -> list[int]:
            return [at for at in range(start, len(lines)) if re.match(rf"\s*{pattern}", lines[at])]

        if heads := having(rf"""\[*\s*["']?{re.escape(name)}["']?\s*[]=.]"""):
            headed = [at for at in heads if lines[at].lstrip().startswith("[")] or heads
            head = headed[min(entry, len(headed) - 1)]
            end = min(having(r"\[", head + 1), default=len(lines))
            own = having(rf"""["']?{re.escape(key)}["']?\s*[=.]""", head) if key else []
            return 1 + next((at for at in own if at < end), head)
    return None


def _keys(settings: type[BaseSettings]) -> list[str]:
    return [*settings.model_fields, *(f"{field}_file" for field in _SECRETS)]


def misspelt(settings: type[BaseSettings]) -> list[str]:
    """A sentence for each. They are not refused, since the environment is not ours alone."""
    known = [variable(field) for field in _keys(settings)]
    given = {**dotenv_values(".env", encoding="utf-8-sig"), **os.environ}
    found = []
    for name in sorted(name for name in given if not _SERVICE_LINK.match(f"{name}={given[name]}")):
        ours = re.match(r"(?i)lin\w{2,5}_|neo4?j?_", name) and name.upper() not in known
        if ours and (hint := did_you_mean(name, known, cutoff=0.85)):
            found.append(f"{name} is not a setting.{hint}")
    return found


def unwrapped(value: str) -> str:
    """Docker's env files pass on the quotes, spaces and carriage returns around a value."""
    return re.sub(r"""(?s)^(["'])(.*)\1$""", r"\2", value.strip()).strip()


def variable(field: str) -> str:
    """A setting's name in the environment."""
    return field.upper() if field.startswith("neo4j_") else f"LINEAGE_{field.upper()}"


def is_in_environment(field: str) -> bool:
    given = {**dotenv_values(".env", encoding="utf-8-sig"), **os.environ}
    return any(name.upper() == variable(field) and value for name, value in given.items())
