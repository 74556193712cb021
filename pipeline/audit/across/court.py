"""Finds the violations among many outcomes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from pipeline.audit.across import batches, matching, scanning
from pipeline.audit.across.matching import STATUS
from pipeline.audit.across.paging import (
    Place,
    in_places,
    time_place,
)
from pipeline.audit.across.scanning import TIME, Part
from pipeline.audit.contract import Node
from pipeline.audit.flow.judging import Judge
from pipeline.audit.flow.rules import allowed
from pipeline.audit.flow.verdicts import (
    Doubts,
    Violation,
)
from pipeline.audit.reading import Reading
from pipeline.changes import keys
from pipeline.errors import TryLater
from pipeline.graph.cypher import any_type
from pipeline.projections.lineage import LINK
from pipeline.record.statuses import result_of
from pipeline.settings.rules import GOVERNED, by_action

_PLAIN_CAUSES = 100  # with more, it is quicker to read the links once for all actions

# Actions that are alike in the causes that rules name come as one group.
_ACTIONS = f"""WHERE n.source_id IN $actions
    CALL (n) {{
        MATCH (n)<-[links:{any_type(LINK)}*]-(cause)
        WHERE all(r IN links WHERE r.tenant_id = $tenant)
        WITH DISTINCT cause LIMIT {_PLAIN_CAUSES}
        RETURN count(*) < {_PLAIN_CAUSES} AS whole, collect(CASE
            WHEN NOT coalesce(cause.tenant_id = $tenant, false) THEN []
            WHEN cause.source_id IN $named AND cause <> n
                THEN [cause.source_id, toStringOrNull(cause.source_type),
                    toStringOrNull(cause.status),
                    coalesce(cause.ended_at, cause.created_at) > n.ended_at] END) AS causes
    }}
    WITH n.source_id AS action, n.status AS status, whole, causes, collect(n.outcome_id) AS ids
    RETURN collect([action, status, whole, causes, ids])"""
_GOVERNED = f"""WHERE n.source_type = 'tool'
    MATCH (n)<-[r:`{GOVERNED}`]-(decision) WHERE r.tenant_id = $tenant
    WITH n AS tool, decision AS n
    WHERE NOT coalesce(n.tenant_id = $tenant AND {STATUS} IN $successes, false)
    RETURN collect(DISTINCT tool.outcome_id)"""
_IN_ORDER = f"RETURN collect([{TIME}, n.outcome_id])"


class Court:
    """Neo4j sets aside the actions that plainly kept their rules. The others are judged."""

    def __init__(self, reading: Reading, *, governed: bool = True) -> None:
        self._reading, self._governed = reading, governed
        self.doubts = Doubts()
        self.ran: set[str] = set()  # the names in rules that were met
        self.undecided: set[str] = set()  # the outcomes that may or may not be violations
        self.folded: set[str] = set()  # as the judge has them
        self._rules_for = by_action(reading.settings.rules)

    def judge(self, part: Part) -> Iterator[tuple[Place, Violation]]:
        """In order of time."""
        if not (suspects := self._suspects(part)):
            return
        timed = scanning.these(self._reading, suspects).ask(_IN_ORDER)
        timed.sort(key=lambda one: (one[0] is None, one[0] or 0, keys.join(one[1], "")))
        for nodes, grounds in batches.with_causes(self._reading, [id_ for _, id_ in timed]):
            judge, found = Judge(self._reading, grounds), []
            for node in nodes:
                own = judge.violations(node, self.doubts)
                found += [one for one in own if self._governed or one.rule != GOVERNED]
                if self._governed and not own:
                    self._doubt_its_policy(judge, node)
            self.undecided |= judge.undecided | judge.unsure
            self.folded |= judge.folded
            yield from in_places(found, _place)

    def _suspects(self, part: Part) -> set[str]:
        settings, found = self._reading.settings, set()
        named = {name for rule in settings.rules for name in rule.causes}
        groups = (
            part.ask(_ACTIONS, actions=[*self._rules_for], named=[*named]) if settings.rules else ()
        )
        for action, status, whole, causes, ids in groups:
            self.ran.update([action], (cause[0] for cause in causes if cause))
            if result_of(str(status), settings.results) not in ("failure", "denial"):
                # A parent that is only named is no edge, and Neo4j does not follow it.
                seen = whole and all(causes) and not settings.parent_links
                if not (seen and self._plainly_kept(action, causes)):
                    found.update(ids)
        if self._governed:
            found.update(part.ask(_GOVERNED, successes=matching.status_words(settings, "success")))
        return found

    def _plainly_kept(self, action: str, causes: Iterable[list[Any]]) -> bool:
        by_name = defaultdict(list)
        for name, type_, status, late in causes:
            result = "unknown" if late else result_of(str(status), self._reading.settings.results)
            by_name[name].append(
                Node(outcome_id="", source_type=type_, status=status, result=result)
            )
        return all(
            not (rule.same or rule.requires_approval)
            and all(by_name[name] and all(map(allowed, by_name[name])) for name in rule.requires)
            and all(any(n.result == "success" for n in by_name[s]) for s in rule.requires_success)
            and not any(by_name[name] for name in rule.never_from)
            for rule in self._rules_for[action]
        )

    def _doubt_its_policy(self, judge: Judge, tool: Node) -> None:
        store = judge.grounds.store
        into = store.into.get(tool.outcome_id, ())
        decisions = [store.nodes[edge.source] for edge in into if edge.relation == GOVERNED]
        if decisions and tool.source_type == "tool" and tool.result in ("success", "unknown"):
            self.doubts.add("placeholder", (one.outcome_id for one in decisions if one.placeholder))
            silent = (one for one in decisions if one.result == "unknown" and not one.placeholder)
            self.doubts.add("no_verdict", (one.outcome_id for one in silent))
            if any(one.result in ("denial", "failure") for one in decisions):
                if tool.result == "unknown":
                    self.doubts.add(
                        "unknown_status", [tool.outcome_id], [tool.status or "no status"]
                    )
                elif judge.denials.unexplained(tool):
                    self.doubts.add("success_after_denial", [tool.outcome_id])


def ruling_on(reading: Reading, outcome: Node) -> list[str]:
    """Sentences on the rules that it broke, or may have. There are none if it kept them."""
    if outcome.source_id not in by_action(reading.settings.rules):
        return []
    reading.note_all_letters()
    court, unsure = Court(reading, governed=False), "Whether it kept its rules cannot be told."
    try:
        found = [*court.judge(scanning.these(reading, {outcome.outcome_id}))]
    except TryLater:  # a rule with `same` reads payloads
        return [f"{unsure} Postgres could not be asked."]
    broken = [f"It broke the rule {one.rule}: {one.reason}" for _, one in found]
    return broken or [f"{unsure} {doubt.reason}" for doubt in court.doubts.listed()]


def _place(found: Violation) -> Place:
    return time_place(found.created_at), keys.join(found.outcome_id, found.rule)
