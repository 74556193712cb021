"""The pipeline's connector, through Kafka Connect's REST interface."""

import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import httpx

from pipeline.errors import CannotRun, TryLater
from pipeline.settings import Settings
from pipeline.urls import with_login_encoded


@dataclass(frozen=True)
class ConnectorStatus:
    state: str  # the task's where it has one, since a connector "runs" even when its task failed
    error: str | None = None
    version: str | None = None  # Debezium's, where Connect is new enough to say


def connector_trouble(name: str, status: ConnectorStatus | None) -> str | None:
    if status is None:
        return f"Connect has no connector {name}. Run `lineage setup`."
    if status.state not in ("FAILED", "PAUSED", "STOPPED"):
        return None
    cause = f" ({status.error})" if status.error else ""
    return (
        f"The connector is {status.state.lower()}{cause}. `lineage setup` starts it again; if it "
        "has lost its place in the WAL, run `lineage recover`."
    )


class Connector:
    def __init__(self, settings: Settings, name: str | None = None) -> None:
        self._url = with_login_encoded(settings.require("connect_url").rstrip("/"))
        self._path = f"/connectors/{quote(settings.name if name is None else name, safe='')}"

    def config(self) -> dict[str, str] | None:
        found: dict[str, str] | None = self._call("GET", "/config")
        return found

    @classmethod
    def every(cls, settings: Settings) -> dict[str, dict[str, str]]:
        """The configuration of each connector there is, by name."""
        found = cls(settings, "")._call("GET", "?expand=info")
        return {name: about["info"]["config"] for name, about in (found or {}).items()}

    def configure(self, config: dict[str, str]) -> None:
        self._call("PUT", "/config", config)

    def status(self) -> ConnectorStatus | None:
        found = self._call("GET", "/status")
        if found is None:
            return None
        part = found["connector"]
        if part["state"] == "RUNNING":
            part = found["tasks"][0] if found["tasks"] else {"state": "STARTING"}
        lines = part.get("trace", "").splitlines()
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
        self._call("PUT", "/stop")
        deadline = time.monotonic() + 60
        while (found := self._call("GET", "/status")) and (
            found["connector"]["state"] != "STOPPED" or found["tasks"]
        ):
            if time.monotonic() > deadline:
                raise TryLater("The connector has not stopped after a minute. Try again.")
            time.sleep(0.1)

    def forget_position(self) -> None:
        """Of a stopped connector, which then starts with a snapshot."""
        self._call("DELETE", "/offsets")

    def resume(self) -> None:
        self._call("PUT", "/resume")

    def _call(self, method: str, path: str, body: Any = None) -> Any:
        """The reply's JSON; None if it has none, or if there is no such connector."""
        deadline = time.monotonic() + 30
        while True:
            try:
                reply = httpx.request(method, self._url + self._path + path, json=body, timeout=60)
            except (httpx.InvalidURL, httpx.UnsupportedProtocol):
                raise CannotRun("LINEAGE_CONNECT_URL must look like http://host:8083.") from None
            except httpx.HTTPError as error:
                raise TryLater(
                    f"Kafka Connect does not answer: {error}. "
                    "Check that it runs, and LINEAGE_CONNECT_URL."
                ) from None
            # Connect says 409 while its workers rebalance.
            if reply.status_code != 409 or time.monotonic() > deadline:
                break
            time.sleep(0.2)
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
        message = " ".join(str(answer.get("message") if answer else reply.reason_phrase).split())
        for key, value in (body or {}).items():
            if key.endswith("password") and value:
                message = message.replace(value, "***")
        kind = TryLater if reply.status_code == 409 or reply.is_server_error else CannotRun
        raise kind(f"Kafka Connect answered {reply.status_code}: {message}")
