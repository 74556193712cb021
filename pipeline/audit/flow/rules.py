"""Whether an action kept a rule. No I/O.

The outcomes that a rule can ask about each have a bit, in order of time. So one pass over the
links gives every action its causes, to any depth.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import timedelta
from typing import Literal, NamedTuple

from pipeline.audit.contract import Node
from pipeline.audit.flow.denials import asks_about_a_call, in_time
from pipeline.audit.flow.order import following, groups, in_order, spread
from pipeline.audit.flow.recovery import OPEN, PEOPLE, attempts
from pipeline.audit.flow.store import Store
from pipeline.audit.flow.subjects import Subject, Value
from pipeline.audit.flow.verdicts import Code
from pipeline.record.statuses import APPROVING, word
from pipeline.settings.rules import Rule

UNLINKED = "is among its causes"  # said of a step that none of them is
_SKEW = timedelta(seconds=1)
_PERSON, _GAP = 0, 1  # kinds of cause, beside the sources' names


class Broken(NamedTuple):
    how: str  # ends the sentence "X succeeded, although …"
    cause: Node | None = None  # at fault
    decided: bool = False  # whether that denied or broke


class Unsure(NamedTuple):
    code: Code
    about: Node
    word: str = ""


Judgment = Broken | Unsure | None


def only_ran(check: Node) -> bool:
    """That a step ran does not say what it decided."""
    return check.status == "success" and check.source_type != "policy"


def allowed(check: Node) -> bool:
    return check.result == "success" and not only_ran(check)


class Rules:
    """`gaps` are the outcomes whose row, or some link into which, may be missing.

    `subjects` are by the key that a rule compares, and then by outcome.
    """

    def __init__(
        self,
        rules: Collection[Rule],
        store: Store,
        gaps: Collection[str],
        subjects: Mapping[str, Mapping[str, Subject]],
    ) -> None:
        self._store, self._subjects = store, subjects
        named = {name for rule in rules for name in (*rule.causes, *rule.action)}
        links = [(edge.source, edge.target) for edge in store.edges.values()]
        order = in_order(store.nodes.values(), links)
        self._groups = groups(store.nodes, links)
        self._marked: dict[str, list[Node]] = defaultdict(list)  # by group
        self._of_kind: dict[tuple[str, object], int] = defaultdict(int)
        self._bit: dict[str, int] = {}
        for node in order:
            id_, group = node.outcome_id, self._groups[node.outcome_id]
            kinds: list[object] = [node.source_id] * (node.source_id in named)
            kinds += [_PERSON] * (word(node.source_type) in PEOPLE) + [_GAP] * (id_ in gaps)
            if kinds:
                self._bit[id_] = 1 << len(self._marked[group])
                self._marked[group].append(node)
            for kind in kinds:
                self._of_kind[group, kind] |= self._bit[id_]
        self._before = spread(self._bit, following(links), [node.outcome_id for node in order])

    def check(self, rule: Rule, action: Node) -> Judgment:
        """As if it had succeeded."""
        found = [one for one in self._findings(rule, action) if one]
        return next((one for one in found if isinstance(one, Broken)), None) or next(
            iter(found), None
        )

    def _findings(self, rule: Rule, action: Node) -> Iterator[Judgment]:
        values: Collection[Value | None] = [None]
        if rule.same:
            subject = self._subjects[rule.same][action.outcome_id]
            values = sorted(subject.named or subject.lone) or [None]
        for value in values:
            about = _About(rule.same, self._subjects.get(rule.same or "", {}), action, value)
            for name in rule.requires:
                found = self._requires(name, about)
                if rule.unless_approved and isinstance(found, Broken) and found.cause:
                    approval = self._approval(rule, action, after=found.cause)
                    found = found if isinstance(approval, Broken) else approval
                yield found
            yield from (self._requires_success(name, about) for name in rule.requires_success)
            yield from (self._never_from(name, about) for name in rule.never_from)
        if rule.requires_approval:
            yield self._approval(rule, action)

    def _requires(self, name: str, about: "_About") -> Judgment:
        action = about.action
        linked, contested = self._latest(action, name, lambda one: about.doubt(one) is not False)
        if linked is None:
            return self._unless_hidden(action, Broken(f"no {name}{about.same} {UNLINKED}"))
        if unsure := about.doubt(linked):
            return unsure
        latest = self._as_it_stood(linked, action)
        if contested or (allowed(latest) and _outlasted(latest, action)):
            return Unsure("no_order", action)
        if allowed(latest):
            return self._unless_hidden(action, None, linked)
        if latest.result not in ("denial", "failure"):
            return _undecided(latest)
        did = "denied it" if latest.result == "denial" else "had failed"
        broken = Broken(f"the latest {name}{about.same} among its causes {did}", linked, True)
        return self._unless_hidden(action, broken, linked)

    def _requires_success(self, name: str, about: "_About") -> Judgment:
        action, unsure, failed = about.action, None, None
        for linked in self._causes(action, name):
            if (doubt := about.doubt(linked)) is False:
                continue
            one = self._as_it_stood(linked, action)
            if one.result in ("denial", "failure"):
                failed = failed or linked
            elif one.result != "success":
                unsure = unsure or _undecided(one, decides=False)
            elif doubt:
                unsure = unsure or doubt
            else:
                return None
        did = "among its causes succeeded" if failed else UNLINKED
        return unsure or self._unless_hidden(action, Broken(f"no {name}{about.same} {did}", failed))

    def _never_from(self, name: str, about: "_About") -> Judgment:
        unsure = None
        for source in self._causes(about.action, name):
            if (doubt := about.doubt(source)) is None:
                return Broken(f"it followed from {name}{about.same}", source)
            unsure = unsure or doubt
        return unsure or self._unless_hidden(about.action, None)

    def _approval(self, rule: Rule, action: Node, after: Node | None = None) -> Judgment:
        into = self._store.into.get(action.outcome_id, ())
        of_this_call = {edge.source for edge in into if edge.via == "approval"}

        def decided(linked: Node) -> bool:
            id_, person = linked.outcome_id, self._as_it_stood(linked, action)
            asking = [e for e in self._store.into.get(id_, ()) if e.relation == "escalated-to"]
            if any(map(asks_about_a_call, asking)) and id_ not in of_this_call:
                return False
            late = _outlasted(person, action) and action.causation_id != id_
            if late or not in_time(linked, action) or (after and not self._led_to(after, linked)):
                return False
            if person.result == "success":
                return bool(asking) or word(person.status) in APPROVING
            return person.result == "denial" or (
                person.result == "unknown" and bool(asking or person.status)
            )

        linked, contested = self._latest(action, _PERSON, decided)
        if linked is None:
            if any(edge.via == "resume" for edge in into):
                return Unsure("unseen_approval", action)
            return self._unless_hidden(action, Broken("no person's approval is among its causes"))
        person = self._as_it_stood(linked, action)
        if contested or _outlasted(person, action):
            return Unsure("no_order", action)
        if person.result == "denial":
            return self._unless_hidden(
                action, Broken("a person had refused it", linked, True), linked
            )
        if person.result == "unknown":
            return _undecided(person, decides=False)
        # A thread's runs follow each other, so one yes would cover all that come after it.
        done = (
            self._latest(action, name, lambda one: one.result == "success")[0]
            for name in rule.action
        )
        used = any(one and self._led_to(linked, one) for one in done)
        return (
            Unsure("used_approval", action)
            if used and linked.outcome_id not in of_this_call
            else None
        )

    def _latest(
        self, action: Node, kind: object, counts: Callable[[Node], bool]
    ) -> tuple[Node | None, bool]:
        """Of its causes that count; and whether one that ended otherwise may have been later."""
        causes = self._causes(action, kind)
        latest, contested = next(filter(counts, causes), None), False
        for other in causes if latest else ():
            assert latest
            if _preceded(other, latest, by=_SKEW):
                break
            if not counts(other) or self._led_to(other, latest):
                continue
            if self._led_to(latest, other):  # two machines' clocks may differ, and a link cannot
                latest, contested = other, False
            elif not _preceded(other, latest):
                ends = (allowed(self._as_it_stood(one, action)) for one in (other, latest))
                contested |= len({*ends}) > 1
        return latest, contested

    def _causes(self, action: Node, kind: object) -> Iterator[Node]:
        """The latest first."""
        id_, group = action.outcome_id, self._groups[action.outcome_id]
        bits = self._before[id_] & self._of_kind[group, kind] & ~self._bit.get(id_, 0)
        while bits:
            yield self._marked[group][at := bits.bit_length() - 1]
            bits ^= 1 << at

    def _led_to(self, cause: Node, effect: Node) -> bool:
        return bool(self._before[effect.outcome_id] & self._bit[cause.outcome_id])

    def _unless_hidden(
        self, action: Node, found: Judgment, settled_by: Node | None = None
    ) -> Judgment:
        """What is missing may undo it, unless that lies before the cause that settles it."""
        id_ = action.outcome_id
        gaps = (self._before[id_] | self._bit.get(id_, 0)) & self._of_kind[self._groups[id_], _GAP]
        if settled_by:
            gaps &= ~(self._before[settled_by.outcome_id] | self._bit[settled_by.outcome_id])
        return Unsure("missing_cause", action) if gaps else found

    def _as_it_stood(self, linked: Node, action: Node) -> Node:
        """A link to an id that did not succeed stands for its last attempt before the action."""
        if linked.result == "success":
            return linked
        first, *later = [*attempts(self._store, linked.outcome_id)] or [linked]
        began = action.created_at
        return [
            first,
            *(n for n in later if not (began and n.created_at and n.created_at > began)),
        ][-1]


class _About(NamedTuple):
    """One value that an action was about, if the rule has `same` and the value is known."""

    key: str | None
    subjects: Mapping[str, Subject]
    action: Node
    value: Value | None

    @property
    def same(self) -> str:
        """Without the value, since webhooks send a reason out of the house."""
        return f" with the same {self.key}" if self.key else ""

    def doubt(self, cause: Node) -> Unsure | Literal[False] | None:
        """None if the cause counts, and False if it was about something else."""
        if not self.key:
            return None
        if self.value is None:
            return Unsure("no_subject", self.action, self.key)
        same = self.subjects[cause.outcome_id].is_about(self.value)
        return Unsure("no_subject", cause, self.key) if same is None else None if same else False


def _preceded(one: Node, other: Node, by: timedelta = timedelta(microseconds=1)) -> bool:
    if not (one.created_at and other.created_at):
        return False
    ends_first = (one.ended_at or one.created_at) <= (other.ended_at or other.created_at)
    return ends_first and other.created_at - one.created_at >= by


def _outlasted(cause: Node, action: Node) -> bool:
    """Then it may have decided only when the action was over."""
    return bool(action.ended_at and cause.finished_at and cause.finished_at > action.ended_at)


def _undecided(node: Node, *, decides: bool = True) -> Unsure:
    if node.result in OPEN:
        return Unsure("unfinished", node)
    if decides and (node.result == "success" or not node.status):
        return Unsure("no_verdict", node)
    return Unsure("unknown_status", node, node.status or "no status")
