"""What an answer shows: the outcomes and links within its scope and limits, a level at a time."""

from collections.abc import Iterable

from pipeline.audit.contract import Crossing, Edge, Limit, Node
from pipeline.audit.flow.store import Scope, Store, Way


class Subgraph:
    def __init__(self, store: Store, max_edges: int) -> None:
        self.nodes: dict[str, Node] = {}
        self.edges: dict[str, Edge] = {}
        self.crossings: dict[str, Crossing] = {}
        self.cut: set[Limit] = set()
        self._store = store
        self._max_edges = max_edges

    def walk(self, starts: Iterable[Node], way: Way, scope: Scope, depth: int) -> None:
        seen = {node.outcome_id: node for node in starts}
        self.nodes |= seen
        frontier, level = list(seen), 1
        while frontier and "edges" not in self.cut:
            links, frontier = self._store.links(way, frontier, self._max_edges), []
            for edge in links:
                full = len(self.edges) + len(self.crossings) >= self._max_edges
                if full and edge.link_id not in self.edges:
                    self.cut.add("edges")
                    break
                ends = edge.source, edge.target
                far, near = ends if way == "upstream" else ends[::-1]
                if far not in seen:
                    node, distance = self._store.nodes[far], seen[near].depth + 1
                    if far not in self.nodes and (bound := scope.excludes(node)):
                        outside = node.model_copy(update={"depth": distance})
                        crossing = Crossing(**dict(edge), leaves=bound, outside=outside)
                        self.crossings[edge.link_id] = crossing
                        continue
                    if level > depth:
                        self.cut.add("depth")
                        continue
                    node.depth = min(node.depth, distance) if far in self.nodes else distance
                    seen[far] = self.nodes[far] = node
                    frontier.append(far)
                self.edges[edge.link_id] = edge
            level += 1

    def limits(self) -> list[Limit]:
        """Those that cut it."""
        outside = (crossing.outside.outcome_id for crossing in self.crossings.values())
        whole = self._store.shortened.isdisjoint(
            [*self.nodes, *self.edges, *self.crossings, *outside]
        )
        return sorted(self.cut if whole else {*self.cut, "text"})

    def shows_all(self, way: Way, id_: str) -> bool:
        """Whether no cut hides a link of this outcome. Another flow or workflow is no cut."""
        links = (self._store.into if way == "upstream" else self._store.out_of).get(id_, ())
        return id_ in self._store.read[way] and all(
            link.link_id in self.edges
            or (link.link_id in self.crossings and self.crossings[link.link_id].leaves != "time")
            for link in links
        )
