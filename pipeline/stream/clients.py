"""What all Kafka clients share: their settings, and errors sorted into our kinds of failure."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from pipeline.errors import CannotRun, PipelineError, TryLater
from pipeline.settings import Settings
from pipeline.stream.security import refusal, security_options

# librdkafka repeats each failed connection many times; we report an outage once.
_QUIET = logging.getLogger("pipeline.librdkafka")
_QUIET.addHandler(logging.NullHandler())
_QUIET.propagate = False


def client_config(settings: Settings, tunable: dict[str, Any] | None = None) -> dict[str, Any]:
    return {
        "bootstrap.servers": settings.require("kafka_bootstrap_servers"),
        "client.id": settings.name,
        "reconnect.backoff.max.ms": 1000,
        "allow.auto.create.topics": False,
        "logger": _QUIET,
        "log_level": 2,
        **(tunable or {}),
        **security_options(settings),
        **settings.kafka_options,
    }


class Refusals:
    """A client's `error_cb`. Only there does librdkafka report a failed login or handshake.

    Its requests just time out. It holds repeats back, so a refusal counts until one succeeds.
    """

    def __init__(self) -> None:
        self._refused: KafkaError | None = None
        self._all_down = False

    def __call__(self, error: KafkaError) -> None:
        if refusal(error):
            self._refused = error
        elif error.code() == KafkaError._ALL_BROKERS_DOWN:
            self._all_down = True

    def forget(self) -> None:
        self._refused, self._all_down = None, False

    def check(self, *, waiting: bool = False) -> None:
        """Raises the refusal, if any; while `waiting`, only once no other broker may answer."""
        if self._refused is not None and (self._all_down or not waiting):
            raise sort_error(self._refused)


@contextmanager
def kafka_errors() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise sort_error(error.args[0]) from error


def sort_error(error: KafkaError) -> PipelineError:
    if refused := refusal(error):
        return refused
    name = error.name()
    # _AUTHENTICATION that is no refusal means that the connection broke during the login.
    if error.fatal() or name == "_INVALID_ARG" or ("AUTH" in name and name != "_AUTHENTICATION"):
        return CannotRun(f"Kafka refused us: {error.str()}. Check LINEAGE_KAFKA_OPTIONS.")
    return TryLater(
        f"Kafka does not answer: {error.str()}. "
        "Check that it runs, LINEAGE_KAFKA_BOOTSTRAP_SERVERS and LINEAGE_KAFKA_SECURITY_PROTOCOL."
    )
