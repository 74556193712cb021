"""Reads one tenant's outcomes and links, each once, and knows whose links it has all of."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, LiteralString

from neo4j import Transaction

from pipeline.audit.contract import MAX_TEXT, Bound, Edge, Node, Properties, TimeRange
from pipeline.changes.times import to_datetime
from pipeline.graph.connection import scalar
from pipeline.graph.cypher import any_type, microseconds
from pipeline.projections.configuration import properties_of
from pipeline.projections.lineage import LINK, LINKS, OUTCOMES
from pipeline.record.statuses import result_of
from pipeline.settings import Settings

Way = Literal["upstream", "downstream", "escalated"]

_IDS: tuple[LiteralString, ...] = (
    "outcome_id",
    "correlation_id",
    "causation_id",
    "source_type",
    "source_id",
    "status",
    "workflow_id",
)


def _extras(of: LiteralString, names: LiteralString) -> LiteralString:
    return f"""[name IN {names} | CASE WHEN {of}[name] IS :: STRING
        THEN left({of}[name], $text + 1) ELSE {of}[name] END]"""


# A node that is not the caller's row shows nothing but its id, exactly like a placeholder.
_NODE = f"""CASE WHEN n.tenant_id = $tenant THEN [
    {microseconds("n.created_at")}, {microseconds("n.ended_at")},
    left(toStringOrNull(n.summary), $text + 1), {_extras("n", "$of_outcomes")},
    {", ".join(f"toStringOrNull(n.{name})" for name in _IDS)}
] ELSE toStringOrNull(n.outcome_id) END"""
_ONE = f"""MATCH (n:Outcome {{outcome_id: $id}})
    WHERE n.tenant_id = $tenant
        OR EXISTS {{ (n)-[:{any_type(LINK)} {{tenant_id: $tenant}}]-(:Outcome) }}
    RETURN {_NODE}"""
_IN_WORKFLOW = """($workflow IS NULL OR n.workflow_id = $workflow
    OR n.source_type = 'workflow' AND n.source_id = $workflow)"""
_IN_TIME = """(n.created_at IS NULL OR ($start IS NULL OR n.created_at >= $start)
    AND ($end IS NULL OR n.created_at < $end))"""
_LISTED = f"WITH n ORDER BY n.created_at, n.outcome_id LIMIT $limit RETURN collect({_NODE})"
_OF_FLOW = f"""MATCH (n:Outcome) USING INDEX n:Outcome(correlation_id)
    WHERE n.correlation_id = $flow AND n.tenant_id = $tenant AND {_IN_WORKFLOW} AND {_IN_TIME}
    {_LISTED}"""
_OF_WORKFLOW = f"""MATCH (n:Outcome) USING INDEX n:Outcome(tenant_id)
    WHERE n.tenant_id = $tenant AND {_IN_WORKFLOW} AND {_IN_TIME} {_LISTED}"""
_OF_FLOWS = f"""UNWIND $flows AS flow MATCH (n:Outcome) USING INDEX n:Outcome(correlation_id)
    WHERE n.correlation_id = flow AND n.tenant_id = $tenant {_LISTED}"""
_OF_IDS = f"""UNWIND $ids AS id MATCH (n:Outcome) USING INDEX n:Outcome(outcome_id)
    WHERE n.outcome_id = id AND n.tenant_id = $tenant {_LISTED}"""


def _level(pattern: LiteralString) -> LiteralString:
    # The hint keeps the planner from starting at all of the tenant's edges.
    return f"""UNWIND $ids AS id
        MATCH {pattern} USING INDEX near:Outcome(outcome_id)
        WHERE near.outcome_id = id AND r.tenant_id = $tenant AND n:Outcome
            AND r.link_id IS :: STRING NOT NULL AND n.outcome_id IS :: STRING NOT NULL
            AND NOT n.outcome_id IN $known
        WITH id, r, n ORDER BY r.link_id LIMIT $limit
        RETURN collect([id, n.outcome_id, CASE WHEN NOT n.outcome_id IN $ids THEN {_NODE} END,
            type(r), r.link_id, toStringOrNull(r.correlation_id),
            left(toStringOrNull(r.context), $text + 1), {microseconds("r.created_at")},
            {_extras("r", "$of_links")}])"""


_LEVEL = {
    "upstream": _level(f"(near:Outcome)<-[r:{any_type(LINK)}]-(n)"),
    "downstream": _level(f"(near:Outcome)-[r:{any_type(LINK)}]->(n)"),
    "escalated": _level("(near:Outcome)-[r:`escalated-to`]->(n)"),
}

# DISTINCT lets Neo4j visit each node once, however many paths lead to it.
_AHEAD = {
    way: f"""MATCH path = (start:Outcome {{outcome_id: $id}}){arrow}(n:Outcome)
        USING INDEX start:Outcome(outcome_id)
        WHERE all(x IN nodes(path) WHERE x.tenant_id = $tenant AND x.correlation_id = $flow)
        WITH DISTINCT n LIMIT 1000 RETURN collect({_NODE})"""
    for way, arrow in (
        ("upstream", f"<-[:{any_type(LINK)}*1..20]-"),
        ("downstream", f"-[:{any_type(LINK)}*1..20]->"),
    )
}

NO_FLOW = ""  # as a scope, every flow lies outside it
PARENT_OF: LiteralString = "parent of "  # begins the id of a link that has no row of its own
_DERIVED = ("observed", "inferred")
# With `parent_links`, a causation_id counts as a link, unless a row says the same.
_AS_LINK = """AND NOT EXISTS {
        (:Outcome {outcome_id: child.causation_id})-[:invoked {tenant_id: $tenant}]->(child) }
    WITH id, child, n ORDER BY child.outcome_id LIMIT $limit"""
_PARENT_LINK = f"""'invoked', '{PARENT_OF}' + child.outcome_id,
    toStringOrNull(child.correlation_id), null, {microseconds("child.created_at")}, []"""
_A_CHILD = """MATCH (child:Outcome) USING INDEX child:Outcome(causation_id)
    WHERE child.causation_id = $id AND child.tenant_id = $tenant RETURN $id LIMIT 1"""
_BY_PARENT = {
    "upstream": f"""UNWIND $ids AS id MATCH (child:Outcome {{outcome_id: id}})
        OPTIONAL MATCH (n:Outcome {{outcome_id: child.causation_id}})
        WITH id, child, n WHERE child.tenant_id = $tenant AND child.causation_id > '' {_AS_LINK}
        RETURN collect([id, child.causation_id, coalesce({_NODE}, child.causation_id),
            {_PARENT_LINK}])""",
    "downstream": f"""UNWIND $ids AS id MATCH (child:Outcome)
        USING INDEX child:Outcome(causation_id) WHERE child.causation_id = id
        WITH id, child, child AS n WHERE child.tenant_id = $tenant {_AS_LINK}
        RETURN collect([id, n.outcome_id, {_NODE}, {_PARENT_LINK}])""",
}


@dataclass(frozen=True)
class Scope:
    """An outcome that has no flow, workflow or time passes that filter."""

    flow: str | None = None
    workflow: str | None = None
    time_range: TimeRange | None = None

    def excludes(self, node: Node) -> Bound | None:
        if self.flow is not None and node.correlation_id not in (None, self.flow):
            return "flow"
        if self.workflow is not None:
            workflows = {node.workflow_id, node.by("workflow")} - {None}
            if workflows and self.workflow not in workflows:
                return "workflow"
        if self.time_range and node.created_at and not self.time_range.holds(node.created_at):
            return "time"
        return None


class Store:
    def __init__(
        self, tx: Transaction, tenant: str, settings: Settings, warm: "Store | None" = None
    ) -> None:
        """What `warm` has read already is taken from there, when it is asked for."""
        self._warm = warm
        self.nodes: dict[str, Node] = {}
        self.edges: dict[str, Edge] = {}
        self.into: dict[str, list[Edge]] = defaultdict(list)
        self.out_of: dict[str, list[Edge]] = defaultdict(list)
        self.read: dict[Way, set[str]] = defaultdict(set)  # none of their links is missing
        self.shortened: set[str] = set()  # the outcomes and links whose text was cut
        self._tx = tx
        self._of_outcomes, self._of_links = (
            [*properties_of(settings, t)] for t in (OUTCOMES, LINKS)
        )
        self._given = {
            "tenant": tenant,
            "text": MAX_TEXT,
            "of_outcomes": self._of_outcomes,
            "of_links": self._of_links,
        }
        self._results, self._parents = settings.results, settings.parent_links

    def find(self, outcome_id: str) -> Node | None:
        found = scalar(self._tx, _ONE, id=outcome_id, **self._given)
        if found is None and self._parents:
            found = scalar(self._tx, _A_CHILD, id=outcome_id, **self._given)
        return None if found is None else self._node(found)

    def members(self, scope: Scope, limit: int) -> list[Node]:
        """The rows of a flow, or without one of a workflow: the earliest, one past the limit."""
        times = scope.time_range or TimeRange()
        return self._listed(
            _OF_WORKFLOW if scope.flow is None else _OF_FLOW,
            flow=scope.flow,
            workflow=scope.workflow,
            start=times.start,
            end=times.end,
            limit=limit + 1,
        )

    def of_flows(self, flows: Collection[str], limit: int) -> list[Node]:
        return self._listed(_OF_FLOWS, flows=[*flows], limit=limit + 1) if flows else []

    def of_ids(self, ids: Collection[str]) -> list[Node]:
        """Those that are the tenant's rows, in order of time."""
        return self._listed(_OF_IDS, ids=[*ids], limit=len(ids)) if ids else []

    def read_ahead(self, way: Way, start: Node, limit: int) -> None:
        """What a walk from there will ask for a level at a time, in two queries."""
        if start.outcome_id in self.read[way]:
            return
        near = self._listed(_AHEAD[way], id=start.outcome_id, flow=start.correlation_id)
        self.links(way, {node.outcome_id for node in (start, *near)}, limit)

    def links(self, way: Way, ids: Collection[str], limit: int) -> list[Edge]:
        """Those of these outcomes. If there are more than `limit`, it may not be all."""
        if self._warm:
            self._copy(self._warm, way, ids)
        if unread := [id_ for id_ in ids if id_ not in self.read[way]]:
            other: Way = "downstream" if way == "upstream" else "upstream"
            known = [id_ for id_ in unread if id_ in self.read[other]]
            given = self._given | {"ids": unread, "known": known, "limit": limit + 1}
            found = scalar(self._tx, _LEVEL[way], **given)
            if self._parents and way != "escalated":
                found += scalar(self._tx, _BY_PARENT[way], **given)
            for near, far, values, relation, link_id, *rest in found:
                if far not in self.nodes:
                    self._node(values)
                if link_id not in self.edges:
                    ends = (far, near) if way == "upstream" else (near, far)
                    self._edge(*ends, relation, link_id, *rest)
            if len(found) <= limit:
                self.read[way].update(unread)
        near_to = self.into if way == "upstream" else self.out_of
        edges: Iterable[Edge] = (edge for id_ in ids for edge in near_to.get(id_, ()))
        if way == "escalated":
            edges = (edge for edge in edges if edge.relation == "escalated-to")
        return sorted(edges, key=lambda edge: edge.link_id)

    def take(self, nodes: Iterable[Node]) -> list[Node]:
        """Of the warm store."""
        return [self.nodes.setdefault(node.outcome_id, node) for node in nodes]

    def _copy(self, warm: "Store", way: Way, ids: Collection[str]) -> None:
        at_hand = [id_ for id_ in ids if id_ in warm.read[way] and id_ not in self.read[way]]
        for edge in warm.links(way, at_hand, 0):
            if edge.link_id not in self.edges:
                self.take(warm.nodes[end] for end in (edge.source, edge.target))
                self._keep(edge)
        self.read[way].update(at_hand)

    def _listed(self, query: LiteralString, **given: Any) -> list[Node]:
        nodes = map(self._node, scalar(self._tx, query, **given, **self._given))
        return [node for node in nodes if node.outcome_id]

    def _node(self, values: list[Any] | str) -> Node:
        if isinstance(values, str):
            return self.nodes.setdefault(values, Node(outcome_id=values, placeholder=True))
        created_at, ended_at, summary, extras, *ids = values
        if (id_ := ids[0] or "") not in self.nodes:
            named = dict(zip(_IDS, ids, strict=True))
            self.nodes[id_] = Node(
                **named | {"outcome_id": id_},
                result=result_of(named["status"], self._results),
                summary=self._text(id_, summary),
                created_at=as_time(created_at),
                ended_at=as_time(ended_at),
                properties=self._properties(id_, self._of_outcomes, extras),
            )
        return self.nodes[id_]

    def _edge(self, source: str, target: str, *link: Any) -> None:
        relation, link_id, flow, context, created_at, extras = link
        edge = Edge(
            link_id=link_id,
            source=source,
            target=target,
            relation=relation,
            **how_known(context),
            correlation_id=flow,
            context=self._text(link_id, context),
            created_at=as_time(created_at),
            properties=self._properties(link_id, self._of_links, extras),
        )
        self._keep(edge)

    def _keep(self, edge: Edge) -> None:
        self.edges[edge.link_id] = edge
        self.into[edge.target].append(edge)
        self.out_of[edge.source].append(edge)

    def _properties(self, id_: str, names: list[str], values: list[Any]) -> Properties:
        if not names:
            return {}
        if any(isinstance(value, str) and len(value) > MAX_TEXT for value in values):
            self.shortened.add(id_)
        return shown(names, values, MAX_TEXT)

    def _text(self, id_: str, text: str | None) -> str | None:
        if text is not None and len(text) > MAX_TEXT:
            self.shortened.add(id_)
            return text[:MAX_TEXT]
        return text


def shown(names: list[str], values: list[Any], characters: int) -> Properties:
    """What we cannot have written is left out. Verify finds it."""
    return {
        name: value[:characters] if isinstance(value, str) else value
        for name, value in zip(names, values, strict=False)
        if isinstance(value, str | int | float)
        or (isinstance(value, list) and all(isinstance(one, str | int) for one in value))
    }


def context_with(key: str, context: str | None) -> dict[str, Any]:
    """A link's context, if it has this key. Most have not, and are not parsed."""
    if context and key in context:
        with suppress(ValueError):
            if isinstance(said := json.loads(context), dict) and key in said:
                return said
    return {}


def how_known(context: str | None) -> dict[str, Any]:
    """A link that says nothing of it is declared."""
    said = context_with("evidence", context)
    if said.get("evidence") in _DERIVED:
        return {"evidence": said["evidence"], "via": str(said.get("via", ""))}
    return {}


def as_time(microseconds: object) -> datetime | None:
    return to_datetime(microseconds) if type(microseconds) is int else None
