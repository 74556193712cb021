"""What the product is measured against: plain batches from memory, and a row at a time."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psycopg
from psycopg.rows import dict_row

from benchmarks.workload import Workload
from pipeline.graph import schema
from pipeline.graph.connection import Graph
from pipeline.projections.lineage import RELATIONS

Batches = list[tuple[str, list[dict[str, Any]]]]

_BATCH = 2_000
_SAMPLE = 1_000
_NODES = "UNWIND $rows AS row MERGE (n:Outcome {outcome_id: row.outcome_id}) SET n += row"
_EDGES = """UNWIND $rows AS row
    MERGE (a:Outcome {outcome_id: row.source}) MERGE (b:Outcome {outcome_id: row.target})
    MERGE (a)-[r:`%s`]->(b) SET r += row.properties"""


def empty_graph(load: Workload) -> None:
    """With the constraints and indexes that our own writer has to keep up."""
    load.wipe()
    with Graph(load.settings) as graph:
        schema.ensure(graph)


def ready_made(load: Workload, half: int) -> Batches:
    """Half of the tenants' rows as batches in memory, with times as plain text."""
    mine = "right(tenant_id, 1)::int %% 2 = %s"
    with psycopg.connect(load.url, row_factory=dict_row) as postgres:
        groups = [
            (
                _NODES,
                postgres.execute(
                    f"""SELECT outcome_id, tenant_id, correlation_id, source_type, source_id,
                    status, workflow_id, created_at::text FROM lineage.outcomes WHERE {mine}""",
                    (half,),
                ).fetchall(),
            )
        ]
        for relation in RELATIONS:
            rows = postgres.execute(
                f"""SELECT source_id AS source, target_id AS target, jsonb_build_object(
                    'link_id', id, 'tenant_id', tenant_id, 'context', context::text,
                    'correlation_id', context ->> 'correlation_id', 'created_at', created_at
                ) AS properties FROM lineage.agent_lineage_links WHERE {mine} AND relation = %s""",
                (half, relation),
            ).fetchall()
            groups.append((_EDGES % relation, rows))
    return [(q, rows[i : i + _BATCH]) for q, rows in groups for i in range(0, len(rows), _BATCH)]


def ceiling(load: Workload) -> float:
    """Rows per second with no Kafka, decoding, validation, checkpoint or update of a link."""
    return _rate(load, [ready_made(load, half) for half in (0, 1)])


def row_by_row(load: Workload) -> float:
    """Rows per second with a transaction for each, on a sample of every kind of row."""
    batches = ready_made(load, 0)
    return _rate(
        load, [[(q, [row]) for q, rows in batches for row in rows[: _SAMPLE // len(batches)]]]
    )


def _rate(load: Workload, connections: list[Batches]) -> float:
    def write(batches: Batches) -> None:
        with load.driver.session(database=load.settings.neo4j_database) as session:
            for query, rows in batches:
                session.execute_write(lambda tx, q, r: tx.run(q, rows=r).consume(), query, rows)

    empty_graph(load)
    write(list(dict(connections[0]).items()))  # so that each query has been planned
    load.wipe()
    began = time.perf_counter()
    with ThreadPoolExecutor(len(connections)) as pool:
        list(pool.map(write, connections))
    seconds = time.perf_counter() - began
    return sum(len(rows) for batches in connections for _, rows in batches) / seconds
