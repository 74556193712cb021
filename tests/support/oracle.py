"""The graph that rows should give, and the graph that there is, with no code of the product."""

import json

RELATIONS = ["invoked", "contributed-to", "escalated-to", "governed-by"]


def expected_graph(outcomes, links):
    nodes = {
        row["outcome_id"]: {k: v for k, v in row.items() if v is not None and k != "payload"}
        for row in outcomes
        if row["tenant_id"]
    }
    edges = []
    for row in links:
        if row["tenant_id"] and row["relation"] in RELATIONS:
            for end in row["source_id"], row["target_id"]:
                nodes.setdefault(end, {"outcome_id": end, "placeholder": True})
            properties = _link_properties(row)
            edges.append((row["source_id"], row["relation"], row["target_id"], properties))
    return _sorted(nodes.values(), edges)


def actual_graph(cypher):
    nodes = cypher("MATCH (n:Outcome) RETURN properties(n)")
    edges = cypher(
        "MATCH (a:Outcome)-[r]->(b:Outcome) RETURN a.outcome_id, type(r), b.outcome_id, r {.*}"
    )
    return _sorted([_native(n) for (n,) in nodes], [(*e[:3], _native(e[3])) for e in edges])


def expected_registry(outcomes, links, agents):
    """Nodes by label, tenant and name, and the edges between them."""
    nodes, edges, pairs = {}, [], {}

    def node(type_, tenant, name):
        at = (type_.title(), tenant, name)
        nodes.setdefault(at, {"tenant_id": tenant, f"{type_}_id": name, "placeholder": True})
        if type_ == "tool":
            nodes[at]["name"] = ":".join(
                part.replace("%", "%25").replace(":", "%3A") for part in (type_, tenant, name)
            )
        return at

    def pair(tenant, *names):
        start = {"tenant_id": tenant, "declared": False, "observed_count": 0}
        return pairs.setdefault(tuple(node("agent", tenant, name) for name in names), start)

    for row in agents:
        nodes["Agent", row["tenant_id"], row["agent_id"]] = {
            k: v for k, v in row.items() if v is not None
        }
        for name in row.get("escalation_path") or []:
            pair(row["tenant_id"], row["agent_id"], name)["declared"] = True
    agent_of = {
        (row["tenant_id"], row["outcome_id"]): row["source_id"]
        for row in outcomes
        if row.get("source_type") == "agent"
    }
    for row in (row for row in links if row["tenant_id"]):
        tenant, ends = row["tenant_id"], ("source", "target")
        if row["relation"] in ("depends-on", "replaced-by"):
            a, b = (node(row[f"{end}_type"], tenant, row[f"{end}_id"]) for end in ends)
            edges.append((a, row["relation"], b, _link_properties(row)))
        names = [agent_of.get((tenant, row[f"{end}_id"])) for end in ends]
        if row["relation"] == "escalated-to" and all(names):
            seen = pair(tenant, *names)
            seen["observed_count"] += 1
            if time := row.get("created_at"):
                seen["last_observed_at"] = max(time, seen.get("last_observed_at", time))
    edges += [(a, "CAN_ESCALATE_TO", b, seen) for (a, b), seen in pairs.items()]
    return nodes, _sorted_registry(edges)


def actual_registry(cypher):
    def seen(properties):
        ours = ("_lineage", "entry_id", "pair_id")
        return {k: v for k, v in _native(properties).items() if k not in ours}

    nodes, at = {}, {}
    for element, labels, properties in cypher(
        """MATCH (n:Agent|Workflow|Tool|Policy) WHERE n._lineage AND NOT n:LineageMemory
        RETURN elementId(n), labels(n), n {.*}"""
    ):
        (label,) = set(labels) - {"LineageEntry"}
        at[element] = (label, properties["tenant_id"], properties[f"{label.lower()}_id"])
        assert at[element] not in nodes
        nodes[at[element]] = seen(properties)
    edges = cypher(
        """MATCH (a:LineageEntry)-[r]->(b:LineageEntry)
        RETURN elementId(a), type(r), elementId(b), r {.*}"""
    )
    return nodes, _sorted_registry([(at[a], type_, at[b], seen(r)) for a, type_, b, r in edges])


def _link_properties(row):
    properties = {
        "link_id": str(row["id"]),
        "tenant_id": row["tenant_id"],
        "context": row.get("context"),
        "correlation_id": json.loads(row.get("context") or "{}").get("correlation_id"),
        "created_at": row.get("created_at"),
    }
    return {k: v for k, v in properties.items() if v is not None}


def _sorted_registry(edges):
    return sorted(edges, key=lambda edge: (*edge[:3], edge[3].get("link_id", "")))


def _native(properties):
    return {k: v.to_native() if hasattr(v, "to_native") else v for k, v in properties.items()}


def _sorted(nodes, edges):
    return (
        sorted(nodes, key=lambda node: str(node.get("outcome_id"))),
        sorted(edges, key=lambda edge: str(edge[3].get("link_id"))),
    )
