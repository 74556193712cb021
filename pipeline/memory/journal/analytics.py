"""Centrality, communities and components of a tenant's journal, worked out in this process."""

import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, LiteralString

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from pipeline.changes import keys
from pipeline.errors import BadInput, NotFound
from pipeline.memory.arguments import Name
from pipeline.memory.journal.base import JournalCalls, Reply, call, edges_of, nodes_of
from pipeline.memory.journal.experience import among
from pipeline.memory.services import Services
from pipeline.memory.traits import Traits
from pipeline.projections.memory import journal

MOST_NODES, MOST_RELATIONS = 250_000, 1_000_000
PER_TENANT, PER_SERVER = 5, 20
LIFE_SECONDS = 3_600  # so that what was erased does not linger
_READ_SECONDS = 60
_DAMPING, _STEPS, _SEED = 0.85, 120, 0

_Type: Any = among(journal.RELATIONS)
Projected = Annotated[Name, Field(description="The name given to gds_create_projection.")]
Limit = Annotated[int, Field(ge=1, le=1_000)]

_NODES: LiteralString = " UNION ALL ".join(f"{nodes_of(t)} RETURN n" for t in journal.TYPES)
_EDGES: LiteralString = " UNION ALL ".join(
    f"UNWIND [t IN $types WHERE t = '{t}'] AS wanted {edges_of(t)} RETURN a, b"
    for t in journal.RELATIONS
)


@dataclass
class Projection:
    keys: list[str]  # in order, so that no result depends on how the graph was written
    adjacency: Any
    relationships: int
    complete_through: datetime | None
    made_at: float = field(default_factory=time.monotonic)

    def described(self, name: str) -> Reply:
        sizes = {"nodeCount": len(self.keys), "relationshipCount": self.relationships}
        return Reply(result=[{"graphName": name} | sizes], complete_through=self.complete_through)

    def listed(self, column: str, values: NDArray[Any], order: NDArray[Any], limit: int) -> Reply:
        rows = []
        for at in order[:limit]:
            *_, type_, name = keys.split(self.keys[at], 4) or ("", "")
            rows.append({"node": name, "type": type_, column: values[at].item()})
        cut = len(order) > limit
        return Reply(result=rows, truncated=cut, complete_through=self.complete_through)

    def grouped(self, noun: str, groups: NDArray[Any], limit: int) -> Reply:
        """Numbered from the largest group down."""
        _, first, group_of, sizes = np.unique(groups, True, True, True)
        numbers = np.argsort(np.lexsort((first, -sizes)))[group_of]
        reply = self.listed(f"{noun}Id", numbers, np.argsort(numbers, kind="stable"), limit)
        sizes = np.bincount(numbers)
        for row in reply.result:  # a large group can fill all the rows
            row |= {f"{noun}Size": sizes[row[f"{noun}Id"]].item(), f"{noun}Count": len(sizes)}
        return reply


class Projections:
    """Those of all tenants, in a server's memory."""

    def __init__(self) -> None:
        self._held: dict[tuple[str, str], Projection] = {}
        self._lock = threading.RLock()

    def require_room(self, tenant: str, name: str) -> None:
        with self._lock:
            own = self._names(tenant)
            if name in own:
                raise BadInput("name: is in use. Choose another, or call gds_drop_projection.")
            if len(own) >= PER_TENANT:
                raise BadInput(
                    f"The limit is {PER_TENANT} projections. Drop one of {own} with "
                    "gds_drop_projection."
                )

    def add(self, tenant: str, name: str, projection: Projection) -> None:
        with self._lock:
            self.require_room(tenant, name)
            if len(self._held) >= PER_SERVER:  # the oldest goes, of a tenant that holds most
                held = Counter(owner for owner, _ in self._held)
                del self._held[max(self._held, key=lambda key: held[key[0]])]
            self._held[tenant, name] = projection

    def get(self, tenant: str, name: str, *, drop: bool = False) -> Projection:
        with self._lock:
            if name not in self._names(tenant):
                raise NotFound(
                    f"There is no projection named {name!r}. Make it with gds_create_projection; "
                    "one lasts an hour at most."
                )
            return self._held.pop((tenant, name)) if drop else self._held[tenant, name]

    def _names(self, tenant: str) -> list[str]:
        since = time.monotonic() - LIFE_SECONDS
        self._held = {key: one for key, one in self._held.items() if one.made_at > since}
        return [name for owner, name in self._held if owner == tenant]


