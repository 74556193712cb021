"""What the clients of Kafka Connect and of the schema registry share."""

import re
import ssl
from functools import cache
from pathlib import Path

import httpx
from pydantic import SecretStr

from pipeline.errors import CannotRun
from pipeline.settings.tls import trusting


def tls_context(url: str, ca_file: Path | None, prefix: str) -> ssl.SSLContext:
    """`prefix` is what the service's settings begin with."""
    if ca_file is None:
        return _public_trust()
    if not url.lower().startswith("https://"):
        raise CannotRun(f"{prefix}_CA_FILE is set, so {prefix}_URL must begin with https://.")
    return trusting(f"{prefix}_CA_FILE", ca_file)


@cache
def _public_trust() -> ssl.SSLContext:
    """Left to itself, httpx loads every authority again for each request."""
    return httpx.create_ssl_context()


def bearer(token: SecretStr | None, prefix: str) -> dict[str, str]:
    if not token:
        return {}
    # The HTTP library would refuse it too, but quote it.
    found = re.fullmatch(r"(?i:bearer +)?([!-~]+)", token.get_secret_value())
    if not found:
        raise CannotRun(f"{prefix}_TOKEN must be one word of ASCII characters.")
    return {"Authorization": f"Bearer {found[1]}"}
