"""The pipeline's connector, through Kafka Connect's REST interface."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

import httpx

from pipeline.errors import CannotRun, PipelineError, TryLater
from pipeline.limits import within
from pipeline.settings import Settings, tls
from pipeline.settings.urls import with_login_encoded
from pipeline.stream.connector_options import connector_options, password_reference, without_secrets
from pipeline.stream.http import bearer, tls_context

_PREFIX = "LINEAGE_CONNECT"
_BAD_URL = "LINEAGE_CONNECT_URL must look like http://host:8083."
_PLUGINS = "/connector-plugins"
_PLUGIN = "io.debezium.connector.postgresql.PostgresConnector"
_OF_LOGIN = re.compile(r"(database|driver|connector)\..*|(plugin|slot)\.name|topic\.prefix")
_NO_POSTGRES = (
    r"Error while validating connector config"
    r"|PSQLException: .*(Connection to|connection attempt|authentication|pg_hba|SSL|WAL sender)"
)


@dataclass(frozen=True)
class ConnectorStatus:
    state: str  # the task's where it has one, since a connector "runs" even when its task failed
    error: str | None = None
    version: str | None = None  # Debezium's, where Connect is new enough to say


def release_of(version: str) -> tuple[int, ...]:
    """The major and minor number, or nothing for a version that has none."""
    numbers = re.match(r"(\d{1,9})\.(\d{1,9})", version)
    return tuple(map(int, numbers.groups())) if numbers else ()


def connector_trouble(name: str, status: ConnectorStatus | None) -> str | None:
    if status is None:
        return f"Connect has no connector {name}. Run `lineage setup`."
    if status.state not in ("FAILED", "PAUSED", "STOPPED"):
        return None
    cause = f" ({status.error})" if status.error else ""
    return (
        f"The connector is {status.state.lower()}{cause}.{advice_for(cause)} `lineage setup` "
        "starts it again; if it has lost its place in the WAL, run `lineage recover`."
    )


class Connector:
    def __init__(self, settings: Settings, name: str | None = None) -> None:
        self._url = with_login_encoded(settings.require("connect_url").rstrip("/"))
        self._settings = settings
        self._headers = bearer(settings.connect_token, _PREFIX)
        self._login = _login(settings, self._url)
        self._tls = tls_context(self._url, settings.connect_ca_file, _PREFIX)
        self._path = f"/connectors/{quote(settings.name if name is None else name, safe='')}"

    def config(self) -> dict[str, str] | None:
        found: dict[str, str] | None = self._call("GET", "/config")
        return found

    @classmethod
    def every(cls, settings: Settings) -> dict[str, dict[str, str]]:
        """The configuration of each connector there is, by name."""
        found = cls(settings, "")._call("GET", "?expand=info")
        return {name: about["info"]["config"] for name, about in (found or {}).items()}

    def refused_overrides(self, overrides: Mapping[str, str]) -> set[str]:
        """Those of these properties that the worker's client override policy does not allow."""
        given = {"connector.class": _PLUGIN, "name": self._settings.name, **overrides}
        checked = self._call("PUT", f"/{_PLUGIN}/config/validate", given, under=_PLUGINS)["configs"]
        return {c["value"]["name"] for c in checked if c["value"]["errors"]} & overrides.keys()

    def configure(self, config: dict[str, str]) -> None:
        self._call("PUT", "/config", config)

    def login_refusal(self, config: dict[str, str]) -> str | None:
        """Why Connect cannot log in to Postgres like this, or None if it can. Nothing is stored."""
        tried = {key: value for key, value in config.items() if _OF_LOGIN.fullmatch(key)}
        tried["name"] = self._settings.name
        try:
            found = self._call("PUT", f"/{_PLUGIN}/config/validate", tried, under=_PLUGINS)
        except CannotRun:  # a gateway may open only our connector's own routes
            return "it does not let us try a login"
        errors = (
            error for one in found["configs"] if one["value"] for error in one["value"]["errors"]
        )
        return without_secrets(next(errors, ""), tried).rstrip(".") or None

    def installed_version(self) -> str | None:
        """Of the Debezium that would run our connector, if Connect says."""
        if pinned := connector_options(self._settings).get("connector.plugin.version"):
            return pinned.strip("[]() ").partition(",")[0]
        try:
            plugins = self._call("GET", "", under=_PLUGINS) or []
        except CannotRun:  # as above
            plugins = []
        versions = [one.get("version") or "" for one in plugins if one["class"] == _PLUGIN]
        if versions:
            return max(versions, key=release_of)
        status = self.status()
        return status.version if status else None

    def status(self) -> ConnectorStatus | None:
        found = self._call("GET", "/status")
        if found is None:
            return None
        part = found["connector"]
        if part["state"] == "RUNNING":
            part = found["tasks"][0] if found["tasks"] else {"state": "STARTING"}
        trace = without_secrets(part.get("trace", ""), connector_options(self._settings))
        lines = trace.splitlines()
        causes = [line for line in lines if line.startswith("Caused by: ")] or lines[:1]
        error = causes[-1][:500] if causes else None
        return ConnectorStatus(part["state"], error, found["connector"].get("version"))

    def has_position(self) -> bool:
        """Whether the connector has read anything, and so expects its slot to exist."""
        found = self._call("GET", "/offsets")
        return bool(found and found["offsets"])

    def restart(self) -> None:
        self._call("POST", "/restart?includeTasks=true&onlyFailed=true")

    def stop(self) -> None:
        def stopped() -> bool:
            found = self._call("GET", "/status")
            return not found or (found["connector"]["state"] == "STOPPED" and not found["tasks"])

        self._call("PUT", "/stop")
        if not within(60, stopped):
            raise TryLater("The connector has not stopped after a minute. Try again.")

    def forget_position(self) -> None:
        """Of a stopped connector, which then starts with a snapshot."""
        self._call("DELETE", "/offsets")

    def resume(self) -> None:
        self._call("PUT", "/resume")

    def _call(self, method: str, path: str, body: Any = None, under: str | None = None) -> Any:
        """The reply's JSON; None if it has none, or if there is no such connector."""
        send = partial(self._send, method, (under or self._path) + path, body)
        # Connect says 409 while its workers rebalance.
        reply = within(30, lambda: (got := send()).status_code != 409 and got, 0.2) or send()
        if reply.status_code in (401, 403):
            raise CannotRun(
                f"Kafka Connect refused us ({reply.status_code}). Check LINEAGE_CONNECT_USERNAME "
                "and LINEAGE_CONNECT_PASSWORD, LINEAGE_CONNECT_TOKEN, or the login in "
                "LINEAGE_CONNECT_URL."
            )
        try:
            answer = reply.json() if reply.content else None
        except ValueError:
            raise CannotRun(
                f"LINEAGE_CONNECT_URL answered {reply.status_code}, and not as Kafka Connect does."
            ) from None
        if reply.is_success:
            return answer
        if reply.status_code == 404 and body is None:
            return None
        said = answer.get("message") if isinstance(answer, dict) else None
        raise _failure(self._settings, reply.status_code, str(said or reply.reason_phrase), body)

    def _send(self, method: str, path: str, body: Any) -> httpx.Response:
        try:
            return httpx.request(
                method,
                self._url + path,
                json=body,
                headers=self._headers,
                auth=self._login,
                verify=self._tls,
                timeout=60,
            )
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            raise CannotRun(_BAD_URL) from None
        except httpx.HTTPError as error:
            refused = tls.refusal(error, "Kafka Connect", f"{_PREFIX}_URL", f"{_PREFIX}_CA_FILE")
            raise refused or TryLater(
                f"Kafka Connect does not answer: {error}. "
                "Check that it runs, and LINEAGE_CONNECT_URL."
            ) from None


