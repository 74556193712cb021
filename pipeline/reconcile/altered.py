"""Notices DDL on the tables of someone else's topics. On our own, `lineage.stamp` does."""

from neo4j import Transaction

from pipeline.bookkeeping import repair_queue, shapes_seen
from pipeline.bookkeeping.freshness import read_freshness
from pipeline.changes.mapping import ColumnMapping
from pipeline.changes.marks import Repair
from pipeline.graph.connection import Graph
from pipeline.postgres import catalog, shapes
from pipeline.postgres.connection import connect
from pipeline.projections import TABLES
from pipeline.settings import Settings


def repair_altered_tables(settings: Settings, mapping: ColumnMapping, graph: Graph) -> None:
    """Queue a repair of each table that has changed its shape since anyone last looked."""
    now, before = graph.now(), shapes_seen.read(graph)
    seen = {}
    with connect(settings) as postgres:
        for name, table in TABLES.items():
            if schema := catalog.locate(postgres, table, mapping.by_name[name]):
                known = shapes.unseen(mapping.by_name[name], schema)
                if name in before and shapes.without_facts(before[name][0]) == known:
                    known = before[name][0]
                seen[name] = shapes.look(postgres, known)

    def record(tx: Transaction) -> None:
        for name, (shape, changed) in seen.items():
            shapes_seen.record(tx, name, shape, now)
            if changed:
                repair = Repair(reason="the table was altered", table=name, guarded=True)
                held_at = min(read_freshness(tx).through, before[name][1])
                repair_queue.enqueue(tx, repair, held_at=held_at, due=0)

    graph.write(record)
