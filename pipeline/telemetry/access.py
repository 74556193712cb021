"""One log line for each read, export, erasure and change of a token. It holds no content."""

import os
import pwd
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pipeline.telemetry.logs import log
from pipeline.text import clip

# These say what was asked about. Any other value may be personal, so only its name is logged.
_NAMING = {
    *("query_type", "correlation_id", "entity_id", "workflow_id", "flow", "other", "outcome"),
    *("start", "id", "source", "rule", "since", "until", "format"),
}
_CHARACTERS, _NAMES = 200, 30


def log_access(action: str, tenant: str | None, token: str | None = None, **said: Any) -> None:
    """For a command, which is known by its account."""
    account = str(os.getuid())
    with suppress(KeyError):
        account = pwd.getpwuid(os.getuid()).pw_name
    log.info("access", action=action, tenant=tenant, token=token, account=account, **said)


def log_request(
    action: str, tenant: str | None, token: str | None, given: Mapping[str, Any], **said: Any
) -> None:
    asked = {
        clip(name, 40): clip(str(value), _CHARACTERS) if name in _NAMING else "…"
        for name, value in [*given.items()][:_NAMES]
        if value is not None
    }
    log.info(
        "access", action=clip(action, _CHARACTERS), tenant=tenant, token=token, asked=asked, **said
    )
