"""The `[[webhooks]]` of lineage.toml: who is told of what. Only the operator sets an address."""

import base64
import binascii
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, model_validator

from pipeline.limits import NAME_CHARACTERS
from pipeline.settings.entries import Mistake, as_list, named_once
from pipeline.settings.secret_files import read_secret
from pipeline.text import read_span

Event = Literal["violation", "failure", "waiting"]
Sent = Literal[Event, "checkpoint"]
ALL_TENANTS = "*"
_KEY_BYTES = 24  # the least that Standard Webhooks allows


def _span(value: object) -> object:
    """Seconds, or such as `15m`."""
    try:
        if isinstance(value, bool):
            raise ValueError
        return value if isinstance(value, timedelta) else _parsed(str(value))
    except (ValueError, OverflowError):
        raise ValueError('write seconds, or a span such as "15m"') from None


def _parsed(text: str) -> timedelta:
    span = read_span(text)
    return timedelta(seconds=float(text)) if span is None else span


Span = Annotated[timedelta, BeforeValidator(_span), Field(ge=timedelta(), le=timedelta(days=365))]


class Webhook(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, str_strip_whitespace=True, coerce_numbers_to_str=True
    )

    name: str = Field(min_length=1, max_length=NAME_CHARACTERS, pattern="^[^\x00]*$")
    url: SecretStr | None = None  # a chat tool's is a secret
    url_file: str | None = None
    secret: SecretStr | None = None
    secret_file: str | None = None
    tenants: Annotated[tuple[str, ...], BeforeValidator(as_list), Field(min_length=1)]
    events: Annotated[tuple[Sent, ...], BeforeValidator(as_list), Field(min_length=1)] = get_args(
        Event
    )

    def wants(self, tenant: str, event: str) -> bool:
        return event in self.events and (tenant in self.tenants or ALL_TENANTS in self.tenants)

    def address(self) -> str:
        """This and the key are read only by the command that sends, so only it needs the files."""
        url = self._given("url")
        with suppress(ValueError):
            parts = urlsplit(url)
            is_one_word = url.isprintable() and " " not in url
            if (
                parts.scheme in ("http", "https")
                and parts.hostname
                and parts.port != 0
                and is_one_word
            ):
                return url
        raise Mistake("url", "must look like https://host/path")

    def key(self) -> bytes:
        try:
            key = base64.b64decode(self._given("secret").removeprefix("whsec_"), validate=True)
        except (binascii.Error, ValueError):
            key = b""
        if len(key) < _KEY_BYTES:
            raise Mistake(
                "secret",
                f"must be {_KEY_BYTES} or more random bytes in base64, as `openssl rand -base64 "
                "32` prints. It may begin with whsec_",
            )
        return key

    def _given(self, key: str) -> str:
        value: Any = getattr(self, key)
        setting = f"{key}_file of the webhook {self.name}"
        text = (
            value.get_secret_value()
            if value
            else read_secret(setting, getattr(self, f"{key}_file"))
        )
        return text.strip()

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for key, read in ("url", self.address), ("secret", self.key):
            if bool(getattr(self, key)) == bool(getattr(self, f"{key}_file")):
                raise Mistake("", f"needs either {key} or {key}_file")
            if getattr(self, key):
                read()
        return self


Webhooks = Annotated[tuple[Webhook, ...], Field(max_length=100), named_once]
