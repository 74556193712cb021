"""What history knows of a row that was changed or deleted after it was recorded."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field


class Amendment(BaseModel):
    kind: Literal["changed", "deleted", "added", "finished", "erased"] = Field(
        description="Adding and finishing count only if they bypassed the stream. An erasure "
        "counts if it took amendments that nobody had acknowledged, and names no row."
    )
    table: str | None = None
    key: str | None = None
    outcome_id: str | None = Field(None, description="Of a link, the outcome that it leads to.")
    correlation_id: str | None = None
    at: datetime = Field(description="When it was committed, or else when it was noticed.")
    bypassed: bool = Field(False, description="Whether the stream did not show it.")
    before: dict[str, Any] = Field(
        {}, description="The values that it replaced. A payload is a hash."
    )
    after: dict[str, Any] = {}
    reason: str
    acknowledged: bool = False

    @property
    def casts_doubt(self) -> bool:
        """No verdict rests on a summary."""
        return not self.acknowledged and (self.bypassed or {*self.before} != {"summary"})
