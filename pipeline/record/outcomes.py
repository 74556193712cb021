"""What is recorded: an outcome, and its causes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

Relation = Literal["invoked", "contributed-to", "escalated-to", "governed-by"]


@dataclass(frozen=True)
class Outcome:
    """What an agent, tool, policy or workflow did. A field left as None takes its default."""

    outcome_id: str
    tenant_id: str
    correlation_id: str | None = None
    causation_id: str | None = None
    source_type: str | None = None
    source_id: str | None = None
    status: str | None = None
    workflow_id: str | None = None
    summary: str | None = None
    payload: Any = None
    created_at: datetime | None = None
    ended_at: datetime | None = None


@dataclass(frozen=True)
class Cause:
    """An earlier outcome, and how it led to the one that is being recorded."""

    outcome_id: str
    relation: Relation = "invoked"
    context: Mapping[str, Any] = field(default_factory=dict)
