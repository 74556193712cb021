"""Applies folded edits to the graph, inside the caller's transaction.

It looks before it writes, so that what is new is simply created and what is unchanged is left.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from neo4j import Transaction

from pipeline.changes.keys import fits_index
from pipeline.graph import edges, escalations, nodes
from pipeline.projections import ALL_TABLES, TABLES
from pipeline.projections.edits import Edits
from pipeline.projections.kinds import EdgeKind, Element, NodeKind, Table
from pipeline.projections.lineage import LINK, OUTCOME
from pipeline.projections.registry import ESCALATION


@dataclass
class _Look:
    """What the graph holds of some edits."""

    puts: dict[Table, dict[str, Element]] = field(default_factory=dict)  # that change something
    held: dict[NodeKind, set[str]] = field(default_factory=dict)  # nodes that will change
    new: dict[NodeKind, set[str]] = field(default_factory=dict)
    found: dict[EdgeKind, list[edges.Found]] = field(default_factory=dict)


def write(tx: Transaction, edits: Edits) -> dict[Table, list[str]]:
    """Apply the edits, and return the keys under which another tenant's row was left alone."""
    look, authority = _look(tx, edits), edits.authority
    links = [edge.key for edge in look.found[LINK] if edge.shape[0] == escalations.RELATION]
    difference = escalations.Difference(tx, edits, look.held[OUTCOME], links)
    contested: defaultdict[Table, list[str]] = defaultdict(list)
    loosened: defaultdict[NodeKind, set[str]] = defaultdict(set)
    created: dict[str, Element] = {}
    for table, puts in look.puts.items():
        drops = {row for row in edits.drops[table] if authority == "key" or fits_index(row[0])}
        for kind in table.kinds if puts or drops else ():
            if isinstance(kind, NodeKind):
                nodes.drop(tx, kind, drops, authority)
                nodes.create(tx, kind, {key: puts[key] for key in look.new[kind]})
                held = {key: puts[key] for key in look.held[kind] if key in puts}
                contested[table] += nodes.merge(tx, kind, held, authority)
                nodes.label(tx, kind, puts)
                nodes.dress(
                    tx, kind, [k for k in edits.keys(table) if not (k in puts and puts[k].labels)]
                )
                loosened[kind] |= {key for key, _ in drops}
            else:
                found = look.found[kind]
                written = edges.write(tx, kind, found, puts, drops, authority)
                contested[table] += written.contested
                loosened[kind.ends] |= written.loosened
                created |= written.created
    for table in look.puts:
        if table.attached:
            loosened[table.attached.ends] |= _attach(tx, table, edits, look)
    changes = difference.changes(created, look.new[OUTCOME])
    loosened[ESCALATION.ends] |= _set_edges(tx, ESCALATION, *changes)
    # Once, and last: Neo4j 2026's index can find a node that the transaction has deleted.
    for label, kind in {kind.label: kind for kind in loosened}.items():
        alike = (keys for other, keys in loosened.items() if other.label == label)
        nodes.remove_orphans(tx, kind, set().union(*alike))
    return {table: keys for table, keys in contested.items() if keys}


def set_edges(tx: Transaction, kind: EdgeKind, wanted: Mapping[str, Element | None]) -> None:
    """Make these the only edges under their keys."""
    nodes.remove_orphans(tx, kind.ends, _set_edges(tx, kind, wanted))


def _set_edges(
    tx: Transaction,
    kind: EdgeKind,
    wanted: Mapping[str, Element | None],
    found: list[edges.Found] | None = None,
) -> set[str]:
    """Returns the nodes that lost an edge."""
    if not wanted:
        return set()
    puts = {key: element for key, element in wanted.items() if element}
    found = edges.find(tx, kind, list(wanted)) if found is None else found
    return edges.write(tx, kind, found, puts, set(), "key").loosened


def _attach(tx: Transaction, table: Table, edits: Edits, look: _Look) -> set[str]:
    """Last, so that no reference makes a placeholder for a node that is about to be created."""
    if not (table.attached and isinstance(kind := table.kinds[0], NodeKind)):
        return set()
    # A damaged edge may have any key, and be anywhere.
    by_key = edits.authority == "key"
    had = edits.keys(table) if by_key else look.held[kind]
    sought = [edge for key in had for edge in (*table.attached_keys(key), *[key] * by_key)]
    wanted: dict[str, Element | None] = dict.fromkeys(sought)
    for put in look.puts[table].values():
        wanted |= put.attached or {}
    return _set_edges(tx, table.attached, wanted, edges.find(tx, table.attached, sought))


def _look(tx: Transaction, edits: Edits) -> _Look:
    look = _Look()
    for table in ALL_TABLES.values():
        if table.name not in TABLES and not edits.touches(table):
            continue
        puts, keys = edits.puts[table], edits.keys(table)
        dropped = {key for key, _ in edits.drops[table]}
        inserted = set() if edits.authority == "key" else edits.inserted[table] - dropped
        same: set[str] = set()
        if isinstance(kind := table.kinds[0], NodeKind):
            present = nodes.present(tx, kind, keys)
            # An update nearly always changes something, and comparing it first would not pay.
            suspects = {key: puts[key] for key in inserted if present.get(key)}
            same = nodes.unchanged(tx, kind, suspects)
            look.held[kind], look.new[kind] = present.keys() - same, puts.keys() - present.keys()
        else:
            kinds = [kind for kind in table.kinds if isinstance(kind, EdgeKind)]
            met = _compare_inserts(tx, kinds, {key: puts[key] for key in inserted}, look)
            same = {key for key, equal in met.items() if equal}
            sought = [key for key in keys if key not in inserted or met.get(key) is False]
            look.found |= {kind: edges.find(tx, kind, sought) for kind in kinds}
        look.puts[table] = {k: put for k, put in puts.items() if k not in same} if same else puts
    return look


def _compare_inserts(
    tx: Transaction, kinds: list[EdgeKind], puts: dict[str, Element], look: _Look
) -> dict[str, bool]:
    """An insert has only to be told from a repeat of itself, which has its type and its ends.

    Any other edge under its key is a later version, or another tenant's. Then the log also has
    a later update, delete or repair mark, and that looks everywhere and leaves one edge.
    """
    new = {end for kind in kinds for end in look.new.get(kind.ends, ())}

    def may_be_there(type_: str, *ends: str) -> bool:
        # An escalation with an old end is counted by its key, and so must be known before too.
        return not new.issuperset(ends) if type_ == escalations.RELATION else new.isdisjoint(ends)

    suspects = {key: put for key, put in puts.items() if put.edge and may_be_there(*put.edge)}
    return {key: same for kind in kinds for key, same in edges.compare(tx, kind, suspects).items()}
