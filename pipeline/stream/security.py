"""Kafka's security settings as librdkafka's options, and its refusals in our words."""

import re
from typing import Any

from confluent_kafka import KafkaError
from pydantic import SecretStr

from pipeline.errors import CannotRun
from pipeline.settings import Settings, variable

_FIELDS = {
    "security.protocol": "kafka_security_protocol",
    "sasl.mechanism": "kafka_sasl_mechanism",
    "sasl.username": "kafka_username",
    "sasl.password": "kafka_password",
    "ssl.ca.location": "kafka_ca_file",
    "ssl.certificate.location": "kafka_cert_file",
    "ssl.key.location": "kafka_key_file",
    "ssl.key.password": "kafka_key_password",
}
# Other options of librdkafka that do the same job.
_STAND_INS = {
    "sasl.mechanisms": "sasl.mechanism",
    "ssl.certificate.pem": "ssl.certificate.location",
    "ssl.key.pem": "ssl.key.location",
}
_NEEDS = (
    ("sasl.username", "sasl.password"),
    ("sasl.password", "sasl.username"),
    ("sasl.mechanism", "sasl.username"),
    ("ssl.certificate.location", "ssl.key.location"),
    ("ssl.key.location", "ssl.certificate.location"),
    ("ssl.key.password", "ssl.key.location"),
)
_PROTOCOL = "LINEAGE_KAFKA_SECURITY_PROTOCOL"

# Only what the broker said, or what OpenSSL proved. A broker that restarts in the middle of a
# handshake gives the same error codes, with a text about the connection.
_REFUSALS = (
    (
        r"Unsupported SASL mechanism.*?mechanisms: ?([\w,-]*)",
        "Kafka does not offer this SASL mechanism, only: {}. Check LINEAGE_KAFKA_SASL_MECHANISM",
    ),
    (
        r"not valid in current SASL state",
        f"Kafka takes no SASL login on this port. Check {_PROTOCOL}",
    ),
    (
        r"SASL authentication error: (?!.*(?:Local: |isconnected))(.*?)\.?(?: \(after|$)",
        "Kafka refused the login: {}. Check LINEAGE_KAFKA_USERNAME, LINEAGE_KAFKA_PASSWORD and "
        "LINEAGE_KAFKA_SASL_MECHANISM",
    ),
    (
        r"certificate verify failed",
        "The certificate of Kafka is not trusted, has expired or is for another name. Check "
        "LINEAGE_KAFKA_CA_FILE, and the names in LINEAGE_KAFKA_BOOTSTRAP_SERVERS and in the "
        "brokers' advertised.listeners",
    ),
    (
        r"alert (bad certificate|certificate \w+|unsupported certificate|unknown ca)",
        "Kafka wants a client certificate that it trusts ({}). Check LINEAGE_KAFKA_CERT_FILE and "
        "LINEAGE_KAFKA_KEY_FILE",
    ),
    (
        r"alert (handshake failure|protocol version)",
        "Kafka refused the TLS handshake ({}). It may want a client certificate: check "
        "LINEAGE_KAFKA_CERT_FILE",
    ),
    (r"wrong version number", f"Kafka does not speak TLS on this port. Check {_PROTOCOL}"),
)
_DENIED = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "Read on the pipeline's topics",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "Read on the group that LINEAGE_NAME names",
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: "a right on the cluster",
}


class KafkaRefused(CannotRun):
    """Kafka does not let us in, or we do not trust it."""


def security_options(settings: Settings) -> dict[str, Any]:
    """LINEAGE_KAFKA_OPTIONS goes on top of these, and may complete them."""
    ours = {
        option: value.get_secret_value() if isinstance(value, SecretStr) else str(value)
        for option, field in _FIELDS.items()
        if (value := getattr(settings, field))
    }
    if not ours:
        return {}
    theirs = {_STAND_INS.get(key, key): value for key, value in settings.kafka_options.items()}
    given = ours.keys() | theirs.keys()
    for option, needed in _NEEDS:
        if option in ours and needed not in given:
            raise CannotRun(f"{_setting(option)} is set, but {_setting(needed)} is not.")
    login = bool(given & {"sasl.username", "sasl.mechanism"})
    protocol = ours.setdefault("security.protocol", "SASL_SSL" if login else "SSL")
    if "security.protocol" not in theirs:
        _require_fitting(protocol, ours, login)
    if login and "sasl.mechanism" not in given:
        ours["sasl.mechanism"] = "PLAIN"
    return {option: value for option, value in ours.items() if option not in theirs}


def _require_fitting(protocol: str, ours: dict[str, str], login: bool) -> None:
    if "SASL" in protocol and not login:
        raise CannotRun(
            f"{_PROTOCOL} is {protocol}, which needs LINEAGE_KAFKA_USERNAME and "
            "LINEAGE_KAFKA_PASSWORD."
        )
    for option in ours:
        layer = option.partition(".")[0].upper()
        if layer in ("SASL", "SSL") and layer not in protocol:
            raise CannotRun(
                f"{_setting(option)} is set, but {_PROTOCOL} is {protocol}, which does not use "
                f"it. Choose {'SASL_SSL' if login else 'SSL'}, or leave one of them out."
            )


def _setting(option: str) -> str:
    return variable(_FIELDS[option])


def refusal(error: KafkaError, right: str | None = None) -> KafkaRefused | None:
    """The failure, if security caused it. `right` is the ACL that the request needs."""
    text = " ".join(error.str().split())
    if error.code() in _DENIED:
        return denied(right or _DENIED[error.code()])
    if error.code() == KafkaError._INVALID_ARG:
        return _unusable_file(text)
    for pattern, sentence in _REFUSALS:
        if found := re.search(pattern, text):
            return KafkaRefused(f"{sentence.format(*found.groups())}, or LINEAGE_KAFKA_OPTIONS.")
    return None


def denied(right: str) -> KafkaRefused:
    return KafkaRefused(
        f"Kafka's ACLs deny us {right}. Grant that to the user of LINEAGE_KAFKA_USERNAME or "
        "LINEAGE_KAFKA_CERT_FILE."
    )


def _unusable_file(text: str) -> KafkaRefused | None:
    found = re.search(r"(ssl\.(?:ca|certificate|key)\.location|Private key check) failed", text)
    if not found:
        return None
    option = found[1] if found[1] in _FIELDS else "ssl.key.location"
    wanted = (
        "the PEM key of LINEAGE_KAFKA_CERT_FILE; an encrypted one needs LINEAGE_KAFKA_KEY_PASSWORD"
        if option == "ssl.key.location"
        else "a PEM certificate"
    )
    return KafkaRefused(
        f"{_setting(option)} ({option}) cannot be used: {text.rpartition(':')[2].strip()}. "
        f"It must be a readable file with {wanted}."
    )
