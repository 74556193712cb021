"""Reads what the graph holds, damage included, for comparison with Postgres."""

from collections import deque
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice
from typing import Any, LiteralString, NamedTuple

from neo4j import Transaction

from pipeline.graph.connection import Graph, TooMuch, scalar
from pipeline.graph.cypher import (
    all_edges,
    any_type,
    edges_by_key,
    end_key,
    findable,
    from_stored,
    is_ours,
    owned,
)
from pipeline.projections import LINEAGE, OPTIONAL
from pipeline.projections.families import Family
from pipeline.projections.kinds import MARKER, Kind, NodeKind

# What has lost its key or its type goes by this and its element id. No Postgres key holds a NUL.
STRAY = "\0"
_SCAN_SECONDS = 24 * 3600
_ENDING = 3  # characters of an element id, which gives a thousand ids to a stem
_PAGE_STEMS = 2
_READERS = 2
_PAGE_ELEMENTS = 15_000
_PAGE_TEXT = 3_000  # characters in one element


class Stored(NamedTuple):
    key: str
    # An edge's type and ends; a node's labels if they are not what they should be, else None.
    shape: list[Any] | None
    properties: dict[str, Any]
    placeholder: bool  # a sound one, which is implied by its edges and needs no row


class _Page(NamedTuple):
    """The element ids that any of these stems makes with any of these endings."""

    stems: list[str]
    endings: list[str]


def scan(graph: Graph, kinds: Sequence[Kind], tenant: str | None) -> Generator[Stored, None, None]:
    """Everything of these kinds, without relying on any index."""
    for kind in kinds:
        nodes = kind if isinstance(kind, NodeKind) else kind.ends
        with graph.reading(_SCAN_SECONDS) as tx:
            if nodes.identify:  # these are scattered among the outcomes
                yield from scan_in(tx, kind, tenant)
                continue
            pages = _pages(tx, nodes)
        yield from _scan_pages(graph, kind, tenant, pages)


def scan_in(tx: Transaction, kind: Kind, tenant: str | None) -> Iterator[Stored]:
    if isinstance(kind, NodeKind):
        match = f"MATCH (n:{kind.label}) WHERE {owned(kind, 'n')}"
    else:
        match = all_edges(kind)
    return _read(tx, kind, f"{match} AND {_of_tenant(kind)}", tenant=tenant)


def _pages(tx: Transaction, kind: NodeKind) -> list[_Page]:
    """Each node's element id is in one of them, whatever such ids look like.

    A list of all ids would not fit into memory. They end in a running number, so their distinct
    stems and endings are few, and a page's nodes lie side by side.
    """
    found = tx.run(
        f"""MATCH (n:{kind.label}) WITH elementId(n) AS id
        RETURN size(id) AS length, collect(DISTINCT left(id, size(id) - $ending)),
            collect(DISTINCT right(id, $ending)) ORDER BY length""",
        ending=_ENDING,
    )
    pages = []
    for _, stems, endings in found:
        stems.sort()
        endings.sort()
        starts = range(0, len(stems), _PAGE_STEMS)
        pages += [_Page(stems[at : at + _PAGE_STEMS], endings) for at in starts]
    return pages


