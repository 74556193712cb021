"""Conditions that choose a tenant's outcomes and links, by flow and by time."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from psycopg import sql

from pipeline.errors import CannotRun
from pipeline.postgres.source import SourceTable
from pipeline.projections import registry


@dataclass(frozen=True)
class Scope:
    tenant: str
    flow: str | None = None
    before: datetime | None = None

    @property
    def whole(self) -> bool:
        return self.flow is None and self.before is None

    def of_tenant(self, source: SourceTable, *more: sql.Composable) -> sql.Composable:
        return sql.SQL(" AND ").join([among(source, "tenant_id", [self.tenant]), *more])

    def outcomes(self, outcomes: SourceTable) -> sql.Composable:
        parts = []
        if self.flow is not None:
            if "correlation_id" not in outcomes.types:
                raise CannotRun(f"{outcomes.label} has no correlation_id, and so no flows.")
            parts.append(among(outcomes, "correlation_id", [self.flow]))
        if self.before is not None:
            if not (earlier := self._earlier(outcomes)):
                raise CannotRun(f"{outcomes.label} has no timestamp column for created_at.")
            parts.append(earlier)
        return self.of_tenant(outcomes, *parts)

    def links(self, outcomes: SourceTable, links: SourceTable) -> list[sql.Composable]:
        """Those that touch one of the outcomes, and those that are in the scope by themselves.

        A link is chosen by any of the conditions. Joined by OR, they could use no index.
        """
        if self.whole:
            return [self.of_tenant(links)]
        chosen = sql.SQL("SELECT {} FROM {} WHERE {}").format(
            outcomes.as_text("outcome_id"), outcomes.identifier, self.outcomes(outcomes)
        )
        ends = (links.as_text(end) for end in ("source_id", "target_id"))
        found: list[sql.Composable] = [sql.SQL("{} IN ({})").format(end, chosen) for end in ends]
        own = [self._earlier(links)] * (self.before is not None)
        own += [self._in_flow(links)] * (self.flow is not None)
        if all(own):
            found.append(sql.SQL(" AND ").join(filter(None, own)))
        of_registry = among(links, "relation", registry.RELATIONS)
        between_outcomes = sql.SQL("({}) IS NOT TRUE").format(of_registry)
        return [self.of_tenant(links, between_outcomes, one) for one in found]

    def _earlier(self, source: SourceTable) -> sql.Composable | None:
        if source.types.get("created_at") not in ("timestamptz", "timestamp"):
            return None
        return sql.SQL("{} < {}").format(source.column("created_at"), self.before)

    def _in_flow(self, links: SourceTable) -> sql.Composable | None:
        if links.types.get("context") not in ("json", "jsonb"):
            return None
        return sql.SQL("{} ->> 'correlation_id' = {}").format(links.column("context"), self.flow)


def among(source: SourceTable, column: str, values: Iterable[str]) -> sql.Composable:
    return sql.SQL("{} = ANY ({}::text[])").format(source.as_text(column), list(values))
