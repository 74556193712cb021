"""`violations`: the rules, run over a period."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Self

from pydantic import Field

from pipeline.audit.across import batches, matching, scanning
from pipeline.audit.across.matching import STATUS
from pipeline.audit.across.paging import (
    Name,
    Page,
    Paged,
    Period,
    Place,
    in_places,
    page_of,
    time_place,
)
from pipeline.audit.across.scanning import TIME, Part
from pipeline.audit.contract import Node
from pipeline.audit.flow.judging import Judge
from pipeline.audit.flow.recovery import Recovery
from pipeline.audit.flow.rules import allowed
from pipeline.audit.flow.verdicts import (
    Doubt,
    Doubts,
    Verdict,
    Violation,
    doubts_of,
    fails,
    verdict_of,
)
from pipeline.audit.reading import Reading
from pipeline.changes import keys
from pipeline.errors import BadInput
from pipeline.graph.cypher import any_type
from pipeline.projections.lineage import LINK
from pipeline.record.statuses import result_of
from pipeline.settings import Settings
from pipeline.settings.rules import GOVERNED, Rule
from pipeline.text import clip, did_you_mean, moment

_PLAIN_CAUSES = 100  # with more, it is quicker to read the links once for all actions
_MISSPELT = 0.85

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
_UNSEEN = f"""WHERE {STATUS} IN $unfinished
        OR EXISTS {{ (n)-[r:{any_type(LINK)}]-(other)
            WHERE NOT coalesce(other.tenant_id = $tenant, false) AND r.tenant_id = $tenant }}
        OR $parents AND n.causation_id > '' AND NOT EXISTS {{
            (parent:Outcome {{outcome_id: n.causation_id}}) WHERE parent.tenant_id = $tenant }}
    RETURN collect(n.outcome_id)"""
_ANY = """MATCH (n:Outcome) USING INDEX n:Outcome(tenant_id)
    WHERE n.tenant_id = $tenant RETURN 1 LIMIT 1"""
_SOURCES = "WITH n.source_id AS name, min(n.outcome_id) AS id RETURN collect([name, id])"


class Checking(Period, Paged):
    rule: Name | None = Field(None, description="Only the rule with this name.")


class Violations(Page):
    listed = "violations"
    columns = tuple(Violation.model_fields)

    verdict: Verdict
    rules: list[str]
    violations: list[Violation] = Field(description="By the actions of the period, oldest first.")
    doubts: list[Doubt] = Field(description="What could hide one, up to the end of this page.")
    unused: list[str] = Field(description="Rules whose action did not run. Only on a sole page.")

    def is_finding(self, *, strict: bool = False) -> bool:
        return fails(self.verdict, strict=strict) or super().is_finding()

    def extend(self, following: Self) -> None:
        super().extend(following)
        self.doubts += [one for one in following.doubts if one not in self.doubts]

    def caveats(self) -> list[str]:
        said = f"Verdict: {self.verdict.replace('_', ' ')}."
        if self.verdict == "clean":
            through = moment(self.complete_through)
            said += f" The period has none, by what was committed before {through}."
        return [said, *super().caveats()]


def violations(reading: Reading, asked: Checking) -> Violations:
    reading.settings = settings = _with_only(reading.settings, asked.rule)
    reading.note_all_letters()
    court = Court(reading, governed=asked.rule in (None, GOVERNED))
    parts = scanning.by_time(reading, asked, start=asked.after and asked.after[0])
    found, cursor = asked.page(one for part in parts for one in court.judge(part))

    is_sole = not (cursor or asked.cursor)
    unused = [rule for rule in settings.rules if is_sole and court.ran.isdisjoint(rule.action)]
    if is_sole:
        names = {name for rule in settings.rules for name in (*rule.action, *rule.causes)}
        _doubt_the_spelling(reading, asked, names - court.ran, court.doubts)
    no_rule = not (settings.rules or asked.rule)
    general = [
        *doubts_of(reading.honest, cut=False, no_rule=no_rule, no_outcomes=not reading.ask(_ANY))
    ]
    if not (found or asked.cursor or general or court.doubts.listed()):
        _doubt_what_is_unseen(reading, asked, court.doubts)
    doubts = court.doubts.listed() + general
    return Violations(
        **page_of(reading, cursor),
        verdict=verdict_of(found or asked.cursor, doubts),
        rules=[rule.name for rule in settings.rules],
        violations=found,
        doubts=doubts,
        unused=[rule.name for rule in unused],
    )


def _with_only(settings: Settings, name: str | None) -> Settings:
    names = [*(rule.name for rule in settings.rules), GOVERNED]
    if name is None:
        return settings
    if name not in names:
        hint = did_you_mean(name, names) or f" There are: {', '.join(names[:20])}."
        raise BadInput(f"There is no rule {clip(name, 80)!r}.{hint}")
    return settings.model_copy(update={"rules": [r for r in settings.rules if r.name == name]})


class Court:
    """Neo4j sets aside the actions that plainly kept their rules. The others are judged."""

    def __init__(self, reading: Reading, *, governed: bool = True) -> None:
        self._reading, self._governed = reading, governed
        self.doubts = Doubts()
        self.ran: set[str] = set()  # the names in rules that were met
        self.undecided: set[str] = set()  # the outcomes that may or may not be violations
        self.folded: set[str] = set()  # as the judge has them
        self._rules_for: dict[str, list[Rule]] = defaultdict(list)
        for rule in reading.settings.rules:
            for action in rule.action:
                self._rules_for[action].append(rule)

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


def _place(found: Violation) -> Place:
    return time_place(found.created_at), keys.join(found.outcome_id, found.rule)


def _doubt_the_spelling(reading: Reading, period: Period, unmet: set[str], doubts: Doubts) -> None:
    """A rule about something that never ran would pass, or fail, for ever."""
    never = [name for name in unmet if _never_ran(reading, name)]
    known = {name for rule in reading.settings.rules for name in (*rule.action, *rule.causes)}
    for part in scanning.by_time(reading, period) if never else ():
        for name, id_ in part.ask(_SOURCES):
            if isinstance(name, str) and name not in known and did_you_mean(name, never, _MISSPELT):
                doubts.add("unknown_name", [id_], [name])


def _never_ran(reading: Reading, name: str) -> bool:
    return not any(scanning.meeting(reading, matching.source(name), Period()))


def _doubt_what_is_unseen(reading: Reading, period: Period, doubts: Doubts) -> None:
    """An outcome without a row may be an action, and one that still runs may have caused one.

    This reads every link of the period, so it is the last step to a clean verdict.
    """
    settings = reading.settings
    given = {
        "unfinished": matching.status_words(settings, "unfinished"),
        "parents": settings.parent_links,
    }
    for part in scanning.by_time(reading, period):
        for nodes, grounds in batches.with_flows(reading, part.ask(_UNSEEN, **given)):
            store, ids = grounds.store, [node.outcome_id for node in nodes]
            links = store.links("upstream", ids, batches.LIMIT)
            onward = store.links("downstream", ids, batches.LIMIT)
            ends = [e.source for e in links] + [
                e.target for e in onward if e.relation != "escalated-to"
            ]
            doubts.add("placeholder", (id_ for id_ in ends if store.nodes[id_].placeholder))
            # Nothing runs in a flow that waits for an answer.
            recovery = Recovery(store)
            members = grounds.members.values()
            waiting = {n.correlation_id or n.outcome_id for n in members if recovery.waits(n)}
            running = (n for n in nodes if (n.correlation_id or n.outcome_id) not in waiting)
            doubts.add("unfinished", (n.outcome_id for n in running if recovery.is_open(n)))
            if doubts.listed():
                return
