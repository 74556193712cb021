"""Trusting a private authority, and telling a refused certificate from an outage."""

import ssl
from functools import cache
from pathlib import Path

from pipeline.errors import CannotRun


@cache
def trusting(setting: str, ca_file: Path) -> ssl.SSLContext:
    """A context that trusts the authorities in this file and no others."""
    try:
        return ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError:
        raise CannotRun(f"{setting} names {ca_file}, which holds no PEM certificate.") from None
    except OSError as error:
        raise CannotRun(
            f"{setting} names {ca_file}, which cannot be read: {error.strerror}."
        ) from None


def refusal(error: BaseException, service: str, address: str, ca: str) -> CannotRun | None:
    """The failure, if TLS caused it and waiting will not help. `address` and `ca` are settings."""
    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            why = cause.verify_message.rstrip(".")
            advice = (
                f"Use a name in {address} that the certificate has."
                if "mismatch" in why
                else f"Renew it, or check this machine's clock and {ca}."
                if "expired" in why or "not yet valid" in why
                else f"Set {ca} to the authority that signed it."
            )
            return CannotRun(f"The certificate of {service} is not trusted: {why}. {advice}")
        if isinstance(cause, ssl.SSLError) and cause.reason == "WRONG_VERSION_NUMBER":
            return CannotRun(f"{address} asks for TLS, which {service} does not speak there.")
    return None


def _causes(error: BaseException) -> list[BaseException]:
    found = [error]
    for one in found:
        members = one.exceptions if isinstance(one, BaseExceptionGroup) else ()
        found += [e for e in (one.__cause__ or one.__context__, *members) if e and e not in found]
    return found
