"""`violations`: the rules, run over a period."""

from typing import Self

from pydantic import Field

from pipeline.audit.across import batches, matching, scanning
from pipeline.audit.across.court import Court
from pipeline.audit.across.matching import STATUS
from pipeline.audit.across.paging import (
    Name,
    Page,
    Paged,
    Period,
    page_of,
)
from pipeline.audit.contract import Honest
from pipeline.audit.flow.judging import doubt_other_sources
from pipeline.audit.flow.recovery import Recovery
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
from pipeline.errors import BadInput
from pipeline.graph.cypher import any_type
from pipeline.projections.lineage import LINK
from pipeline.settings import Settings
from pipeline.settings.rules import GOVERNED
from pipeline.text import clip, did_you_mean, moment

_MISSPELT = 0.85

_UNSEEN = f"""WHERE {STATUS} IN $unfinished
        OR n.summary IN $named AND NOT coalesce(n.source_id = n.summary, false)
        OR EXISTS {{ (n)-[r:{any_type(LINK)}]-(other)
            WHERE NOT coalesce(other.tenant_id = $tenant, false) AND r.tenant_id = $tenant }}
        OR $parents AND n.causation_id > '' AND NOT EXISTS {{
            (parent:Outcome {{outcome_id: n.causation_id}}) WHERE parent.tenant_id = $tenant }}
    RETURN collect(n.outcome_id)"""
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
            said += f" Nothing broke a rule in the period, of all committed before {through}."
        return [said, *Honest.caveats(self)]  # a doubt tells of a tenant without outcomes


def violations(reading: Reading, asked: Checking) -> Violations:
    reading.settings = settings = _with_only(reading.settings, asked.rule)
    reading.note_all_letters()
    reading.note_amendments_in(asked.since, asked.until)
    court = Court(reading, governed=asked.rule in (None, GOVERNED))
    parts = scanning.by_time(reading, asked, start=asked.after and asked.after[0])
    found, cursor = asked.page(one for part in parts for one in court.judge(part))

    is_sole = not (cursor or asked.cursor)
    unused = [rule for rule in settings.rules if is_sole and court.ran.isdisjoint(rule.action)]
    if is_sole:
        names = {name for rule in settings.rules for name in (*rule.action, *rule.causes)}
        _doubt_the_spelling(reading, asked, names - court.ran, court.doubts)
    lacks = {"no_rule": not (settings.rules or asked.rule), "no_outcomes": reading.is_empty}

    def so_far() -> list[Doubt]:
        return [
            *court.doubts.listed(),
            *doubts_of(reading.honest, reading.began, cut=False, **lacks),
        ]

    if not (found or asked.cursor or so_far()):
        _doubt_what_is_unseen(reading, asked, court.doubts)
    doubts = so_far()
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
        "named": [name for rule in settings.rules for name in (*rule.action, *rule.never_from)],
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
            doubt_other_sources(nodes, store, settings.rules, doubts)
            if doubts.listed():
                return
