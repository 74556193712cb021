"""What the indexes for questions cost streaming: the same log with them and without, in turns."""

import argparse
import statistics
import sys
from contextlib import ExitStack
from unittest import mock

import psutil
import psycopg

from benchmarks.month import Month
from benchmarks.streaming import from_the_start
from benchmarks.workload import Workload, workload
from pipeline.bookkeeping.waiting import wait_until_projected
from pipeline.cli import main as lineage
from pipeline.graph import schema
from pipeline.graph.connection import Graph
from pipeline.limits import within
from pipeline.projections.lineage import TIME_INDEX, WORDS_INDEX

_TENANTS = "abcd"  # one for each partition
_ROWS_PER_FLOW = 21


def worker() -> None:
    """One that does not put the indexes back."""
    others = [one for one in schema.wanted() if one.name not in (TIME_INDEX, WORDS_INDEX)]
    with mock.patch.object(schema, "wanted", return_value=others):
        sys.argv = ["lineage", "run"]
        lineage()


def turn(load: Workload, workers: list[psutil.Process], graph: Graph, indexed: bool) -> float:
    if indexed:
        schema.ensure(graph)
    for name in () if indexed else (TIME_INDEX, WORDS_INDEX):
        load.cypher(f"DROP INDEX {name} IF EXISTS")
    return sum(load.ends().values()) / from_the_start(load, workers, wipe=True).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--pairs", type=int, default=6)
    given = parser.parse_args()
    with workload() as load, ExitStack() as ends, Graph(load.settings) as graph:
        with psycopg.connect(load.url, autocommit=True) as postgres:
            for tenant in _TENANTS:
                Month(given.rows // _ROWS_PER_FLOW // len(_TENANTS), tenant).write(postgres)
        load.await_debezium()
        command = [sys.executable, "-c", f"import {__spec__.name} as it; it.worker()"]
        env = load.environment() | {"LINEAGE_LOG_LEVEL": "error"}
        workers = [psutil.Popen(command, env=env) for _ in range(2)]
        for one in workers:
            ends.callback(one.wait)
            ends.callback(one.terminate)
        within(60, lambda: [bool(one.partitions) for one in load.cluster.members()] == [True] * 2)
        wait_until_projected(load.settings, graph)
        ratios = []
        for pair in range(-1, given.pairs):  # the first warms Neo4j up
            order = (True, False) if pair % 2 else (False, True)
            rates = {indexed: turn(load, workers, graph, indexed) for indexed in order}
            print(f"{rates[True]:,.0f} events/s with, {rates[False]:,.0f} without", flush=True)
            ratios += [rates[True] / rates[False]] * (pair >= 0)
    print(
        f"with ÷ without: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    )


if __name__ == "__main__":
    main()