def _scan_pages(
    graph: Graph, kind: Kind, tenant: str | None, pages: list[_Page]
) -> Iterator[Stored]:
    """Each page as one record: the driver spends more on a record than on its contents. Neo4j
    reads the next pages while we handle this one."""
    match = """UNWIND $stems AS stem UNWIND $endings AS ending WITH stem + ending AS id
        MATCH (n) WHERE elementId(n) = id """
    if isinstance(kind, NodeKind):
        match += f"WITH n WHERE {owned(kind, 'n')}"
    else:
        # An edge is read at its source, unless only its target is ours. A loop is met once.
        match += f"""WITH n WHERE {owned(kind.ends, "n")} MATCH (n)-[r]-()
            WITH n, startNode(r) AS a, r WHERE a = n OR NOT {owned(kind.ends, "a")}
            WITH a, r, endNode(r) AS b WHERE {is_ours(kind)}"""
    match += f" AND {_of_tenant(kind)}"
    whole = f"""RETURN COLLECT {{ {match} {_with_properties(kind)}
        RETURN CASE WHEN size(toStringOrNull(p.{kind.text})) > $long
        THEN null ELSE [{_columns(kind)}] END LIMIT $most }}"""

    def fetch(page: _Page) -> list[Any] | None:
        """None if the page is too large for one record."""
        given = page._asdict() | {"tenant": tenant, "stray": STRAY}
        with suppress(TooMuch), graph.reading() as tx:
            found: list[Any] = scalar(tx, whole, **given, most=_PAGE_ELEMENTS, long=_PAGE_TEXT)
            return found if len(found) < _PAGE_ELEMENTS and None not in found else None
        return None

    with ThreadPoolExecutor(_READERS) as readers:
        fetching = (readers.submit(fetch, page) for page in pages)
        ahead = deque(islice(fetching, _READERS))
        for page in pages:
            found = ahead.popleft().result()
            ahead.extend(islice(fetching, 1))
            if found is not None:
                yield from _parse(kind, found)
                continue
            with graph.reading(_SCAN_SECONDS) as tx:
                yield from _read(tx, kind, match, **page._asdict(), tenant=tenant)


def _of_tenant(kind: Kind) -> LiteralString:
    if not isinstance(kind, NodeKind):
        return "($tenant IS NULL OR r.tenant_id = $tenant)"
    return """CASE WHEN $tenant IS NULL THEN true
        WHEN n.tenant_id IS NULL THEN EXISTS { (n)-[{tenant_id: $tenant}]-() }
        ELSE n.tenant_id = $tenant END"""


def read(graph: Graph, kinds: Sequence[Kind], keys: list[str]) -> Iterator[Stored]:
    with graph.reading(_SCAN_SECONDS) as tx:
        yield from read_in(tx, kinds, keys)


def read_in(tx: Transaction, kinds: Sequence[Kind], keys: list[str]) -> Iterator[Stored]:
    keyed, strays = split_strays(keys)
    for kind in kinds:
        if isinstance(kind, NodeKind):
            for one, some in kind.by_label(keyed):
                by_key = f"MATCH (n:{one.label}) WHERE n.{kind.key} IN $keys"
                yield from _read(tx, one, by_key, keys=some)
            by_id = f"""UNWIND $keys AS id MATCH (n) WHERE elementId(n) = id
                WITH n WHERE {owned(kind, "n")}"""
        else:
            yield from _read(tx, kind, edges_by_key(kind), keys=keyed) if keyed else ()
            by_id = f"""UNWIND $keys AS id MATCH (a)-[r]->(b) WHERE elementId(r) = id
                WITH a, r, b WHERE {is_ours(kind)}"""
        if strays:
            # An id that was freed meanwhile may now be that of something sound.
            found = _read(tx, kind, by_id, keys=strays)
            yield from (stray for stray in found if stray.key.startswith(STRAY))


def split_strays(keys: list[str]) -> tuple[list[str], list[str]]:
    """Proper keys, and the element ids of strays."""
    return (
        [key for key in keys if not key.startswith(STRAY)],
        [key[1:] for key in keys if key.startswith(STRAY)],
    )


def kinds_in_use(graph: Graph, installed: Collection[Family] = ()) -> dict[str, tuple[Kind, ...]]:
    """By table. An optional family counts if it is installed, or the graph has a node of it."""
    found = dict(LINEAGE.kinds)
    for family in OPTIONAL:
        labels = {one.label for one in chain(*family.kinds.values()) if isinstance(one, NodeKind)}
        held = (f"EXISTS {{ MATCH (n:{label}) WHERE n.{MARKER} }}" for label in sorted(labels))
        if family in installed or graph.read(f"RETURN {' OR '.join(held)} AS found")[0]["found"]:
            found |= family.kinds
    return found


