"""Checks a bundle against a public key, and if asked against Postgres."""

from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import BaseModel

from pipeline.errors import CannotRun
from pipeline.evidence import archive, flow_rows
from pipeline.evidence.archive import Forged, Manifest
from pipeline.evidence.flow_rows import Change
from pipeline.evidence.scopes import Scope
from pipeline.projections.configuration import mapping_of
from pipeline.reconcile.sides import open_source
from pipeline.settings import Settings


class Checked(BaseModel):
    authentic: bool
    problem: str | None = None
    manifest: Manifest | None = None
    changes: list[Change] | None = None  # None if Postgres was not asked


def check(path: Path, key: Ed25519PublicKey, settings: Settings | None = None) -> Checked:
    """Without `settings` it needs no service."""
    try:
        with path.open("rb") as file:
            manifest, files = archive.unpack(file.read(archive.MOST_BYTES + 2**20), key)
    except OSError as error:
        raise CannotRun(f"{path} cannot be read: {error.strerror}.") from None
    except Forged as forged:
        return Checked(authentic=False, problem=str(forged))
    if settings is None:
        return Checked(authentic=True, manifest=manifest)
    then = flow_rows.from_files(files)
    with open_source(settings, mapping_of(settings)) as source:
        source.require_all_rows()
        now = flow_rows.read(source, Scope(manifest.tenant_id, manifest.correlation_id), then)
        changes = list(flow_rows.changes(source, then, now))
    return Checked(authentic=True, manifest=manifest, changes=changes)
