"""The index of dead letters: one node per bad row, or per record that names no row.

The dead-letter topic holds the bytes; this holds the state.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from neo4j import Transaction

from pipeline.bookkeeping.formats import whole
from pipeline.graph.connection import Graph, scalar
from pipeline.limits import ID_CHARACTERS
from pipeline.projections import FAMILIES
from pipeline.projections.edits import Edits, Rejection
from pipeline.projections.kinds import MARKER

FORMAT = 1
_PERSONAL = {name for family in FAMILIES if family.personal for name in family.tables}


@dataclass(frozen=True)
class Letter:
    id: str
    code: str
    reason: str
    failed_at: int  # microseconds since 1970
    table: str | None = None
    key: str | None = None
    tenant: str | None = None
    flow: str | None = None
    outcomes: Sequence[str] = ()  # those that the row names
    state: Literal["open", "resolved"] = "open"
    # Where the record came from and where its copy is. A row that a repair found has neither.
    topic_id: str | None = None
    partition: int | None = None
    offset: int | None = None
    copy_partition: int | None = None
    copy_offset: int | None = None
    topic: str | None = None

    @classmethod
    def of(cls, rejection: Rejection, failed_at: int) -> "Letter":
        return cls(id=rejection.row_id, failed_at=failed_at, **asdict(rejection))


def _row(table: str | None, key: str | None) -> str | None:
    """Short enough for an index, even when a key that is too long is the problem."""
    return None if key is None else f"{table}/{key[:ID_CHARACTERS]}"


def record(tx: Transaction, letters: Iterable[Letter]) -> None:
    """Open these letters. One with no origin keeps the origin and time that it had before."""
    rows = [
        {name: value for name, value in asdict(letter).items() if value is not None}
        | {"row": _row(letter.table, letter.key), "state": "open", "flow": letter.flow}
        for letter in letters
    ]
    if rows:
        tx.run(
            f"""UNWIND $rows AS row MERGE (l:LineageDeadLetter {{id: row.id}})
            WITH l, row, CASE WHEN row.offset IS NULL THEN l.failed_at END AS first_failed
            SET l += row, l.failed_at = coalesce(first_failed, row.failed_at),
                l.{MARKER} = true, l.format = $format""",
            rows=rows,
            format=FORMAT,
        )


def any_open(tx: Transaction) -> bool:
    return bool(scalar(tx, "RETURN EXISTS { (:LineageDeadLetter {state: 'open'}) }"))


def resolve(tx: Transaction, edits: Edits) -> None:
    """Those of rows that are now good or gone, as far as the edits' authority goes."""
    if not any_open(tx):
        return
    rows = edits.good_rows() + (list(edits.rejected) if edits.authority == "key" else [])
    tx.run(
        f"""UNWIND $rows AS row
        MATCH (l:LineageDeadLetter {{row: row[0]}}) USING INDEX l:LineageDeadLetter(row)
        WHERE l.{MARKER} AND l.key = row[1] AND NOT l.id IN $still_bad
            AND ($authority = 'key' OR coalesce(l.tenant, '') = row[2])
        SET l.state = 'resolved'""",
        rows=[(_row(table, key), key, tenant or "") for table, key, tenant in rows],
        still_bad=[rejection.row_id for rejection in edits.rejected.values()],
        authority=edits.authority,
    )


def resolve_records(tx: Transaction, ids: Callable[[], list[str]]) -> None:
    """Resolve the letters of records that named no row, and that a replay has now read."""
    # In a flood, seeking a batch's ids is cheaper than looking through all open letters.
    if scalar(
        tx,
        """MATCH (l:LineageDeadLetter {state: 'open'}) WITH l LIMIT 1000
        RETURN count(l) = 1000 OR count(l.key) < count(l)""",
    ):
        tx.run(
            """UNWIND $ids AS id MATCH (l:LineageDeadLetter {id: id})
            WHERE l.key IS NULL SET l.state = 'resolved'""",
            ids=ids(),
        )


