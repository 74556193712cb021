"""The bundle's file: a ZIP archive with a signed manifest, and a seal over all its bytes."""

import hashlib
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from typing import IO, Annotated, Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from pipeline.errors import CannotRun, PipelineError
from pipeline.evidence.signing import fingerprint, is_signed
from pipeline.text import clip

MOST_BYTES = 256 * 1024 * 1024  # of a flow's bundle, packed or not
MANIFEST, SIGNATURE = "manifest.json", "manifest.sig"

_SEAL_BYTES = 128  # a signature in hex, as the archive's comment
_PIECE = 1024 * 1024
_DAMAGE = zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, RuntimeError, OSError
_DAMAGED = "The file is damaged, or is no bundle."


class Forged(PipelineError):
    """The file is not, byte for byte, one that this key has signed."""


class _Manifest(BaseModel):
    tenant_id: str
    created_at: datetime
    complete_through: datetime | None
    rows: dict[str, int]
    software: str = Field(default_factory=lambda: f"lineage-pipeline {version('lineage-pipeline')}")
    key_sha256: str = ""
    files: dict[str, str] = {}  # each one's SHA-256


class FlowManifest(_Manifest):
    format: Literal[1] = 1
    correlation_id: str
    truncated_by: list[str]
    amendments: int = 0  # that its answers list


class PeriodManifest(_Manifest):
    format: Literal[2] = 2
    since: datetime | None
    until: datetime | None
    verdict: str
    violations: int
    findings: int  # of history
    payloads_left_out: int  # they were changing


Manifest = Annotated[FlowManifest | PeriodManifest, Field(discriminator="format")]


class Packer:
    """Writes each file as a stream."""

    def __init__(self, file: IO[bytes]) -> None:
        file.seek(0)
        file.truncate()
        self._file = file
        self._digests: dict[str, str] = {}

    def add(self, name: str, pieces: Iterable[bytes]) -> None:
        digest = hashlib.sha256()
        with self._opened() as archive, archive.open(name, "w", force_zip64=True) as member:
            for piece in _joined(pieces):
                digest.update(piece)
                member.write(piece)
        self._digests[name] = digest.hexdigest()

    def seal(self, manifest: Manifest, key: Ed25519PrivateKey) -> None:
        manifest.files, manifest.key_sha256 = self._digests, fingerprint(key.public_key())
        listed = manifest.model_dump_json(indent=2).encode()
        with self._opened() as archive:
            archive.writestr(MANIFEST, listed)
            archive.writestr(SIGNATURE, key.sign(listed))
            archive.comment = bytes(_SEAL_BYTES)
        self._file.write(key.sign(_sealed(self._file, manifest)).hex().encode())

    def _opened(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(self._file, "a", zipfile.ZIP_DEFLATED, compresslevel=3)


def _joined(pieces: Iterable[bytes]) -> Iterator[bytes]:
    joined = bytearray()
    for piece in pieces:
        joined += piece
        if len(joined) >= _PIECE:
            yield bytes(joined)
            joined.clear()
    yield bytes(joined)


def _sealed(file: IO[bytes], manifest: Manifest) -> bytes:
    """What the seal signs. The file is left where the seal begins."""
    left = max(file.seek(0, os.SEEK_END) - _SEAL_BYTES, 0)
    file.seek(0)
    if manifest.format == 1:
        return file.read(min(left, MOST_BYTES + _PIECE))
    digest = hashlib.sha256()  # Ed25519 takes no stream
    while piece := file.read(min(left, _PIECE)):
        digest.update(piece)
        left -= len(piece)
    return f"lineage-pipeline bundle 2\n{digest.hexdigest()}\n".encode()


def unpack(file: IO[bytes], key: Ed25519PublicKey) -> tuple[Manifest, zipfile.ZipFile]:
    """Raises Forged, with the part that differs if that can be told."""
    try:
        archive = zipfile.ZipFile(file)
        if any(one.compress_type not in (0, zipfile.ZIP_DEFLATED) for one in archive.infolist()):
            raise Forged(_DAMAGED)
        listed, signature = (archive.open(name).read(_PIECE) for name in (MANIFEST, SIGNATURE))
        if not is_signed(key, signature, listed):
            raise Forged("The manifest was changed, or another key has signed it.")
        manifest = _manifest(listed)
        sealed, seal, is_whole = _sealed(file, manifest), file.read(_SEAL_BYTES + 1), False
        with suppress(ValueError):
            signature = bytes.fromhex(seal.decode())
            is_whole = signature.hex().encode() == seal and is_signed(key, signature, sealed)
        # What nobody has signed may unpack to any size.
        if is_whole or sum(one.file_size for one in archive.infolist()) <= MOST_BYTES + _PIECE:
            _require_listed(archive, manifest)
    except _DAMAGE:
        raise Forged(_DAMAGED) from None
    if not is_whole:
        raise Forged("The manifest is as signed, but the archive was changed or repacked.")
    return manifest, archive


def _manifest(listed: bytes) -> Manifest:
    try:
        return TypeAdapter[Manifest](Manifest).validate_json(listed)
    except ValidationError:
        raise CannotRun("A newer release has made this bundle. Upgrade lineage-pipeline.") from None


def _require_listed(archive: zipfile.ZipFile, manifest: Manifest) -> None:
    names = {*archive.namelist()} - {MANIFEST, SIGNATURE}
    for name in sorted(names | manifest.files.keys()):
        digest = hashlib.sha256()
        if name in names:
            with archive.open(name) as member:
                while piece := member.read(_PIECE):
                    digest.update(piece)
        if name not in names or digest.hexdigest() != manifest.files.get(name):
            raise Forged(f"{clip(name, 80)} is not as the manifest lists it.")
