"""Pieces of Cypher that several queries share. They are built from literals, never from data."""

from typing import LiteralString

from pipeline.projections.kinds import MARKER, EdgeKind, Kind, NodeKind

# For queries that can only seek. Neo4j would plan them again each time that the graph has grown.
STEADY: LiteralString = "CYPHER replan=skip"


def lock(variable: LiteralString) -> LiteralString:
    """Only a write takes a lock in Neo4j. This one leaves no trace."""
    return f"SET {variable}._lock = true REMOVE {variable}._lock"


def node_at(kind: NodeKind, key: LiteralString) -> LiteralString:
    """Binds `n`. Without the hint, a plan that is made on an empty graph may scan."""
    return (
        f"MATCH (n:{kind.label} {{{kind.key}: {key}}}) USING INDEX SEEK n:{kind.label}({kind.key})"
    )


def from_stored(kind: Kind, entity: LiteralString) -> LiteralString:
    """A map of properties with its datetimes as microseconds."""
    times = "".join(f", {name}: {microseconds(f'{entity}.{name}')}" for name in kind.times)
    return f"{entity} {{.*{times}}}"


def microseconds(time: LiteralString) -> LiteralString:
    """A value that we cannot have written comes back as a list."""
    return (
        f"[t IN [{time}] | CASE WHEN t IS NULL THEN null "
        "WHEN NOT t IS :: ZONED DATETIME THEN [valueType(t), toStringOrNull(t)] "
        "WHEN t.offsetSeconds = 0 AND t.nanosecond % 1000 = 0 AND 0 < t.year <= 9999 "
        "THEN t.epochMillis * 1000 + t.microsecond % 1000 "  # epochSeconds rounds up before 1970
        "ELSE [toString(t)] END][0]"
    )


def owned(kind: NodeKind, node: LiteralString) -> LiteralString:
    """Whether the node is one of ours, of this kind."""
    marked = f" AND {node}.{MARKER} IS NOT NULL" if kind.identify else ""
    if kind.noun:
        nouns = ", ".join(f"'{noun}'" for noun in kind.unless or [kind.noun])
        named = f"coalesce(split(toStringOrNull({node}.{kind.key}), ':')[0] IN [{nouns}], false)"
        marked += f" AND NOT {named}" if kind.unless else f" AND {named}"
    return f"({node}:{kind.label}{marked})"


def any_type(kind: EdgeKind) -> LiteralString:
    return "|".join(f"`{type_}`" for type_ in kind.types)


def edges_by_key(kind: EdgeKind) -> LiteralString:
    """Binds `a`, `r` and `b` for each edge whose key is in `$keys`.

    The hint matters: a plan that is made on an empty graph would scan, and be kept. The
    count, which Neo4j has at hand, spares the seeks for a type that nobody uses.
    """
    seeks = " UNION ALL ".join(
        f"MATCH ()-[any:`{type_}`]->() WITH count(any) AS edges WHERE edges > 0 "
        f"MATCH (a)-[r:`{type_}`]->(b) USING INDEX SEEK r:`{type_}`({kind.key}) "
        f"WHERE r.{kind.key} IN $keys RETURN a, r, b"
        for type_ in kind.types
    )
    label = kind.ends.label
    return f"CALL () {{ {seeks} }} WITH a, r, b WHERE a:{label} OR b:{label}"


def is_ours(kind: EdgeKind) -> LiteralString:
    """Whether the edge `r` from `a` to `b` is ours, even if it has lost its type, key or an end."""
    a, b = owned(kind.ends, "a"), owned(kind.ends, "b")
    typed, keyed = f"r:{any_type(kind)}", f"r.{kind.key} IS NOT NULL"
    # The planner would multiply AND and OR out, and test each part several times.
    return (
        f"CASE WHEN {a} AND {b} THEN {typed} OR {keyed} "
        f"ELSE ({a} OR {b}) AND {typed} AND {keyed} END"
    )


def all_edges(kind: EdgeKind) -> LiteralString:
    """Binds `a`, `r` and `b` for each edge of ours, and ends in a WHERE that can be added to."""
    if kind.ends.identify:  # starting at such nodes spares the edges between outcomes
        return (
            f"MATCH (n:{kind.ends.label})-[r]-() WHERE r:{any_type(kind)} OR r.{kind.key} IS NOT "
            "NULL WITH n, startNode(r) AS a, r, endNode(r) AS b "
            f"WHERE (a = n OR NOT a:{kind.ends.label}) WITH a, r, b WHERE {is_ours(kind)}"
        )
    return f"MATCH (a)-[r]->(b) WHERE {is_ours(kind)}"


def findable(kind: NodeKind, node: LiteralString, properties: LiteralString = "") -> LiteralString:
    """Whether its key leads to the node. `properties` names a map of them, if one is at hand."""
    key = f"{properties or node}.{kind.key}"
    under_its_label = f" AND split(toStringOrNull({key}), ':')[2] IN labels({node})"
    return f"{key} IS :: STRING NOT NULL{under_its_label if kind.family else ''}"


def end_key(kind: EdgeKind, node: LiteralString) -> LiteralString:
    sound = f" AND {findable(kind.ends, node)}" if kind.ends.family else ""
    return f"CASE WHEN {owned(kind.ends, node)}{sound} THEN {node}.{kind.ends.key} END"
