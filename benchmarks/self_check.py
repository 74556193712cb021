"""What the self-check costs streaming: the same log with it and without it, in turns."""

import argparse
import statistics
import time
from collections import defaultdict

import httpx
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.stages import workers_of
from benchmarks.streaming import from_the_start
from benchmarks.workload import Workload, workload
from pipeline.bookkeeping.waiting import wait_until_projected
from pipeline.graph.connection import Graph
from pipeline.local import ports

_WARM_SECONDS = 3.1  # of its work, after which it keeps to its share
_REPORT_SECONDS = 1.1  # a worker's metrics reach the endpoint every second


def counters(port: int) -> dict[str, float]:
    found: dict[str, float] = defaultdict(float)
    for family in text_string_to_metric_families(httpx.get(f"http://127.0.0.1:{port}").text):
        for sample in family.samples:
            if sample.name.startswith("lineage_self_check_") and sample.name.endswith("_total"):
                found[sample.name.split("_")[3]] += sample.value
    return found


def one_turn(load: Workload, checking: bool, figures: dict[str, list[float]]) -> None:
    """On a backlog the check mostly waits for the graph. In a replay it finds all rows equal, and
    so works at its full share."""
    port, name = ports.choose(avoid=()), "with" if checking else "without"
    share = {} if checking else {"LINEAGE_SELF_CHECK_SHARE": "0"}
    with (
        load.running(LINEAGE_METRICS_PORT=str(port), **share) as run,
        Graph(load.settings) as graph,
    ):
        workers, events = workers_of(run), sum(load.ends().values())
        wait_until_projected(load.settings, graph)
        while checking and counters(port)["seconds"] < _WARM_SECONDS:
            time.sleep(0.2)
        before, began = counters(port), time.monotonic()
        for _ in range(2):
            seconds = from_the_start(load, workers, wipe=False).seconds
            figures[f"replay, {name}"].append(events / seconds)
        time.sleep(_REPORT_SECONDS)
        if checking:
            after, seconds = counters(port), time.monotonic() - began
            figures["keys compared per second of replay"].append(
                (after["compared"] - before["compared"]) / seconds
            )
            figures["percent of the time that it worked"].append(
                100 * (after["seconds"] - before["seconds"]) / seconds
            )
        seconds = from_the_start(load, workers, wipe=True).seconds
        figures[f"backlog, {name}"].append(events / seconds)
        wait_until_projected(load.settings, graph)
        if counters(port)["differences"]:
            raise SystemExit("the self-check took lag for a difference")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=195_000)
    parser.add_argument("--pairs", type=int, default=6)
    arguments = parser.parse_args()
    figures: dict[str, list[float]] = defaultdict(list)
    with workload() as load:
        load.grow_to(arguments.events)
        one_turn(load, True, defaultdict(list))  # Neo4j warms up
        for pair in range(arguments.pairs):
            for checking in (True, False) if pair % 2 else (False, True):
                one_turn(load, checking, figures)
        load.compare("verify")
    for name, values in sorted(figures.items()):
        median = statistics.median(values)
        print(f"{name}: {median:,.1f} ({min(values):,.1f} to {max(values):,.1f})")
    for name in "backlog", "replay":
        with_, without = (statistics.median(figures[f"{name}, {w}"]) for w in ("with", "without"))
        print(f"{name}, with ÷ without: {with_ / without:.3f}")


if __name__ == "__main__":
    main()