class AnalyticsCalls(JournalCalls):
    """The libraries are an extra, and slow to import, so each call imports its own."""

    def __init__(
        self, services: Services, tenant: str, wait: float | None, projections: Projections
    ) -> None:
        super().__init__(services, tenant, wait)
        self._projections = projections

    @call("computes")
    @Traits(holds_state=True)
    def gds_create_projection(
        self,
        *,
        name: Name,
        rel_types: Annotated[
            list[_Type] | None, Field(max_length=100, description="By default all.")
        ] = None,
        undirected: bool = True,
        memory_gb: Annotated[str | float, Field(description="Has no effect.")] = "2GB",
    ) -> Reply:
        """Take a named copy of your journal's graph, for gds_pagerank, gds_louvain and gds_wcc.
        It has all nodes, and does not follow later writes."""
        from scipy.sparse import csr_matrix

        self._projections.require_room(self.tenant, name)
        through = self._services.complete_through()
        with self._graph(_READ_SECONDS) as run:
            ((ids, found),) = run(
                f"""CALL () {{ {_NODES} }} WITH elementId(n) AS id, n.journal_key AS key
                LIMIT $most
                RETURN collect(id), collect(key)""",
                most=MOST_NODES + 1,
            )
            ((sources, targets),) = run(
                f"""CALL () {{ {_EDGES} }} WITH a, b LIMIT $most
                RETURN collect(elementId(a)), collect(elementId(b))""",
                types=list(set(rel_types or journal.RELATIONS)),
                most=MOST_RELATIONS + 1,
            )
        if len(ids) > MOST_NODES or len(sources) > MOST_RELATIONS:
            raise BadInput(
                f"A projection may have {MOST_NODES:,} nodes and {MOST_RELATIONS:,} relations, and "
                "this one would have more. Fewer rel_types make fewer relations."
            )
        nodes = sorted(zip(found, ids, strict=True))
        place = {id_: at for at, (_, id_) in enumerate(nodes)}
        ends = np.array([[place.get(id_, -1) for id_ in side] for side in (sources, targets)], int)
        ends = ends[:, (ends >= 0).all(axis=0)]  # without those of a placeholder
        ends = np.hstack([ends, ends[::-1]]) if undirected else ends
        adjacency = csr_matrix((np.ones(ends.shape[1]), tuple(ends)), shape=(len(nodes),) * 2)
        projection = Projection([key for key, _ in nodes], adjacency, ends.shape[1], through)
        self._projections.add(self.tenant, name, projection)
        return projection.described(name)

    @call("computes")
    @Traits(holds_state=True)
    def gds_drop_projection(self, *, name: Name) -> Reply:
        """Free a projection. The journal stays as it is."""
        return self._projections.get(self.tenant, name, drop=True).described(name)

    @call("computes")
    def gds_pagerank(self, *, projection: Projected, result_limit: Limit = 20) -> Reply:
        """The most central nodes of a projection, highest `score` first. All scores sum to 1."""
        from sknetwork.ranking import PageRank

        graph = self._projections.get(self.tenant, projection)
        scores = np.ones(len(graph.keys)) / max(len(graph.keys), 1)
        if graph.relationships:
            # The default solver gives other scores than the usual where a node has no way out.
            ranking = PageRank(damping_factor=_DAMPING, solver="RH", n_iter=_STEPS)
            scores = ranking.fit_predict(graph.adjacency).round(12)
        return graph.listed("score", scores, np.argsort(-scores, kind="stable"), result_limit)

    @call("computes")
    def gds_louvain(self, *, projection: Projected, result_limit: Limit = 20) -> Reply:
        """Clusters of closely related nodes in a projection. Returns nodes with their
        `communityId`, its size and the number of communities, the largest first."""
        from sknetwork.clustering import Louvain

        graph = self._projections.get(self.tenant, projection)
        groups = np.arange(len(graph.keys))
        if graph.relationships:
            louvain = Louvain(random_state=_SEED, return_probs=False, return_aggregate=False)
            groups = louvain.fit_predict(graph.adjacency)
        return graph.grouped("community", groups, result_limit)

    @call("computes")
    def gds_wcc(self, *, projection: Projected, result_limit: Limit = 20) -> Reply:
        """The parts of a projection that no relation joins. Returns nodes with their
        `componentId`, its size and the number of parts, the largest first."""
        from scipy.sparse.csgraph import connected_components

        graph = self._projections.get(self.tenant, projection)
        _, groups = connected_components(graph.adjacency, connection="weak")
        return graph.grouped("component", groups, result_limit)
