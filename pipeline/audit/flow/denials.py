"""What succeeded after a denial, and whether an approval excuses it. No I/O.

A set of denials is a number with a bit for each, so one pass over the links follows them all.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection
from datetime import datetime

from pipeline.audit.contract import Edge, Node
from pipeline.audit.flow.order import ALWAYS, NEVER, following, groups, ranks, spread
from pipeline.audit.flow.recovery import PEOPLE, attempts
from pipeline.audit.flow.store import Store
from pipeline.record.statuses import APPROVING, word

_DECIDERS = (*PEOPLE, "agent", "policy", "")


class Denials:
    """A policy that broke counts as a denial: it allowed nothing."""

    def __init__(self, store: Store, deciding: Collection[str]) -> None:
        self._store, self._deciding = store, deciding
        links = [(edge.source, edge.target) for edge in store.edges.values()]
        effects, rank = following(links), ranks(store.nodes, links)
        order = sorted(store.nodes, key=rank.__getitem__)
        self.groups = groups(store.nodes, links)
        self._stops: dict[str, list[Node]] = defaultdict(list)  # by group, in order of time
        self._bit: dict[str, int] = {}
        self._of_flow: dict[tuple[str, str | None], int] = defaultdict(int)
        self._of_source: dict[tuple[str, str | None], int] = defaultdict(int)
        for node in sorted(filter(self._is_stop, store.nodes.values()), key=_by_time):
            group = self.groups[node.outcome_id]
            self._bit[node.outcome_id] = 1 << len(self._stops[group])
            self._of_flow[group, node.correlation_id] |= self._bit[node.outcome_id]
            self._of_source[group, node.source_id] |= self._bit[node.outcome_id]
            self._stops[group].append(node)
        self._before = spread(self._bit, effects, order)
        self._after = spread(self._bit, following((b, a) for a, b in links), order[::-1])
        self._approves: dict[str, int] = {}
        may_approve = {}
        self._approved: dict[str, int] = defaultdict(int)  # by group
        for id_, node in store.nodes.items():
            self._approves[id_], may_approve[id_] = self._approval(node)
            self._approved[self.groups[id_]] |= self._approves[id_]
        timely = following((a, b) for a, b in links if in_time(store.nodes[a], store.nodes[b]))
        self._excused = spread(self._approves, timely, order)
        # An approval of one call excuses no other tool.
        of_a_call = {e.target for e in store.edges.values() if asks_about_a_call(e)}
        general = {id_: bits for id_, bits in self._approves.items() if id_ not in of_a_call}
        self._tool_excused = spread(general, timely, order) if of_a_call else self._excused
        self._maybe_excused = spread(may_approve, effects, order)

    def upstream(self, node: Node) -> tuple[Node, bool] | None:
        """The latest denial among its causes, an unapproved one if any, and whether all were."""
        if not (before := self._before[node.outcome_id]):
            return None
        unapproved = before & ~self._settled(node)
        return self._latest(node, unapproved or before), not unapproved

    def overridden(self, node: Node) -> Node | None:
        """A denial that governed it, which nothing among its causes can have approved."""
        id_ = node.outcome_id
        excused = self._excused[id_] | self._maybe_excused[id_]
        governors = (e.source for e in self._store.into.get(id_, ()) if e.relation == "governed-by")
        for governor in sorted(governors):
            rows = [*attempts(self._store, governor)]
            bits = [self._bit.get(row.outcome_id, 0) for row in rows]
            final = bits and rows[-1].outcome_id in self._store.read["downstream"]
            if final and all(bit & ~excused for bit in bits):
                return rows[-1]
        return None

    def unexplained(self, node: Node, but: Collection[str] = ()) -> Node | None:
        """The latest unapproved denial that it came after, by a link or only by the clock.

        Those of the sources in `but` do not count.
        """
        id_, flow = node.outcome_id, node.correlation_id
        group = self.groups[id_]
        near = self._of_flow[group, flow] | self._of_flow[group, None] if flow else -1
        beside = self._begun_by(node) & ~self._after[id_]
        # It led to these, and went on. A workflow does nothing itself.
        outlived = self._begun_by(node, strictly=True) & self._after[id_]
        if node.source_type == "workflow":
            outlived = 0
        elif node.source_type != "tool":
            outlived &= ~self._approved[group]
        left = (self._before[id_] | near & (beside | outlived)) & ~self._settled(node)
        for source in but:
            left &= ~self._of_source[group, source]
        return self._latest(node, left) if left else None

    def _is_stop(self, node: Node) -> bool:
        broke = node.result == "failure" and node.outcome_id in self._deciding
        return broke or node.result == "denial"

    def _approval(self, node: Node) -> tuple[int, int]:
        """The denials that it approves, and those that it may."""
        id_, store = node.outcome_id, self._store
        asking = [e.source for e in store.into.get(id_, ()) if e.relation == "escalated-to"]
        person, agrees = word(node.source_type) in PEOPLE, word(node.status) in APPROVING
        understood = node.result == "success"
        if not (asking or person or (agrees and id_ not in self._deciding)) or not (
            understood or (node.result == "unknown" and node.status)
        ):
            return 0, 0
        asked = self._before[id_] if person and agrees else 0
        for source in asking:
            asked |= self._before[source] | self._bit.get(source, 0)
        passed_on = any(
            (edge.relation == "escalated-to" or word(further.source_type) in PEOPLE)
            for edge in store.out_of.get(id_, ())
            if (further := store.nodes[edge.target]).result != "success"
        )
        governors = (e.source for e in store.into.get(id_, ()) if e.relation == "governed-by")
        under_it = not person and any(source in self._bit for source in governors)
        # That a tool ran, say to open a ticket, does not show that anyone agreed.
        decides = word(node.source_type) in _DECIDERS and not under_it
        sure = understood and not passed_on and (agrees or decides)
        # Linked to no denial, it could be the answer to any earlier one.
        maybe = self._before[id_] or self._begun_by(node) & ~self._after[id_]
        return asked if sure else 0, maybe

    def _settled(self, node: Node) -> int:
        id_ = node.outcome_id
        if node.source_type != "tool":
            return self._excused[id_] | self._approves[id_]
        bits = self._tool_excused[id_] | self._approves[id_]
        for edge in self._store.into.get(id_, ()):
            bits |= self._approves[edge.source] if edge.via == "approval" else 0
        return bits

    def _begun_by(self, node: Node, *, strictly: bool = False) -> int:
        """The denials that had begun when it finished, or may have.

        A row with no end may have any: by default its time is when its transaction began.
        """
        stops = self._stops[self.groups[node.outcome_id]]
        if strictly:
            return (1 << bisect_left(stops, node.ended_at or ALWAYS, key=_began)) - 1
        return (1 << bisect_right(stops, node.ended_at or NEVER, key=_began)) - 1

    def _latest(self, node: Node, bits: int) -> Node:
        return self._stops[self.groups[node.outcome_id]][bits.bit_length() - 1]


def asks_about_a_call(edge: Edge) -> bool:
    return (edge.relation, edge.via) == ("escalated-to", "approval")


def in_time(cause: Node, effect: Node) -> bool:
    return _began(cause) <= (effect.ended_at or NEVER)


def _began(node: Node) -> datetime:
    return node.created_at or ALWAYS


def _by_time(node: Node) -> tuple[datetime, str]:
    return _began(node), node.outcome_id
