"""Ed25519 keys, in the files that OpenSSL and ssh-keygen write."""

import hashlib
from contextlib import suppress

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from pipeline.errors import CannotRun
from pipeline.settings.secret_files import read_secret

_UNREADABLE = ValueError, TypeError, UnsupportedAlgorithm


def private_key(path: str, setting: str = "--key") -> Ed25519PrivateKey:
    text = _text(setting, path)
    for load in serialization.load_pem_private_key, serialization.load_ssh_private_key:
        with suppress(*_UNREADABLE):
            if isinstance(key := load(text, None), Ed25519PrivateKey):
                return key
    raise CannotRun(
        f"{setting} must name an Ed25519 private key without a passphrase. To make one, run: "
        "openssl genpkey -algorithm ed25519 -out signing.pem"
    )


def public_key(path: str) -> Ed25519PublicKey:
    text = _text("--public-key", path)
    for load in serialization.load_pem_public_key, serialization.load_ssh_public_key:
        with suppress(*_UNREADABLE):
            if isinstance(key := load(text), Ed25519PublicKey):
                return key
    raise CannotRun(
        "--public-key must name an Ed25519 public key. The signer gets it from: "
        "openssl pkey -in signing.pem -pubout"
    )


def is_signed(key: Ed25519PublicKey, signature: bytes, data: bytes) -> bool:
    try:
        key.verify(signature, data)
    except InvalidSignature:
        return False
    return True


def fingerprint(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()


def _text(flag: str, path: str) -> bytes:
    """A key that went through a mail or a chat may be indented, or have other line ends."""
    lines = read_secret(flag, path).splitlines()
    return "".join(f"{line.strip()}\n" for line in lines if line.strip()).encode()