def holds_any(graph: Graph, kinds: Sequence[Kind]) -> bool:
    """Whether anything has the label or a type of these kinds, ours or not."""
    patterns = (
        f"(:{kind.label})" if isinstance(kind, NodeKind) else f"()-[:{any_type(kind)}]->()"
        for kind in kinds
    )
    query = " OR ".join(f"EXISTS {{ {pattern} }}" for pattern in patterns)
    return bool(graph.read(f"RETURN {query} AS found")[0]["found"])


def count(graph: Graph, kinds: Sequence[Kind]) -> int:
    """How many rows the graph claims to show."""
    total = 0
    with graph.reading(_SCAN_SECONDS) as tx:
        for kind in kinds:
            if isinstance(kind, NodeKind):
                match = f"MATCH (n:{kind.label}) WHERE {owned(kind, 'n')} AND n.placeholder IS NULL"
            else:
                match = f"MATCH (:{kind.ends.label})-[r:{any_type(kind)}]->()"
                if kind.ends.family:  # others may use these labels and types too
                    match += f" WHERE r.{kind.key} IS NOT NULL"
            total += tx.run(f"{match} RETURN count(*)").single(strict=True)[0]
    return total


def _read(tx: Transaction, kind: Kind, match: LiteralString, **parameters: Any) -> Iterator[Stored]:
    query = f"{match} {_with_properties(kind)} RETURN {_columns(kind)}"
    return _parse(kind, tx.run(query, parameters, stray=STRAY))


def _with_properties(kind: Kind) -> LiteralString:
    """Binds `p`. Asking the store for one property costs nearly as much as asking for all."""
    if isinstance(kind, NodeKind):
        return "WITH n, properties(n) AS p"
    return "WITH a, r, b, properties(r) AS p"


def _columns(kind: Kind) -> LiteralString:
    if isinstance(kind, NodeKind):
        return f"""
            CASE WHEN {findable(kind, "n", "p")} THEN p.{kind.key} ELSE $stray + elementId(n) END,
            {"labels(n)" if kind.family else "CASE WHEN size(labels(n)) > 1 THEN labels(n) END"},
            {from_stored(kind, "p")},
            CASE WHEN p.placeholder = true THEN COUNT {{ (n)--() }} > 0 ELSE false END"""
    return f"""
        CASE WHEN p.{kind.key} IS :: STRING NOT NULL AND r:{any_type(kind)} THEN p.{kind.key}
            ELSE $stray + elementId(r) END,
        [type(r), {end_key(kind, "a")}, {end_key(kind, "b")}],
        {from_stored(kind, "p")},
        false"""


def _parse(kind: Kind, records: Iterable[Any]) -> Iterator[Stored]:
    labelled = isinstance(kind, NodeKind) and kind.identify is not None
    for record in records:
        properties = record[2]
        for name in kind.times:
            if properties[name] is None:
                del properties[name]
        if (labelled or record[3]) and isinstance(kind, NodeKind):
            yield _node(kind, *record)
        else:
            yield tuple.__new__(Stored, record)  # quicker than Stored()


def _node(
    kind: NodeKind, key: str, shape: list[str] | None, properties: dict[str, Any], placeholder: bool
) -> Stored:
    if kind.identify:
        labels = sorted(shape or [kind.label])
        shape = None if labels == kind.labels(key) else labels
    bare = placeholder and shape is None and _bare(kind, key, properties)
    return Stored(key, shape, properties, bare)


def _bare(kind: NodeKind, key: str, properties: dict[str, Any]) -> bool:
    """A Tool that an earlier release wrote has no name, which only the memory tier needs."""
    wanted = kind.placeholder(key)
    return properties in (wanted, {k: v for k, v in wanted.items() if k != "name"})
