"""Keeps an erasure from what is under a legal hold, or younger than the tenant's least period."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta

from psycopg import sql

from pipeline.errors import CannotRun
from pipeline.evidence import retention
from pipeline.evidence.erasure import spans
from pipeline.evidence.retention import Hold, Retention
from pipeline.evidence.scopes import Scope, among
from pipeline.postgres.connection import scalar
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.reconcile.sides import Source
from pipeline.text import clip

_CHANGED = "The tenant's holds or periods have changed, so the erasure stopped."


class Holding:
    """Raises CannotRun if the erasure would break either. Expiry goes around held flows."""

    def __init__(self, source: Source, scope: Scope) -> None:
        self._source, self._postgres, self.scope = source, source.postgres, scope
        self._kept = kept = self._read()
        for hold in kept.holds:
            if hold.flow is None or (not scope.is_expiry and self._touches(hold.flow)):
                raise _held(scope, hold)
        self._spare(hold.flow for hold in kept.holds)
        if scope.is_expiry:
            if not (
                kept.expire_after and scope.before and scope.before <= self._ago(kept.expire_after)
            ):
                raise CannotRun(_CHANGED)
            # Setting a row's time back does not make it expire.
            self._spare(retention.amended_since(self._postgres, scope.tenant, scope.before))
        elif kept.keep_at_least and scope.user is None:
            cutoff = self._ago(kept.keep_at_least)
            amended = retention.amended_since(self._postgres, scope.tenant, cutoff)
            if self._has_young(cutoff, amended):
                raise CannotRun(
                    f"{scope.tenant} keeps its outcomes for at least "
                    f"{retention.spelled(kept.keep_at_least)}, and some of these are younger, or "
                    "have no time. Nothing was erased. See `lineage retention show`."
                )
            self._spare(amended)

    def _spare(self, flows: Iterable[str | None]) -> None:
        self.scope = replace(self.scope, spared=self.scope.spared.union(filter(None, flows)))

    def _ago(self, period: timedelta) -> datetime:
        found: datetime = scalar(self._postgres, "SELECT now() - %s", period)
        return found

    def require_unchanged(self) -> None:
        """Before each delete, since a hold may be placed while an erasure runs."""
        if self._read() != self._kept:
            raise CannotRun(_CHANGED)

    def _read(self) -> Retention:
        return retention.read(self._postgres, self.scope.tenant).model_copy(
            update={"expired_at": None}
        )

    def _touches(self, flow: str) -> bool:
        scope, outcomes = self.scope, self._source.tables[OUTCOMES.name]
        if scope.whole or scope.flow == flow:
            return True
        held = among(outcomes, "correlation_id", [flow])
        if scope.user is not None:
            return spans.count_of_user(self._postgres, scope, outcomes, held) > 0
        return self._has_outcome(held)

    def _has_young(self, cutoff: datetime, amended: set[str | None]) -> bool:
        """`amended` has the flows that are young by their history."""
        scope, outcomes = self.scope, self._source.tables[OUTCOMES.name]
        if scope.before is None and (amended if scope.whole else scope.flow in amended):
            return True
        young = [Scope(scope.tenant, before=cutoff).young(outcomes)]
        if flows := [*filter(None, amended)]:
            young.append(among(outcomes, "correlation_id", flows))
        return self._has_outcome(sql.SQL("({})").format(sql.SQL(" OR ").join(young)))

    def _has_outcome(self, where: sql.Composable) -> bool:
        """One that would go, or that would lose a cause."""
        scope, tables = self.scope, self._source.tables
        outcomes, links = tables[OUTCOMES.name], tables[LINKS.name]
        chosen = [scope.outcomes(outcomes)]
        for one in scope.links(outcomes, links) if scope.before is None else ():
            targets = sql.SQL("{} IN (SELECT {} FROM {} WHERE {})").format(
                outcomes.as_text("outcome_id"), links.as_text("target_id"), links.identifier, one
            )
            chosen.append(scope.of_tenant(outcomes, targets))
        query = sql.SQL("SELECT true FROM {} WHERE {} AND {} LIMIT 1")
        asked = (query.format(outcomes.identifier, one, where) for one in chosen)
        return any(self._postgres.execute(one).fetchone() for one in asked)


def _held(scope: Scope, hold: Hold) -> CannotRun:
    what = f"The flow {hold.flow}" if hold.flow else f"The tenant {scope.tenant}"
    return CannotRun(
        f"{what} is under the legal hold {hold.id} ({clip(hold.reason, 200)}), which this would "
        "break. Nothing was erased. See `lineage retention release`."
    )
