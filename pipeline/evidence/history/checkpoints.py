"""Checkpoints, as the signed notes of c2sp.org/tlog-checkpoint."""

import hashlib
import re
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote
from uuid import UUID

import orjson
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from pipeline.errors import CannotRun
from pipeline.evidence.signing import is_signed
from pipeline.settings.secret_files import read_secret

_SOFTWARE = "lineage-pipeline"
_ED25519 = b"\1"
_BODY = re.compile(
    rf"(?m)^({_SOFTWARE}/[0-9a-f]{{32}}/[^\s/]+(?:/\w+)?)\n(0|[1-9][0-9]{{0,17}})\n([\w+/]{{43}}=)\n",
    re.ASCII,
)
_SIGNATURE = re.compile(r"(?m)^— (\S+) (\S+)$")


def origin_of(database: UUID, tenant: str, restart: str | None) -> str:
    """It names the tenant, so that nobody can pass off another's checkpoint."""
    return "/".join(filter(None, (_SOFTWARE, database.hex, quote(tenant, safe=""), restart)))


@dataclass(frozen=True)
class Checkpoint:
    origin: str
    size: int
    root: bytes
    signatures: tuple[tuple[str, str], ...] = ()  # as it was read: names, and base64

    @property
    def body(self) -> str:
        return f"{self.origin}\n{self.size}\n{b64encode(self.root).decode()}\n"

    def is_of(self, tenant: str) -> bool:
        return self.origin.split("/")[2] == quote(tenant, safe="")

    def note(self, key: Ed25519PrivateKey) -> str:
        signature = self._key_id(key.public_key()) + key.sign(self.body.encode())
        return f"{self.body}\n— {self.origin} {b64encode(signature).decode()}\n"

    def is_signed_by(self, key: Ed25519PublicKey) -> bool:
        """Others' signatures, such as a witness's, are passed over."""
        for name, encoded in self.signatures:
            with suppress(ValueError):
                given = b64decode(encoded, validate=True)
                if (name, given[:4]) == (self.origin, self._key_id(key)):
                    return is_signed(key, given[4:], self.body.encode())
        return False

    def verifier_key(self, key: Ed25519PublicKey) -> str:
        """The public key, as other programs that check notes take it."""
        material = b64encode(_ED25519 + key.public_bytes_raw()).decode()
        return f"{self.origin}+{self._key_id(key).hex()}+{material}"

    def _key_id(self, key: Ed25519PublicKey) -> bytes:
        named = f"{self.origin}\n".encode() + _ED25519 + key.public_bytes_raw()
        return hashlib.sha256(named).digest()[:4]


def parse(note: str) -> Checkpoint | None:
    """It may be quoted within a mail, or be in the JSON of the command or of a webhook."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        given = orjson.loads(note)
        note = str(given.get("data", given)["note"])
    text = "".join(f"{bare}\n" for line in note.splitlines() if (bare := line.strip("> \t\xa0")))
    if not (body := _BODY.search(text)) or "_" in body[3] or _BODY.search(text, body.end()):
        return None
    return Checkpoint(body[1], int(body[2]), b64decode(body[3]), (*_SIGNATURE.findall(text),))


def read(path: str, tenant: str) -> Checkpoint:
    found = parse(read_secret("--checkpoint", path))
    if found is None:
        raise CannotRun(
            "--checkpoint must name a file with one note, as `lineage history checkpoint` prints "
            "it: a line each for the origin, the size and the hash, and then the signature."
        )
    if not found.is_of(tenant):
        raise CannotRun(f"--checkpoint is of another tenant than {tenant}: {found.origin}")
    return found
