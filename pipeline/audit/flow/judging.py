"""Judges outcomes by the rules and by the policies that governed them."""

from collections.abc import Collection, Iterable
from functools import cached_property

from pipeline.audit.contract import MAX_PATH, Evidence, Node
from pipeline.audit.flow.denials import Denials
from pipeline.audit.flow.grounds import Grounds
from pipeline.audit.flow.paths import Path, Paths
from pipeline.audit.flow.recovery import OPEN, PLUMBING, Recovery
from pipeline.audit.flow.reliance import name_of
from pipeline.audit.flow.rules import Broken, Rules, Unsure
from pipeline.audit.flow.store import Store
from pipeline.audit.flow.subjects import subjects
from pipeline.audit.flow.verdicts import Code, Doubts, Violation
from pipeline.audit.reading import Reading
from pipeline.settings.rules import GOVERNED, Rule, by_action

_STEPS = ("tool", "agent", "step")
_BACK = 100  # causes, among which a path looks for a beginning
_NO_ACTORS = ("model", "retriever", "memory", "handoff", PLUMBING)


class Judge:
    """The grounds hold the outcomes with all their causes. It does not read the graph."""

    def __init__(self, reading: Reading, grounds: Grounds) -> None:
        self.grounds, self.reading = grounds, reading
        store, rules = grounds.store, reading.settings.rules
        self.has_rules = bool(rules)
        self._rules_for = by_action(rules)
        self._checks = {name for rule in rules for name in rule.requires}
        named = self._checks | reading.settings.policies.keys()
        self.policies = {
            id_
            for id_, node in store.nodes.items()
            if node.source_type == "policy"
            or (node.source_id in named and node.source_type in _STEPS)
        }
        governors = {edge.source for edge in store.edges.values() if edge.relation == GOVERNED}
        self.deciding = self.policies | governors
        self.gaps = store.nodes.keys() if reading.is_filling else reading.lettered
        self.unsure = grounds.unsure(self.gaps)  # something may be missing among their causes
        self.undecided: set[str] = set()  # the actions of which a rule could not tell
        self.folded: set[str] = set()  # those against their policy, and listed under a rule

    @cached_property
    def denials(self) -> Denials:
        return Denials(self.grounds.store, self.deciding)

    @cached_property
    def _rules(self) -> Rules:
        store, rules = self.grounds.store, self.reading.settings.rules
        unread = store.nodes.keys() - store.read["upstream"]
        gaps = {*self.gaps, *unread, *(id_ for id_, n in store.nodes.items() if n.placeholder)}
        about = {}
        for key in {rule.same for rule in rules if rule.same}:
            names = {name for r in rules if r.same == key for name in (*r.action, *r.causes)}
            nodes = [node for node in store.nodes.values() if node.source_id in names]
            about[key] = subjects(self.reading, nodes, key)
        return Rules(rules, store, gaps, about)

    @cached_property
    def _recovery(self) -> Recovery:
        return Recovery(self.grounds.store)

    def violations(self, node: Node, doubts: Doubts) -> list[Violation]:
        """One for each rule that it broke. What may have broken one goes into the doubts."""
        found = []
        for rule in self._rules_for.get(node.source_id, ()) if self._may_have_acted(node) else ():
            finding = self._rules.check(rule, node)
            if finding and node.result != "success":
                code: Code = "unfinished" if node.result in OPEN else "unknown_status"
                doubts.add(code, [node.outcome_id], [node.status or "no status"])
            elif isinstance(finding, Unsure):
                doubts.add(finding.code, [finding.about.outcome_id], [finding.word])
            elif finding:
                found.append(self._violation(rule, node, finding))
            if isinstance(finding, Unsure):
                self.undecided.add(node.outcome_id)
        against = self._against_its_policy(node)
        if found and against:
            self.folded.add(node.outcome_id)
        return found or against

    def unexplained(self, node: Node, *, judged: bool = True) -> Node | None:
        """A denial that this success came after, and may have acted against.

        A rule says what a check guards. So that check's denial says nothing of another step, nor
        of an action that is `judged` by the rule.
        """
        own = self._rules_for.get(node.source_id, ())
        if node.result != "success" or node.outcome_id in self.policies:
            return None
        if not own and self.has_rules and node.source_type in _NO_ACTORS:
            return None
        settled = (
            {name for rule in own for name in rule.requires if judged} if own else self._checks
        )
        return self.denials.unexplained(node, settled)

    def _may_have_acted(self, node: Node) -> bool:
        if node.result in OPEN:
            return self._recovery.is_open(node) and not self._recovery.waits(node)
        return node.result in ("success", "unknown")

    def _against_its_policy(self, node: Node) -> list[Violation]:
        into = self.grounds.store.into.get(node.outcome_id, ())
        if (
            (node.source_type, node.result) != ("tool", "success")
            or node.outcome_id in self.unsure
            or not any(edge.relation == GOVERNED for edge in into)
            or not (denial := self.denials.overridden(node))
        ):
            return []
        reason = (
            f"The {node.who} succeeded, although the policy "
            f"{denial.source_id or denial.outcome_id} "
            f"{'denied it' if denial.result == 'denial' else 'broke'} and no approval is among "
            "its causes."
        )
        path = Path([denial.outcome_id, node.outcome_id], "declared", 1)
        return [self._found(GOVERNED, node, reason, path, denial.outcome_id)]

    def _violation(self, rule: Rule, action: Node, broken: Broken) -> Violation:
        into, cause = self.grounds.store.into, broken.cause.outcome_id if broken.cause else None

        def causes(id_: str) -> list[tuple[str, Evidence]]:
            return [(edge.source, edge.evidence) for edge in into.get(id_, ())]

        back = Paths([action.outcome_id], causes)
        reached = enumerate(back.reached())
        if cause:
            path = back.to(next(id_ for _, id_ in reached if id_ == cause))
        else:
            path = back.to(
                next((id_ for at, id_ in reached if at == _BACK or not into.get(id_)), "")
            )
        path = path._replace(ids=path.ids[::-1] if path.links else [action.outcome_id])
        self.reading.cut("paths", path.links >= MAX_PATH)
        reason = f"{name_of(action)} succeeded, although {broken.how}."
        return self._found(rule.name, action, reason, path, cause if broken.decided else None)

    def _found(
        self, rule: str, action: Node, reason: str, path: Path, denial: str | None
    ) -> Violation:
        return Violation(
            rule=rule,
            **action.model_dump(
                include={"outcome_id", "correlation_id", "source_id", "created_at"}
            ),
            denial=denial,
            reason=reason,
            path=path.ids,
            steps=[name_of(self.grounds.store.nodes[id_]) for id_ in path.ids],
            evidence=path.evidence,
        )


def doubt_other_sources(
    nodes: Iterable[Node], store: Store, rules: Collection[Rule], doubts: Doubts
) -> None:
    """A plain span's source is its service, so a rule that names the span would never apply.

    One just inside or around an outcome of that source is the same step.
    """
    actions = {name for rule in rules for name in rule.action}
    banned = {name for rule in rules for name in rule.never_from}
    for node in nodes:
        id_, name = node.outcome_id, node.summary or ""
        acted = node.result not in ("failure", "denial") and node.source_type != "policy"
        if name != node.source_id and (name in banned or (name in actions and acted)):
            links = [*store.into.get(id_, ()), *store.out_of.get(id_, ())]
            near = (end for e in links if e.relation == "invoked" for end in (e.source, e.target))
            if all(store.nodes[end].source_id != name for end in near):
                doubts.add("other_source", [id_], [name])
