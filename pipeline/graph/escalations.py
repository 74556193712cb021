"""Works out the CAN_ESCALATE_TO edges from what the graph holds.

A batch looks at the escalations that it touches before and after its writes, and applies the
difference. So its cost follows the batch and not the history, and a repeat changes nothing.
"""

from collections.abc import Mapping
from typing import Any, LiteralString

from neo4j import Transaction

from pipeline.graph import edges
from pipeline.graph.connection import scalar
from pipeline.graph.cypher import STEADY, microseconds, node_at, owned
from pipeline.limits import ID_CHARACTERS, NAME_CHARACTERS
from pipeline.projections.edits import Edits
from pipeline.projections.kinds import Element
from pipeline.projections.lineage import OUTCOME, OUTCOMES
from pipeline.projections.registry import (
    AGENTS,
    ENTRY,
    ESCALATION,
    Observed,
    Pair,
    declared_pairs,
    escalating_pair,
    project_pair,
    project_pairs,
)

RELATION = "escalated-to"
_WHO = ("tenant_id", "source_type", "source_id")
# The hint and the subquery leave the planner no choice, which on an empty graph would be a scan.
_BY_LINK: LiteralString = """MATCH ()-[r:`escalated-to`]->()
    USING INDEX SEEK r:`escalated-to`(link_id) WHERE r.link_id IN $links RETURN r"""
_BY_END: LiteralString = f"""UNWIND $nodes AS key {node_at(OUTCOME, "key")}
    UNWIND COLLECT {{ MATCH (n)-[r:`escalated-to`]-() RETURN r }} AS r RETURN r"""


def _is_agent(node: LiteralString) -> LiteralString:
    return (
        f"{node}:Outcome AND {node}.tenant_id = r.tenant_id AND {node}.source_type = 'agent' "
        f"AND CASE WHEN {node}.source_id IS :: STRING NOT NULL "
        f"THEN 0 < size({node}.source_id) <= $longest ELSE false END"
    )


_COUNT: LiteralString = f"""WITH startNode(r) AS a, r, endNode(r) AS b
    WHERE ($tenants IS NULL OR r.tenant_id IN $tenants) AND {_is_agent("a")} AND {_is_agent("b")}
    WITH r.tenant_id AS tenant, a.source_id AS source, b.source_id AS target,
        count(*) AS links, max(r.created_at) AS last
    RETURN collect([tenant, source, target, links, {microseconds("last")}])"""


