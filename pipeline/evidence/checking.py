"""Checks a bundle against a public key; and if asked, against a checkpoint or Postgres."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO
from zipfile import ZipFile

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import BaseModel

from pipeline.errors import CannotRun
from pipeline.evidence import archive, flow_rows, period
from pipeline.evidence.archive import FlowManifest, Forged, Manifest, PeriodManifest
from pipeline.evidence.flow_rows import TABLES, Change, file_of
from pipeline.evidence.history import checkpoints, comparing, disclosure
from pipeline.evidence.history.checkpoints import Checkpoint
from pipeline.evidence.history.examining import Examination
from pipeline.evidence.history.report import Account, Report
from pipeline.evidence.history.verifying import Check
from pipeline.evidence.scopes import Scope
from pipeline.projections.configuration import mapping_of
from pipeline.reconcile.sides import open_source
from pipeline.settings import Settings


class Checked(BaseModel):
    authentic: bool
    problem: str | None = None
    manifest: Manifest | None = None
    changes: list[Change] | None = None  # of a flow's bundle, if Postgres was asked
    history: Account | None = None  # of a period's bundle, by its own log
    history_now: Report | None = None  # and since its checkpoint, if Postgres was asked
    checkpoint_signed: bool | None = None  # whether the same key has signed the one that was given

    @property
    def is_finding(self) -> bool:
        amended = self.history and self.history.finding_count
        return bool(
            self.changes
            or amended
            or not self.authentic
            or (self.history_now and not self.history_now.ok)
        )


def check(
    path: Path, key: Ed25519PublicKey, settings: Settings | None = None, earlier: str | None = None
) -> Checked:
    """Without `settings` it needs no service. `earlier` is the path of a checkpoint."""
    try:
        with ExitStack() as ends:
            file: IO[bytes] = ends.enter_context(path.open("rb"))
            if not file.seekable():
                shutil.copyfileobj(file, file := ends.enter_context(tempfile.TemporaryFile()))
            manifest, opened = archive.unpack(file, key)
            if isinstance(manifest, PeriodManifest):
                return _of_period(manifest, opened, key, settings, earlier)
            if earlier:
                raise CannotRun(
                    "--checkpoint goes with the bundle of a period, and this is a flow's."
                )
            return _of_flow(manifest, opened, settings)
    except OSError as error:
        raise CannotRun(f"{path} cannot be read: {error.strerror}.") from None
    except Forged as forged:
        return Checked(authentic=False, problem=str(forged))


def _of_flow(manifest: FlowManifest, opened: ZipFile, settings: Settings | None) -> Checked:
    if settings is None:
        return Checked(authentic=True, manifest=manifest)
    then = flow_rows.from_files({file_of(table): opened.read(file_of(table)) for table in TABLES})
    with open_source(settings, mapping_of(settings)) as source:
        source.require_all_rows()
        now = flow_rows.read(source, Scope(manifest.tenant_id, manifest.correlation_id), then)
        changes = list(flow_rows.changes(source, then, now))
    return Checked(authentic=True, manifest=manifest, changes=changes)


def _of_period(
    manifest: PeriodManifest,
    opened: ZipFile,
    key: Ed25519PublicKey,
    settings: Settings | None,
    path: str | None,
) -> Checked:
    """The signer may be the one to distrust, so the log is gone through again."""
    tenant, dates = manifest.tenant_id, disclosure.Dates(manifest.since, manifest.until)
    earlier = checkpoints.read(path, tenant) if path else None
    with comparing.scratch() as file:
        examination = Examination(file, tenant, earlier)
        try:
            latest = _checkpoint(opened, tenant, key)
            if earlier and earlier.origin == latest.origin and earlier.size > latest.size:
                raise CannotRun(
                    f"--checkpoint has {earlier.size:,} leaves, and the bundle {latest.size:,}. A "
                    "bundle can only be held against an earlier checkpoint. If this one is "
                    "earlier, the log was cut short."
                )
            disclosure.read_log(examination, _lines(opened, period.LOG), dates)
            examination.conclude(latest)
            files = ((table, _lines(opened, file_of(table))) for table in TABLES)
            disclosure.read_rows(examination, files, manifest.payloads_left_out)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Forged("It is signed, but is not what a period's bundle holds.") from None
        account = examination.account(latest)
    now = Check(settings, tenant, latest).verify() if settings else None
    return Checked(
        authentic=True,
        manifest=manifest,
        history=account,
        history_now=now,
        checkpoint_signed=earlier.is_signed_by(key) if earlier else None,
    )


def _checkpoint(opened: ZipFile, tenant: str, key: Ed25519PublicKey) -> Checkpoint:
    found = checkpoints.parse(b"".join(_lines(opened, period.CHECKPOINT)).decode())
    if not (found and found.is_of(tenant) and found.is_signed_by(key)):
        raise Forged("Its checkpoint is not this tenant's, or this key has not signed it.")
    return found


def _lines(opened: ZipFile, name: str) -> Iterator[bytes]:
    with opened.open(name) as member:
        yield from member
