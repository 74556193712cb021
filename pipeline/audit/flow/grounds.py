"""What a judgment rests on: whole flows, whatever part of them the answer shows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from pipeline.audit.contract import MAX_EDGES, Node
from pipeline.audit.flow.order import following, reach
from pipeline.audit.flow.recovery import OPEN, continues
from pipeline.audit.flow.store import Store

LIMIT = MAX_EDGES  # of outcomes and of links
_AT_ONCE = 2_000


class Grounds:
    def __init__(self, store: Store, limit: int | None = None) -> None:
        self.store, self._limit = store, limit or LIMIT
        self.members: dict[str, Node] = {}  # of the flows that were read
        self.cut = False
        self._flows: set[str] = set()

    def add_flows(self, nodes: Iterable[Node], *, are_whole: bool = False) -> None:
        """Reads the flows of these outcomes, with the links into them."""
        for ids in self._batches(nodes, are_whole):
            self.store.links("upstream", ids, self._room)
            # What is open may be answered in a later flow.
            still = [id_ for id_ in ids if self.members[id_].result in OPEN]
            self.store.links("downstream", still, self._room)
            self.store.links("escalated", ids, self._room)

    def add_with_causes(self, nodes: Iterable[Node], *, are_whole: bool = False) -> None:
        """Also reads all their causes, in any flow and to any depth."""
        store = self.store
        for ids in self._batches(nodes, are_whole):
            met, frontier = set(ids), set(ids)
            while frontier and self._room:
                links = store.links("upstream", sorted(frontier), self._room)
                frontier = {link.source for link in links} - met - self.members.keys()
                met |= frontier
            onward = [id_ for id_ in sorted(met) if id_ in self.members or self._leads_on(id_)]
            while onward and self._room:
                links = store.links("downstream", onward, self._room)
                onward = sorted({link.target for link in links if continues(link)} - met)
                met.update(onward)

    def causes(self) -> set[str]:
        """The members, and all that is known to have led to them."""
        links = following((edge.target, edge.source) for edge in self.store.edges.values())
        return {*self.members, *reach(self.members, links)}

    def unsure(self, also: Iterable[str]) -> set[str]:
        """The outcomes among whose causes something may be missing."""
        store, read = self.store, self.store.read
        gaps = {
            id_
            for id_ in store.nodes
            if id_ not in read["upstream"]
            or (id_ not in read["downstream"] and self._leads_on(id_))
        }
        gaps.update(also)
        return {*gaps, *reach(gaps, following((e.source, e.target) for e in store.edges.values()))}

    def _leads_on(self, id_: str) -> bool:
        """Whether a further attempt or escalation could change what it means."""
        escalated = any(edge.relation == "escalated-to" for edge in self.store.into.get(id_, ()))
        return escalated or self.store.nodes[id_].result != "success"

    @property
    def _room(self) -> int:
        self.cut |= len(self.store.edges) > self._limit
        return max(self._limit + 1 - len(self.store.edges), 0)

    def _batches(self, nodes: Iterable[Node], are_whole: bool) -> Iterator[list[str]]:
        """Flow by flow, so that a cut leaves the earliest ones whole."""
        new = [node for node in nodes if node.outcome_id not in self.members]
        flows = {node.correlation_id for node in new if node.correlation_id} - self._flows
        self._flows |= flows
        others = [] if are_whole or self.cut else self.store.of_flows(flows, self._limit)
        by_flow: dict[str | None, dict[str, Node]] = defaultdict(dict)
        for node in *new, *others:
            by_flow[node.correlation_id][node.outcome_id] = node
        found = [node for flow in by_flow.values() for node in flow.values()]
        for at in range(0, len(found), _AT_ONCE):
            if not self._room:
                break
            batch = {node.outcome_id: node for node in found[at : at + _AT_ONCE]}
            self.members |= batch
            yield [*batch]
        self.cut |= len(found) > self._limit or len(self.store.edges) > self._limit
