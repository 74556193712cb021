"""Which failures a flow overcame, and how it stands. No I/O."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal

from pipeline.audit.contract import Edge, Node
from pipeline.audit.flow.order import NEVER
from pipeline.audit.flow.store import Store, context_with
from pipeline.record.statuses import Result, word

FlowResult = Literal["failed", "unfinished", "waiting", "recovered", "finished"]

PLUMBING = "plumbing"  # a framework's own steps, which neither act nor overcome anything
_DOERS = ("tool", "model", "policy")
_ROUNDING = timedelta(milliseconds=1)
OPEN: tuple[Result, ...] = ("unfinished", "paused")
PEOPLE = ("human", "person", "user")


def marked(edge: Edge, key: Literal["next_attempt", "finishes"]) -> bool:
    """The recorder joins the rows of one outcome id so."""
    return bool(context_with(key, edge.context).get(key))


def continues(edge: Edge) -> bool:
    return marked(edge, "finishes") or marked(edge, "next_attempt")


def attempts(store: Store, id_: str) -> Iterator[Node]:
    """Each attempt at this outcome, as it ended."""
    seen: set[str] = set()
    while id_ not in seen:
        seen.add(id_)
        links = store.out_of.get(id_, ())
        end = next((edge for edge in links if marked(edge, "finishes")), None)
        if not end:
            yield store.nodes[id_]
        if onward := end or next((e for e in links if marked(e, "next_attempt")), None):
            id_ = onward.target


class Recovery:
    """Needs whole flows in the store, with the links into their outcomes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._alike: dict[object, list[Node]] = defaultdict(list)
        for node in sorted(store.nodes.values(), key=_began):
            if node.source_id and node.created_at and node.result not in ("failure", *OPEN):
                self._alike[self._work(node)].append(node)

    @cached_property
    def retried(self) -> dict[str, Node]:
        """Each failure that a later try overcame, with that try."""
        found: dict[str, Node] = {}
        for node in sorted(self._store.nodes.values(), key=_began):
            if node.result == "failure":
                around = (found.get(parent.outcome_id) for parent in self._around(node))
                if retry := self._retry(node) or next(filter(None, around), None):
                    found[node.outcome_id] = retry
        return found

    def result(self, flow: Collection[Node]) -> FlowResult:
        if self.standing(flow):
            return "failed"
        if any(map(self.waits, flow)):
            return "waiting"
        if any(map(self.is_open, flow)):
            return "unfinished"
        return "recovered" if any(node.result == "failure" for node in flow) else "finished"

    def standing(self, flow: Iterable[Node]) -> list[Node]:
        """A failure within another outcome is that one's to overcome, or to share."""
        failures = (node for node in flow if node.result == "failure")
        return [
            f for f in failures if f.outcome_id not in self.retried and not any(self._around(f))
        ]

    def is_open(self, node: Node) -> bool:
        """Whether it is unfinished or paused, and nothing has answered or gone on from it."""
        return node.result in OPEN and not (
            any(
                (
                    marked(edge, "finishes")
                    or edge.relation == "escalated-to"
                    or edge.via == "resume"
                )
                and not self._store.nodes[edge.target].placeholder
                for edge in self._store.out_of.get(node.outcome_id, ())
            )
            or (node.result == "paused" and next(self._later(node), None))
        )

    def waits(self, node: Node) -> bool:
        """Whether it is a question that nobody has answered, or has put one that has no row."""
        store, id_ = self._store, node.outcome_id
        asked = [store.nodes[e.target] for e in store.out_of.get(id_, ()) if _is_escalation(e)]
        if asked and all(one.placeholder for one in asked):
            return True
        if not self.is_open(node):
            return False
        # A call that was put off: its span has ended, and so has its agent's.
        put_off = node.source_type == "tool" and node.status == "pending" and node.ended_at
        ended = (one.ended_at for one in self._around(node) if one.source_type == "agent")
        return (
            node.result == "paused"
            or word(node.source_type) in PEOPLE
            or any(map(_is_escalation, store.into.get(id_, ())))
            or bool(put_off and any(ended))
        )

    def is_origin(self, failure: Node) -> bool:
        """Whether it failed of itself, and not with what it invoked or had its input from."""
        store, id_ = self._store, failure.outcome_id
        if self.failed_within(failure):
            return False
        # Rows that are written by hand often have no end, or that of the invoking alone.
        others = [
            store.nodes[edge.target]
            for edge in store.out_of.get(id_, ())
            if _is_nesting(edge) and not encloses(failure, store.nodes[edge.target])
        ]
        others += [
            store.nodes[edge.source]
            for edge in store.into.get(id_, ())
            if edge.relation == "contributed-to" and not edge.via
            if failure.source_type not in _DOERS
            and not any(e.source == id_ for e in store.into.get(edge.source, ()))
        ]
        return not any(
            one.result == "failure"
            and one.who != failure.who
            and one.outcome_id not in self.retried
            and not (failure.source_type in _DOERS and one.source_type != PLUMBING)
            for one in others
        )

    def innermost(self, failure: Node) -> Node:
        """Where it began: itself, or the deepest failure that it ended with."""
        return [failure, *self.failed_within(failure)][-1]

    def failed_within(self, node: Node) -> list[Node]:
        """The failed outcome that it invoked and ended with, that one's, and so on."""
        chain = {node.outcome_id: node}
        while node.result == "failure" and (
            inner := [
                child
                for child in self._within(node)
                if child.result == "failure"
                and child.outcome_id not in chain
                and not (self._retry(child) or self._was_handled(child))
            ]
        ):
            # It outlived the earlier ones, and those that were cancelled followed from another.
            node = max(inner, key=lambda n: (not word(n.status).startswith("cancel"), _ended(n)))
            chain[node.outcome_id] = node
        found = [*chain.values()][1:]
        return [one for one in found if one.source_type != PLUMBING or one is found[-1]]

    def _within(self, node: Node) -> Iterator[Node]:
        """What it invoked and enclosed, also through plumbing that says nothing of a failure."""
        outer, seen = [node], {node.outcome_id}
        for one in outer:
            for edge in self._store.out_of.get(one.outcome_id, ()):
                child = self._store.nodes[edge.target]
                if _is_nesting(edge) and edge.target not in seen and encloses(one, child):
                    seen.add(edge.target)
                    outer += [child] * _is_silent(child)
                    yield child

    def _was_handled(self, failure: Node) -> bool:
        """A model was told of it, and went on."""
        return any(
            edge.via == "result" and self._store.nodes[edge.target].result == "success"
            for edge in self._store.out_of.get(failure.outcome_id, ())
        )

    def _retry(self, failure: Node) -> Node | None:
        seen, tries = {failure.outcome_id}, [failure]
        for one in tries:
            for edge in self._store.out_of.get(one.outcome_id, ()):
                following = self._store.nodes[edge.target]
                again = following.who and following.who == one.who and not encloses(one, following)
                if edge.target not in seen and (marked(edge, "next_attempt") or again):
                    seen.add(edge.target)
                    tries.append(following)
        answers = ("success", "denial") if failure.source_type == "policy" else ("success",)
        return next(
            (n for ns in (tries, self._later(failure)) for n in ns if n.result in answers), None
        )

    def _later(self, node: Node) -> Iterator[Node]:
        """The outcomes of the same work that began once it had ended."""
        alike = self._alike.get(self._work(node), [])
        for at in range(bisect_left(alike, _ended(node), key=_began), len(alike)):
            if _began(alike[at]) > _began(node):
                yield alike[at]

    def _work(self, node: Node) -> object:
        """A tool does one thing. Anything else may do many, so its invoker has to be the same."""
        work = node.correlation_id, node.source_type, node.source_id
        if node.source_type in _DOERS:
            return work
        links = self._store.into.get(node.outcome_id, ())
        invokers = frozenset(edge.source for edge in links if edge.relation == "invoked")
        named = node.summary if node.source_type == "service" else None  # the span's name
        return work, invokers, named

    def _around(self, node: Node) -> Iterator[Node]:
        inner, seen = [node], {node.outcome_id}
        for one in inner:
            for edge in self._store.into.get(one.outcome_id, ()):
                parent = self._store.nodes[edge.source]
                if _is_nesting(edge) and edge.source not in seen and encloses(parent, one):
                    seen.add(edge.source)
                    if _is_silent(parent):
                        inner.append(parent)
                    else:
                        yield parent


def _is_nesting(edge: Edge) -> bool:
    """A model that streams may still be writing while the tool that it asked for runs."""
    return edge.relation == "invoked" and not edge.via


def _is_escalation(edge: Edge) -> bool:
    return edge.relation == "escalated-to"


def _is_silent(node: Node) -> bool:
    return node.source_type == PLUMBING and node.result != "failure"


def encloses(outer: Node, inner: Node) -> bool:
    if outer.ended_at is None:
        return outer.result == "unfinished"
    # JavaScript gives a span's start in whole milliseconds, and its end from there.
    slack = _ROUNDING if inner.causation_id == outer.outcome_id else timedelta()
    ends_within = inner.finished_at is not None and inner.finished_at - outer.ended_at <= slack
    return _began(outer) <= _began(inner) < outer.ended_at and ends_within


def _began(node: Node) -> datetime:
    return node.created_at or NEVER


def _ended(node: Node) -> datetime:
    return node.finished_at or NEVER