def remove(tx: Transaction, ids: list[str]) -> None:
    query = f"UNWIND $ids AS id MATCH (l:LineageDeadLetter {{id: id}}) WHERE l.{MARKER} DELETE l"
    tx.run(query, ids=ids)


def remove_of_forgotten(tx: Transaction, edits: Edits) -> None:
    """The letters of deleted rows of a personal family."""
    rows = [
        (_row(table.name, key), key)
        for table, drops in edits.drops.items()
        if table.name in _PERSONAL
        for key, tenant in drops
        if key not in edits.puts[table] and (table.name, key, tenant) not in edits.rejected
    ]
    if rows:
        tx.run(
            f"""UNWIND $rows AS row
            MATCH (l:LineageDeadLetter {{row: row[0]}}) USING INDEX l:LineageDeadLetter(row)
            WHERE l.{MARKER} AND l.key = row[1] DELETE l""",
            rows=rows,
        )


def move_copies(
    tx: Transaction, moves: Iterable[tuple[tuple[str, int, int], tuple[int, int]]]
) -> None:
    """Each is a letter's id with its copy's partition and offset, and then the new place."""
    tx.run(
        """UNWIND $moves AS move MATCH (l:LineageDeadLetter {id: move[0]})
        WHERE l.copy_partition = move[1] AND l.copy_offset = move[2]
        SET l.copy_partition = move[3], l.copy_offset = move[4]""",
        moves=[[*old, *new] for old, new in moves],
    )


def find(
    graph: Graph,
    *,
    ids: list[str] | None = None,
    state: str | None = None,
    tenant: str | None = None,
    table: str | None = None,
    until: int | None = None,
) -> Iterator[Letter]:
    """The letters that pass every filter given, oldest first."""
    match = "WHERE l.id IN $ids" if ids is not None else ""
    with graph.reading(timeout=3600) as tx:
        for (node,) in tx.run(
            f"""MATCH (l:LineageDeadLetter) {match}
            WITH l WHERE l.{MARKER} AND ($state IS NULL OR l.state = $state)
                AND ($tenant IS NULL OR l.tenant = $tenant) AND ($table IS NULL OR l.table = $table)
                AND ($until IS NULL OR l.failed_at <= $until)
            RETURN properties(l) ORDER BY l.failed_at, l.id""",
            ids=ids,
            state=state,
            tenant=tenant,
            table=table,
            until=until,
        ):
            if _whole(node):
                yield _parse(node)


def concerning(
    tx: Transaction,
    tenant: str,
    limit: int,
    *,
    flow: str | None = None,
    outcomes: Sequence[str] = (),
    tables: Sequence[str] = (),
) -> list[Letter]:
    """The tenant's open letters of this flow or these tables, or that name one of the outcomes."""
    nodes = scalar(
        tx,
        f"""MATCH (l:LineageDeadLetter) USING INDEX l:LineageDeadLetter(tenant)
        WHERE l.tenant = $tenant AND l.state = 'open' AND l.{MARKER}
            AND (l.flow = $flow OR l.table IN $tables
                OR any(id IN l.outcomes WHERE id IN $outcomes))
        WITH l ORDER BY l.failed_at, l.id LIMIT $limit RETURN collect(properties(l))""",
        tenant=tenant,
        flow=flow,
        outcomes=outcomes,
        tables=tables,
        limit=limit,
    )
    return [_parse(node) for node in nodes if _whole(node)]


def count_unresolved(graph: Graph) -> int:
    query = f"MATCH (l:LineageDeadLetter {{state: 'open'}}) WHERE l.{MARKER} RETURN count(l) AS n"
    return int(graph.read(query)[0]["n"])


def _whole(node: dict[str, Any]) -> bool:
    return whole(node, ("id", "code", "reason", "failed_at"), FORMAT, "dead letters")


def _parse(node: dict[str, Any]) -> Letter:
    return Letter(**{f.name: node[f.name] for f in fields(Letter) if f.name in node})
