"""Conditions that choose a tenant's rows: by flow, by time, or by a user of memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from psycopg import sql

from pipeline.errors import CannotRun
from pipeline.postgres.source import SourceTable
from pipeline.projections import registry

# As the foreign keys cascade: each table's columns that make a row go with a row of another.
_USER = {"user_id": "users"}
_GOES_WITH = {
    "conversations": _USER,
    "messages": {"conversation_id": "conversations"},
    "entities": _USER,
    "relations": _USER | {"source_id": "entities", "target_id": "entities"},
    "mentions": {"message_id": "messages", "entity_id": "entities"},
    "same_as": {"source_id": "entities", "target_id": "entities"},
    "facts": _USER,
    "preferences": _USER | {"applies_to": "entities"},
    "traces": _USER,
    "steps": {"trace_id": "traces"},
    "touches": {"step_id": "steps", "entity_id": "entities"},
    "tool_calls": {"step_id": "steps"},
    "reads": _USER,
}


@dataclass(frozen=True)
class Scope:
    tenant: str
    flow: str | None = None
    before: datetime | None = None
    user: str | None = None
    is_expiry: bool = False
    spared: frozenset[str] = frozenset()  # flows that stay, however old they are

    @property
    def whole(self) -> bool:
        return self.flow is None and self.before is None and self.user is None

    @property
    def cuts(self) -> bool:
        """Erasure by age is routine, and would keep the log from ever being whole."""
        return self.before is None

    def of_user(self) -> dict[str, sql.Composable]:
        """By memory table, the rows that go with the user's."""
        found = {"users": sql.SQL("user_id = {}").format(self.user)}
        theirs = sql.SQL("{} IN (SELECT {} FROM {} WHERE tenant_id = {} AND ({}))")
        for name, parents in _GOES_WITH.items():
            found[name] = sql.SQL(" OR ").join(
                theirs.format(
                    sql.Identifier(column),
                    sql.Identifier("user_id" if parent == "users" else "id"),
                    sql.Identifier("lineage", f"memory_{parent}"),
                    self.tenant,
                    found[parent],
                )
                for column, parent in parents.items()
            )
        whose = sql.SQL("tenant_id = {} AND ({})")
        return {f"memory_{name}": whose.format(self.tenant, one) for name, one in found.items()}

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
            parts += [earlier, *self._with_its_flow(outcomes)]
            if self.spared:
                held = among(outcomes, "correlation_id", self.spared)
                parts.append(sql.SQL("({}) IS NOT TRUE").format(held))
        return self.of_tenant(outcomes, *parts)

    def links(
        self, outcomes: SourceTable, links: SourceTable, *, misfits: bool = False
    ) -> list[sql.Composable]:
        """Those that touch one of the outcomes, and those that are in the scope by themselves.
        By age, an outcome that stays keeps its links, so that it never seems to have had no cause.

        A link is chosen by any of the conditions. Joined by OR, they could use no index.
        `misfits` adds bad links that have a relation of the registry, but outcomes as ends.
        """
        if self.whole:
            return [self.of_tenant(links)]
        chosen = sql.SQL("SELECT {} FROM {} WHERE {}").format(
            outcomes.as_text("outcome_id"), outcomes.identifier, self.outcomes(outcomes)
        )
        ends = (links.as_text(end) for end in ("source_id", "target_id"))
        found: list[sql.Composable] = [sql.SQL("{} IN ({})").format(end, chosen) for end in ends]
        own = [self._earlier(links)] * (self.before is not None)
        own += [self._in_flow(links, self.flow)] if self.flow is not None else []
        if all(own):
            found.append(sql.SQL(" AND ").join(filter(None, own)))
        if self.before is not None:
            lacking = [
                self._without_row(outcomes, links, end) for end in ("target_id", "source_id")
            ]
            found[0] = sql.SQL(" AND ").join([found[0], lacking[0]])
            if self.spared and (held := self._in_flow(links, *self.spared)):
                lacking.append(sql.SQL("({}) IS NOT TRUE").format(held))
            found[2:] = [sql.SQL(" AND ").join([one, *lacking]) for one in found[2:]]
        return self._between_outcomes(links, found, misfits)

    def at(self, links: SourceTable, outcomes: list[str]) -> list[sql.Composable]:
        """The links that touch the outcomes with these ids."""
        ends = ("source_id", "target_id") if self.before is None else ("target_id",)
        found = [among(links, end, outcomes) for end in ends]
        return self._between_outcomes(links, found, misfits=True)

    def _between_outcomes(
        self, links: SourceTable, found: list[sql.Composable], misfits: bool
    ) -> list[sql.Composable]:
        parts = [among(links, "relation", registry.RELATIONS)]
        for end in ("source_type", "target_type") if misfits else ():
            parts.append(
                among(links, end, registry.LABELS) if end in links.types else sql.SQL("false")
            )
        of_registry = sql.SQL(" AND ").join(parts)
        between_outcomes = sql.SQL("({}) IS NOT TRUE").format(of_registry)
        return [self.of_tenant(links, between_outcomes, one) for one in found]

    def _with_its_flow(self, outcomes: SourceTable) -> list[sql.Composable]:
        """Half a flow would give false answers, so one that went on, or may have, stays whole."""
        if "correlation_id" not in outcomes.types:
            return []
        flow = outcomes.as_text("correlation_id")
        return [_absent(flow, flow, outcomes, self.of_tenant(outcomes, self.young(outcomes)))]

    def young(self, outcomes: SourceTable) -> sql.Composable:
        """Those that are not known to have begun and ended before."""
        old = [self._earlier(outcomes) or sql.SQL("false")]
        if outcomes.types.get("ended_at") in ("timestamptz", "timestamp"):
            old.append(
                sql.SQL("coalesce({} < {}, true)").format(outcomes.column("ended_at"), self.before)
            )
        return sql.SQL("({}) IS NOT TRUE").format(sql.SQL(" AND ").join(old))

    def _without_row(self, outcomes: SourceTable, links: SourceTable, end: str) -> sql.Composable:
        own = outcomes.as_text("outcome_id")
        return _absent(links.as_text(end), own, outcomes, self.of_tenant(outcomes))

    def _earlier(self, source: SourceTable) -> sql.Composable | None:
        if source.types.get("created_at") not in ("timestamptz", "timestamp"):
            return None
        return sql.SQL("{} < {}").format(source.column("created_at"), self.before)

    def _in_flow(self, links: SourceTable, *flows: str) -> sql.Composable | None:
        if links.types.get("context") not in ("json", "jsonb"):
            return None
        in_one = sql.SQL("{} ->> 'correlation_id' = ANY ({}::text[])")
        return in_one.format(links.column("context"), [*flows])


def _absent(
    value: sql.Composable, theirs: sql.Composable, source: SourceTable, where: sql.Composable
) -> sql.Composable:
    return sql.SQL(
        "NOT EXISTS (SELECT FROM (SELECT {} AS lineage_other FROM {} WHERE {}) others "
        "WHERE lineage_other = {})"
    ).format(theirs, source.identifier, where, value)


def among(source: SourceTable, column: str, values: Iterable[str]) -> sql.Composable:
    return sql.SQL("{} = ANY ({}::text[])").format(source.as_text(column), list(values))
