"""What a check of history says."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field

DAMAGE = "rewritten", "cut_short", "forged"  # of the log itself; these cannot be acknowledged


class Finding(BaseModel):
    id: str
    kind: Literal[
        "changed",
        "deleted",
        "added",
        "finished",
        "gap",
        "erased",
        "rewritten",
        "cut_short",
        "forged",
    ]
    reason: str
    leaf: int | None = Field(None, description="Null for what the log does not have yet.")
    at: datetime | None = None
    table: str | None = None
    key: str | None = None
    correlation_id: str | None = None
    bypassed: bool = False
    before: dict[str, Any] = {}
    after: dict[str, Any] = {}
    acknowledged_in: int | None = Field(None, description="The leaf of that note.")


class Erasure(BaseModel):
    leaf: int
    at: datetime
    of: str = Field(description="flow, user, age, tenant, expiry or restart")
    by: str | None = None
    rows: int = 0
    versions: int = 0
    versions_in_checkpoint: int = 0


class Note(BaseModel):
    """A gap, an acknowledgement, a hold or its release, a change of retention, or a restart."""

    leaf: int
    kind: str
    at: datetime
    by: str | None = None
    says: dict[str, Any]


class Account(BaseModel):
    """The lists other than the findings begin at the earlier checkpoint, if there is one."""

    tenant_id: str
    origin: str
    size: int
    checkpoint_size: int | None
    findings: list[Finding]
    finding_count: int
    next_cursor: str | None
    acknowledged: list[Finding]
    acknowledged_count: int
    erasures: list[Erasure]
    notes: list[Note]
    withdrawn_links: list[str] = Field(
        description="The first derived links of the checkpoint that were taken back since."
    )


class Report(Account):
    sealed_through: datetime | None
    not_caught_up: str | None = Field(description="Why the log may lack committed changes.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def caught_up(self) -> bool:
        return self.not_caught_up is None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        """An empty log proves nothing, and its tenant's name may be mistyped."""
        is_known = bool(self.size) or self.checkpoint_size is not None
        return self.caught_up and is_known and not self.finding_count
