"""`make bench`: from a commit in Postgres to an answer, as one table from one run."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks import latency, peer, reads, shapes, whole_way, yardsticks
from benchmarks.figures import Figures
from benchmarks.stages import workers_of
from benchmarks.streaming import filled, timed
from benchmarks.workload import Workload, services
from pipeline.evidence.history.waiting import catch_up
from pipeline.local import ports
from pipeline.local.stack import Stack

_PARTS = ["kafka", "whole", "latency", "reads", "memory"]
_WINDOW_SECONDS = 15
_CEILING, _PEER = "The ceiling (rows/s)", "The official connector (rows/s)"
_STREAMING, _DEBEZIUM = "Kafka to Neo4j (rows/s)", "Debezium alone (rows/s)"
# They repeat columns that the records have, so the same log serves with them and without.
_EXTRAS = {
    "outcomes": {"properties": {"team": {"column": "workflow_id"}, "state": {"column": "status"}}},
    "links": {"properties": {"kind": {"column": "relation"}}},
}


class Bench:
    def __init__(self, stack: Stack, rows: int, runs: int) -> None:
        self._stack, self._rows, self._runs = stack, rows, runs
        self.figures = Figures()

    def _turns(self, part: str, warm_ups: int = 1) -> Iterator[Figures]:
        """Java compiles its code during the first, so their figures are thrown away."""
        for turn in range(-warm_ups, self._runs):
            print(f"{part}: {'warming up' if turn < 0 else f'run {turn + 1}'}", flush=True)
            yield self.figures if turn >= 0 else Figures()

    def kafka_to_neo4j(self, *, with_peer: bool) -> None:
        load = filled(self._stack, "append", shapes.APPEND, self._rows)
        for figures in self._turns("Kafka to Neo4j", warm_ups=2):
            figures.add(_STREAMING, timed(load).rate, _CEILING, _PEER)
            figures.add(_CEILING, yardsticks.ceiling(load))
            if with_peer:
                figures.add(_PEER, peer.rate(load))
            with load.mapping(_EXTRAS):
                figures.add("With extra properties (rows/s)", timed(load).rate, _STREAMING)

    def memory_rows(self) -> None:
        load = filled(self._stack, "remembering", shapes.MEMORY, self._rows // 2, memory=True)
        for figures in self._turns("Memory"):
            figures.add("Memory, Kafka to Neo4j (rows/s)", timed(load).rate, _STREAMING)

    def live(self, parts: set[str]) -> None:
        """On one pipeline with every default on, whose graph grows from turn to turn."""
        load = Workload(self._stack)
        load.set_up(history=True)
        with load.running(LINEAGE_METRICS_PORT=str(ports.choose(avoid=()))) as run:
            catch_up(load.settings)
            for figures in self._turns("Commit to graph") if "whole" in parts else ():
                on = whole_way.turn(load, run, self._rows)
                off = whole_way.turn(load, run, self._rows, history=False)
                alone = whole_way.turn(load, run, self._rows, graph=False, history=False)
                figures.add("Commit to graph (rows/s)", on.rates["graph"], _DEBEZIUM)
                figures.add("Commit to graph and history (rows/s)", on.rates["history"], _DEBEZIUM)
                figures.add("Commit to graph, no history (rows/s)", off.rates["graph"], _DEBEZIUM)
                figures.add(_DEBEZIUM, alone.rates["Kafka"])
                for stage, cost in on.cpu.items():
                    figures.add(f"CPU of {stage} (µs/row)", cost)
            if "latency" in parts:
                for figures in self._turns("Latency", warm_ups=4):
                    delays = latency.delays(load, _WINDOW_SECONDS)
                    figures.add("Commit until readable, median (ms)", delays.median)
                    figures.add("Commit until readable, p99 (ms)", delays.p99)
                    figures.add("Committed meanwhile (rows/s)", delays.rows_per_second)
                idle = latency.idle_cpu(workers_of(run), _WINDOW_SECONDS)
                self.figures.add("An idle worker (% of a core)", idle)
            if "reads" in parts:
                with reads.prepared(load) as measure:
                    print(f"{load.rows:,} rows")
                    for figures in self._turns("Reads"):
                        measure(figures)
            load.compare("verify")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="in each turn")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--peer-plugin", type=Path, help="a folder with the official connector")
    parser.add_argument("--json", type=Path, help="write every run's figures here")
    given = parser.parse_args()
    parts = set(given.only)
    with services() as stack:
        if given.peer_plugin:
            peer.install(stack, given.peer_plugin)
        bench = Bench(stack, given.rows, given.runs)
        if "kafka" in parts:
            bench.kafka_to_neo4j(with_peer=bool(given.peer_plugin))
        if "memory" in parts:
            bench.memory_rows()
        if parts - {"kafka", "memory"}:
            bench.live(parts)
    print(f"\n{bench.figures.table()}\n")
    if "whole" in parts:
        print(whole_way.limit(bench.figures))
    print("In each part, the graph equalled Postgres.")
    if given.json:
        given.json.write_text(json.dumps(bench.figures.runs, indent=2))


if __name__ == "__main__":
    main()
