"""The bundle's file: a ZIP archive with a signed manifest, and a seal over all its bytes."""

import hashlib
import io
import zipfile
import zlib
from contextlib import suppress
from datetime import datetime

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel, ValidationError

from pipeline.errors import CannotRun, PipelineError
from pipeline.evidence.signing import fingerprint
from pipeline.text import clip

FORMAT = 1
MOST_BYTES = 256 * 1024 * 1024  # packed or not
MANIFEST, SIGNATURE = "manifest.json", "manifest.sig"

_SEAL_BYTES = 128  # a signature in hex, as the archive's comment
_DAMAGE = zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, RuntimeError, OSError


class Forged(PipelineError):
    """The file is not, byte for byte, one that this key has signed."""


class Manifest(BaseModel):
    format: int = FORMAT
    tenant_id: str
    correlation_id: str
    created_at: datetime
    complete_through: datetime | None
    truncated_by: list[str]
    rows: dict[str, int]
    software: str
    key_sha256: str = ""
    files: dict[str, str] = {}  # each one's SHA-256


def pack(manifest: Manifest, files: dict[str, bytes], key: Ed25519PrivateKey) -> bytes:
    if sum(map(len, files.values())) > MOST_BYTES:
        raise CannotRun(f"This flow's bundle would be over the limit of {MOST_BYTES:,} bytes.")
    manifest.files = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    manifest.key_sha256 = fingerprint(key.public_key())
    listed = manifest.model_dump_json(indent=2).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in ({MANIFEST: listed, SIGNATURE: key.sign(listed)} | files).items():
            archive.writestr(name, data)
        archive.comment = bytes(_SEAL_BYTES)
    sealed = buffer.getvalue()[:-_SEAL_BYTES]
    return sealed + key.sign(sealed).hex().encode()


def unpack(data: bytes, key: Ed25519PublicKey) -> tuple[Manifest, dict[str, bytes]]:
    """Raises Forged, with the part that differs if that can be told."""
    sealed, seal = data[:-_SEAL_BYTES], data[-_SEAL_BYTES:]
    try:
        files = _files(data)
        listed, signature = files.pop(MANIFEST), files.pop(SIGNATURE)
    except _DAMAGE:
        raise Forged("The file is damaged, or is no bundle.") from None
    if not _signed(key, signature, listed):
        raise Forged("The manifest was changed, or another key has signed it.")
    try:
        manifest = Manifest.model_validate_json(listed)
    except ValidationError:
        manifest = None
    if manifest is None or manifest.format > FORMAT:
        raise CannotRun("A newer release has made this bundle. Upgrade lineage-pipeline.")
    for name in sorted(files.keys() | manifest.files.keys()):
        if name not in files or hashlib.sha256(files[name]).hexdigest() != manifest.files.get(name):
            raise Forged(f"{clip(name, 80)} is not as the manifest lists it.")
    with suppress(ValueError):
        signature = bytes.fromhex(seal.decode())
        if signature.hex().encode() == seal and _signed(key, signature, sealed):
            return manifest, files
    raise Forged("The files are as signed, but the archive around them was changed or repacked.")


def _files(data: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        if len(members) > 100 or sum(one.file_size for one in members) > MOST_BYTES + 2**20:
            raise ValueError
        if any(
            one.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for one in members
        ):
            raise ValueError
        files = {}
        for one in members:
            with archive.open(one) as file:  # no further than the size that it claims
                files[one.filename] = file.read(one.file_size + 1)
        return files


def _signed(key: Ed25519PublicKey, signature: bytes, data: bytes) -> bool:
    try:
        key.verify(signature, data)
    except InvalidSignature:
        return False
    return True