class Difference:
    """Make one before the edits are written, and ask for its `changes` afterwards."""

    def __init__(self, tx: Transaction, edits: Edits, outcomes: set[str], links: list[str]) -> None:
        """Of what the edits will change, the graph holds these outcomes and these escalations."""
        self._tx = tx
        # Another tenant's worker may commit between our two looks.
        self._tenants = None if edits.authority == "key" else sorted(edits.tenants())
        self._agents, self._outcomes = edits.keys(AGENTS), edits.puts[OUTCOMES]
        self._nodes, self._links = self._changing(sorted(outcomes)), list(links)
        self._declared, self._observed = self._look()

    def changes(
        self, created: Mapping[str, Element], new: set[str]
    ) -> tuple[dict[str, Element | None], list[edges.Found]]:
        """The edges that have to change, with None for one that goes, and what is there now.

        Escalations that were `created` between `new` outcomes are counted without asking Neo4j.
        """
        known, replaced = [], set(self._links)
        for key, link in created.items():
            if link.edge and link.edge[0] == RELATION:
                if new.issuperset(link.edge[1:]) and key not in replaced:
                    known.append((link, *(self._outcomes[end] for end in link.edge[1:])))
                else:
                    self._links.append(key)
        declared, observed = self._look()
        for link, source, target in known:
            if pair := escalating_pair(link, source, target):
                observed[pair] = observed.get(pair, Observed()).plus(link)
        redeclared = declared ^ self._declared
        pairs = redeclared | {pair for pair, _ in observed.items() ^ self._observed.items()}
        found = edges.find(self._tx, ESCALATION, [pair.key for pair in pairs], whole=True)
        held = {edge.key: edge.properties or {} for edge in found}
        changes = {}
        for pair in pairs:
            edge = held.get(pair.key, {})
            is_declared = pair in declared if pair in redeclared else edge.get("declared") is True
            stored = _observed(edge.get("observed_count"), edge.get("last_observed_at"))
            before, after = (look.get(pair, Observed()) for look in (self._observed, observed))
            changes[pair.key] = project_pair(
                pair, is_declared, self._add(pair, stored, before, after)
            )
        return changes, found

    def _changing(self, nodes: list[str]) -> list[str]:
        """The outcomes that have escalations, and whose agent or tenant changes."""
        if not nodes:
            return []
        ends = scalar(
            self._tx,
            f"""{STEADY} UNWIND $nodes AS key {node_at(OUTCOME, "key")}
            WHERE COUNT {{ (n)-[:`escalated-to`]-() }} > 0
            RETURN collect([key, n.tenant_id, n.source_type, n.source_id])""",
            nodes=nodes,
        )
        puts = self._outcomes
        return [
            key
            for key, *who in ends
            if key not in puts or who != [puts[key].properties.get(name) for name in _WHO]
        ]

    def _look(self) -> tuple[set[Pair], dict[Pair, Observed]]:
        declared, observed = set(), {}
        if self._agents:
            match = f"MATCH (n:{ENTRY.label}) WHERE n.{ENTRY.key} IN $keys"
            declared = _declared(self._tx, match, keys=self._agents)
        if self._nodes or self._links:
            observed = _count(
                self._tx,
                f"{STEADY} CALL () {{ {_BY_LINK} UNION {_BY_END} }}",
                tenants=self._tenants,
                nodes=self._nodes,
                links=self._links,
            )
        return declared, observed

    def _add(self, pair: Pair, stored: Observed, before: Observed, after: Observed) -> Observed:
        links = stored.links - before.links + after.links
        if links <= 0:
            return Observed()
        if after.last is not None and (stored.last is None or after.last >= stored.last):
            return Observed(links, after.last)
        if stored.last is not None and before.last == stored.last:
            return Observed(links, self._latest(pair, stored.last))
        return Observed(links, stored.last)

    def _latest(self, pair: Pair, was: int) -> int | None:
        """The pair has lost its latest link. The index leads back in time to the one before."""
        last = scalar(
            self._tx,
            f"""MATCH (a)-[r:`escalated-to`]->(b)
            USING INDEX r:`escalated-to`(tenant_id, created_at)
            WHERE r.tenant_id = $tenant AND r.created_at <= datetime.fromepochmillis($bound)
                AND a.source_id = $source AND b.source_id = $target
                AND {_is_agent("a")} AND {_is_agent("b")}
            WITH r ORDER BY r.tenant_id DESC, r.created_at DESC LIMIT 1
            RETURN {microseconds("r.created_at")}""",
            **pair._asdict(),
            bound=was // 1000 + 1,
            longest=NAME_CHARACTERS,
        )
        return last if type(last) is int else None


def count_all(tx: Transaction, tenant: str | None) -> dict[str, Element]:
    """Every edge that there should be, counted from the start."""
    match = f"""MATCH (n:{ENTRY.label})
        WHERE {owned(ENTRY, "n")} AND ($tenant IS NULL OR n.tenant_id = $tenant)"""
    tenants = None if tenant is None else [tenant]
    return project_pairs(
        _declared(tx, match, tenant=tenant),
        _count(tx, "MATCH ()-[r:`escalated-to`]->()", tenants=tenants),
    )


def links_in_graph(tx: Transaction) -> int:
    return int(scalar(tx, "MATCH ()-[r:`escalated-to`]->() RETURN count(r)"))


def _declared(tx: Transaction, match: LiteralString, **parameters: Any) -> set[Pair]:
    query = f"{match} RETURN collect(n {{.tenant_id, .agent_id, .escalation_path}})"
    return {pair for agent in scalar(tx, query, **parameters) for pair in declared_pairs(agent)}


def _count(tx: Transaction, match: LiteralString, **parameters: Any) -> dict[Pair, Observed]:
    found = scalar(tx, f"{match} {_COUNT}", **parameters, longest=NAME_CHARACTERS)
    return {
        Pair(tenant, source, target): _observed(links, last)
        for tenant, source, target, links, last in found
        if isinstance(tenant, str) and len(tenant) <= ID_CHARACTERS
    }


def _observed(links: object, last: object) -> Observed:
    """Damage must not stop the worker. Verify finds it."""
    return Observed(links if type(links) is int else 0, last if type(last) is int else None)
