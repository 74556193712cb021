"""The one repair operation, behind queued repairs, `verify --repair`, `rebuild` and `dlq retry`."""

from functools import partial
from itertools import chain

from neo4j import Transaction

from pipeline.bookkeeping import repair_queue
from pipeline.bookkeeping.checkpoints import Identity
from pipeline.changes.marks import Repair, repairs_of
from pipeline.errors import CannotRun
from pipeline.graph import edges, schema, stored, sweep
from pipeline.graph.connection import Graph
from pipeline.postgres.source import SourceTable
from pipeline.projections import ALL_TABLES
from pipeline.projections.kinds import EdgeKind, NodeKind
from pipeline.reconcile.comparison import Comparison, chunks
from pipeline.reconcile.expected import once_bad
from pipeline.reconcile.lease import announced
from pipeline.reconcile.ledger import Ledger
from pipeline.reconcile.rewrite import CHUNK, rewrite
from pipeline.reconcile.sides import Progress, Sides, counting, no_progress


def run_repair(sides: Sides, repair: Repair, progress: Progress) -> None:
    restore_schema(sides)
    if repair.table is not None and repair.table not in sides.tables:
        if repair.table in ALL_TABLES:
            raise CannotRun(f"Kafka has rows of {repair.table}, but Postgres has no such table.")
        raise CannotRun(f"A repair names the unknown table {repair.table!r}. Upgrade the workers.")
    if repair.table and repair.keys is not None:
        rewrite(sides, sides.tables[repair.table], list(repair.keys))
        return
    tables = [name for name in sides.tables if repair.table in (None, name)]
    with Ledger() as ledger:
        comparison = Comparison(sides, ledger, progress)
        comparison.scan(tables, repair.tenant)
        mend_suspects(sides, ledger, progress)
        mend_letters(sides, ledger, repair, progress)
    recount(sides.graph, sides.identity, repair.tenant)


def repair_keys(sides: Sides, table: str, keys: list[str], reason: str) -> None:
    """Mend these rows now, and leave marks so that a replay mends them again."""
    for repair in repairs_of(table, keys, reason):
        with announced(sides, repair) as lease:
            taken = lease.take()
            run_repair(sides, repair, no_progress)
            lease.finish(taken)


def mend_suspects(sides: Sides, ledger: Ledger, progress: Progress) -> None:
    for name, source in sides.tables.items():
        for keys in ledger.suspects(name, CHUNK):
            rewrite(sides, source, stored.split_strays(keys)[0])
            progress(f"mending {name}", len(keys))
    remove_strays(sides, ledger)


def remove_strays(sides: Sides, ledger: Ledger) -> None:
    """After the mending, and edges first: by then nothing that belongs hangs on a stray."""
    for name, source in reversed(sides.tables.items()):
        for keys in ledger.suspects(name, CHUNK):
            if strays := [key for key in keys if key.startswith(stored.STRAY)]:
                _remove_some_strays(sides, source, strays)


def mend_letters(sides: Sides, ledger: Ledger, repair: Repair, progress: Progress) -> None:
    """Open a letter for each bad row, and resolve those whose row is good or gone."""
    keys = once_bad(sides, ledger, table=repair.table, tenant=repair.tenant)
    for name, source in sides.tables.items():
        for chunk in chunks(keys[name]):
            rewrite(sides, source, chunk)
            progress("dead letters", len(chunk))


def recount(graph: Graph, identity: Identity, tenant: str | None) -> None:
    """Set the derived edges right, once the rows' own nodes and edges are."""
    counting(graph, identity, partial(sweep.recount_escalations, tenant=tenant))


def restore_schema(sides: Sides) -> bool:
    """Bring back missing constraints. Returns whether duplicates had to go first."""
    missing = {one.place for one in sides.missing_indexes() if one.type == "UNIQUE"}
    removed = False
    for kind in chain(*sides.kinds.values()):
        if isinstance(kind, NodeKind) and any(
            f"{label}.{kind.key}" in missing for label in kind.family or [kind.label]
        ):
            while copies := sweep.duplicates(sides.graph, kind):
                # Their edges go with them, whoever's they are.
                everything = Repair(reason="duplicate nodes were removed")
                sides.graph.write(
                    partial(repair_queue.enqueue, repair=everything, held_at=0, due=None)
                )
                _remove_nodes(sides, kind, copies)
                removed = True
    schema.ensure(sides.graph, sides.families)
    return removed


def _remove_some_strays(sides: Sides, source: SourceTable, strays: list[str]) -> None:
    for kind in reversed(source.table.all_kinds):
        _, ids = stored.split_strays([one.key for one in stored.read(sides.graph, [kind], strays)])
        if isinstance(kind, EdgeKind):
            sides.locked(partial(sweep.remove_edges, kind=kind, element_ids=ids))
        else:
            _remove_nodes(sides, kind, ids)


def _remove_nodes(sides: Sides, kind: NodeKind, element_ids: list[str]) -> None:
    def remove_some(tx: Transaction) -> bool:
        for theirs in chain(*sides.kinds.values()):
            if isinstance(theirs, EdgeKind) and (ids := sweep.edges_of(tx, theirs, element_ids)):
                edges.delete(tx, theirs, ids, set())
                return False
        sweep.remove_nodes(tx, kind, element_ids)
        return True

    while not sides.graph.write(remove_some):
        pass
