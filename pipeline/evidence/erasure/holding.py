"""Keeps an erasure from what is under a legal hold, or younger than the tenant's least period."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta

from psycopg import sql

from pipeline.errors import CannotRun
from pipeline.evidence import retention
from pipeline.evidence.erasure import spans
from pipeline.evidence.history import leaves, store
from pipeline.evidence.retention import Hold, Retention
from pipeline.evidence.scopes import Scope, among
from pipeline.postgres import rows
from pipeline.postgres.connection import scalar
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.reconcile.comparison import chunks
from pipeline.reconcile.draining import drained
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
        held = self.scope.spared
        if scope.is_expiry:
            if not (
                kept.expire_after and scope.before and scope.before <= self._ago(kept.expire_after)
            ):
                raise CannotRun(_CHANGED)
            # Setting a row's time back does not make it expire.
            self._spare(retention.amended_since(self._postgres, scope.tenant, scope.before))
            self._spare(self._kept_by_history(held, scope.before))
        elif scope.user is None and (held or kept.keep_at_least):
            self._require_old_and_unheld(held, kept.keep_at_least)

    def _require_old_and_unheld(self, held: frozenset[str], least: timedelta | None) -> None:
        tenant, cutoff = self.scope.tenant, None
        if least:
            amended = retention.amended_since(self._postgres, tenant, cutoff := self._ago(least))
            if self._has_young(cutoff, amended):
                raise CannotRun(
                    f"{tenant} keeps its outcomes for at least {retention.spelled(least)}, and "
                    "some of these are younger, or have no time. Nothing was erased. See "
                    "`lineage retention show`."
                )
            self._spare(amended)
        if self._kept_by_history(held, cutoff):
            raise CannotRun(
                "By their history, some of these outcomes are of a held flow, or younger than "
                "the least period. Nothing was erased. See `lineage history verify`."
            )

    def _kept_by_history(self, held: frozenset[str], cutoff: datetime | None) -> set[str | None]:
        """The flows of outcomes that would go, and that were held or young in some version."""
        postgres, tenant, outcomes = (
            self._postgres,
            self.scope.tenant,
            self._source.tables[OUTCOMES.name],
        )
        found: set[str | None] = set()
        if not retention.has_history(postgres):
            return found
        flow = outcomes.as_text("correlation_id") if "correlation_id" in outcomes.types else None
        query = sql.SQL("SELECT {}, {} FROM {} WHERE {}").format(
            outcomes.as_text("outcome_id"), flow, outcomes.identifier, self.scope.outcomes(outcomes)
        )
        for some in drained(chunks(rows.stream(postgres, query))):
            flows = {one[0]: one[1] for one in some}
            keys = [leaves.row_key(tenant, OUTCOMES.name, id_) for id_ in flows]
            for row in (entry["row"] for entry in store.versions_of(postgres, keys)):
                is_young = cutoff and row.get("created_at", "") >= leaves.text_of(cutoff)
                if is_young or row.get("correlation_id") in held:
                    found.add(flows.get(row["outcome_id"]))
        return found

    def require_unheld(self, links: sql.Composable) -> None:
        """Of links that are found only on the way, such as those of outcomes that have expired."""
        outcomes = self._source.tables[OUTCOMES.name]
        for hold in self._kept.holds if self.scope.before is None else ():
            held = among(outcomes, "correlation_id", [hold.flow or ""])
            if self._exists(self._targets(links), held):
                raise _held(self.scope, hold)

    def _spare(self, flows: Iterable[str | None]) -> None:
        self.scope = replace(self.scope, spared=self.scope.spared.union(filter(None, flows)))

    def _ago(self, period: timedelta) -> datetime:
        found: datetime = scalar(self._postgres, "SELECT now() - %s", period)
        return found

    def require_unchanged(self) -> None:
        """Before each commit, since a hold may be placed while an erasure runs."""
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
        lost = scope.links(outcomes, links) if scope.before is None else ()
        chosen = [scope.outcomes(outcomes), *map(self._targets, lost)]
        return any(self._exists(one, where) for one in chosen)

    def _targets(self, where: sql.Composable) -> sql.Composable:
        outcomes, links = (self._source.tables[table.name] for table in (OUTCOMES, LINKS))
        targets = sql.SQL("{} IN (SELECT {} FROM {} WHERE {})").format(
            outcomes.as_text("outcome_id"), links.as_text("target_id"), links.identifier, where
        )
        return self.scope.of_tenant(outcomes, targets)

    def _exists(self, *conditions: sql.Composable) -> bool:
        query = sql.SQL("SELECT FROM {} WHERE {} LIMIT 1").format(
            self._source.tables[OUTCOMES.name].identifier, sql.SQL(" AND ").join(conditions)
        )
        return bool(self._postgres.execute(query).rowcount)


def _held(scope: Scope, hold: Hold) -> CannotRun:
    what = f"The flow {hold.flow}" if hold.flow else f"The tenant {scope.tenant}"
    return CannotRun(
        f"{what} is under the legal hold {hold.id} ({clip(hold.reason, 200)}), which this would "
        "break. See `lineage retention release`."
    )