def _login(settings: Settings, url: str) -> tuple[str, str] | None:
    """The settings beat the login in the URL, part by part."""
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        raise CannotRun(_BAD_URL) from None
    user = settings.connect_username or parsed.username
    given = settings.connect_password
    password = given.get_secret_value() if given else parsed.password
    if settings.connect_token and (user or password):
        raise CannotRun("Kafka Connect has both a login and LINEAGE_CONNECT_TOKEN. Keep one.")
    if given and not user:
        raise CannotRun("LINEAGE_CONNECT_PASSWORD is set, but LINEAGE_CONNECT_USERNAME is not.")
    if settings.connect_username and not password:
        raise CannotRun("LINEAGE_CONNECT_USERNAME is set, but LINEAGE_CONNECT_PASSWORD is not.")
    return (user, password) if user or password else None


def _failure(
    settings: Settings, code: int, said: str, config: dict[str, str] | None
) -> PipelineError:
    said = said.partition("You can also find the above list")[0]
    message = " ".join(without_secrets(said, config or {}).split()).rstrip(".")
    advice = advice_for(said, password_reference(settings)) if config else ""
    kind = TryLater if (code == 409 or code >= 500) and not advice else CannotRun
    return kind(f"Kafka Connect answered {code}: {message}.{advice}")


def advice_for(error: str, reference: str | None = None) -> str:
    """For an error of the connector: a sentence with a leading space, or nothing."""
    # Connect passes a reference that it cannot resolve on as the password, and says nothing.
    if reference and re.search(r"password auth|Could not (read|list) .*(file|directory)", error):
        provider = reference[2:].partition(":")[0]
        return (
            f" Either Connect lacks the config provider {provider!r} (config.providers in its "
            "worker's properties), or LINEAGE_CONNECTOR_PASSWORD_REF does not lead to the password."
        )
    if re.search(_NO_POSTGRES, error):
        return (
            " Set LINEAGE_CONNECTOR_POSTGRES_URL to the address, login and certificates by which "
            "Connect reaches Postgres."
        )
    if "RecordTooLargeException" in error:
        return " `lineage setup` makes it cut its records to the topic's max.message.bytes."
    if re.search(r"(Authentication|Authorization)Exception", error):
        return " Check producer.override.* in LINEAGE_CONNECTOR_OPTIONS, and that user's ACLs."
    return ""
