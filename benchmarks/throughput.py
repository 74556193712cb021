"""`make bench`: Kafka to Neo4j on every workload, beside what others do with the same rows."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

from benchmarks import latency, peer, shapes, yardsticks
from benchmarks.streaming import from_the_start, warm_workers
from benchmarks.workload import PARTITIONS, Workload, services, workers_of
from pipeline.local import ports
from pipeline.local.stack import Stack
from pipeline.stream.connect import Connector

_SHAPES = {"mixed": shapes.MIXED, "late": shapes.LATE, "skewed": shapes.SKEWED, "hub": shapes.HUB}
_PARTS = ["append", *_SHAPES, "large", "memory", "latency"]
_BULKY_PARTITIONS, _BULKY_ROWS = 32, 600
_WATCH_SECONDS = 20
_RUNS_UNTIL_WARM = 3
_BEFORE_LARGE = "append, before large"
# Each rate is shown as a ratio to this one of the same run, and otherwise to "append".
_RELATIVE_TO = dict.fromkeys(
    ("ceiling", "append", "append, with start-up", "official connector", "row by row"), "ceiling"
) | {"large": _BEFORE_LARGE}


class Figures(defaultdict[str, list[float]]):
    def __init__(self) -> None:
        super().__init__(list)

    def add(self, name: str, value: float) -> None:
        print(f"  {name}: {value:,.1f}", flush=True)
        self[name].append(value)

    def show(self) -> None:
        print("\nThe median of the runs, and their range. Rates are events per second.")
        for name, values in self.items():
            digits = 0 if max(values) > 10 else 1
            low, middle, high = (f"{f(values):,.{digits}f}" for f in (min, statistics.median, max))
            other = _RELATIVE_TO.get(name, "append")
            ratio = ""
            if "(" not in name and other in self:
                ratio = (
                    f"{statistics.median(values) / statistics.median(self[other]):.2f} of {other}"
                )
            print(f"{name:<38}{middle:>8}  {f'{low} to {high}':<18}{ratio}")


def filled(
    stack: Stack,
    name: str,
    shape: shapes.Shape,
    events: int,
    partitions: int = PARTITIONS,
    *,
    memory: bool = False,
) -> Workload:
    """Its connector is stopped, so that the log stands still and no other run pays for it."""
    load = Workload(stack, name, shape)
    load.set_up(partitions, memory=memory)
    load.grow_to(events)
    Connector(load.settings).stop()
    print(f"{name}: {sum(load.ends().values()):,} events", flush=True)
    return load


def stream(load: Workload, figures: Figures, *, replay: bool = False, name: str = "") -> None:
    name, events = name or load.settings.name, sum(load.ends().values())
    with warm_workers(load) as workers:
        measured = from_the_start(load, workers, wipe=True)
        figures.add(name, events / measured.seconds)
        for who, seconds in measured.cpu.items():
            figures[f"{name}: CPU of {who} (µs/event)"].append(seconds / events * 1e6)
        if replay:
            load.compare("verify")  # or the replay could mend what the timed run got wrong
            figures.add("replay", events / from_the_start(load, workers, wipe=False).seconds)
    figures["memory of a worker (MB)"].append(measured.peak_mb)
    load.compare("verify")


def with_start_up(load: Workload) -> float:
    """The whole command. It ends on a mark, which takes the connector."""
    load.wipe()
    connector = Connector(load.settings)
    connector.resume()
    load.await_debezium()
    seconds = load.stream(workers=2).seconds
    connector.stop()
    load.compare("verify")
    return load.rows / seconds


def one_round(loads: dict[str, Workload], figures: Figures, *, with_peer: bool) -> None:
    append = loads["append"]
    figures.add("row by row", yardsticks.row_by_row(append))
    if with_peer:
        figures.add("official connector", peer.rate(append))
    figures.add("ceiling", yardsticks.ceiling(append))
    stream(append, figures, replay=True)
    figures.add("append, with start-up", with_start_up(append))
    for name in _SHAPES:
        if name in loads:
            stream(loads[name], figures)


def at_ten_times(append: Workload, events: int, figures: Figures, runs: int) -> None:
    """In turns with the usual size. Wiping a large graph restarts Neo4j, so each turn warms it."""
    large = filled(append.stack, "large", shapes.APPEND, 10 * events)
    for _ in range(runs):
        print("warming up")
        for _ in range(_RUNS_UNTIL_WARM):
            stream(append, Figures())
        stream(append, figures, name=_BEFORE_LARGE)
        stream(large, figures)


def watch(stack: Stack, figures: Figures, runs: int) -> None:
    load = Workload(stack, "live")
    load.set_up()
    with load.running(LINEAGE_METRICS_PORT=str(ports.choose(avoid=()))) as run:
        # Small batches have plans of their own, and Java takes a minute to compile their code.
        first, *_ = [latency.delays(load, _WATCH_SECONDS) for _ in range(3)]
        figures.add("while warming up, p99 (ms)", first.p99)
        for _ in range(runs):
            delays = latency.delays(load, _WATCH_SECONDS)
            figures.add("commit to graph, median (ms)", delays.median)
            figures.add("commit to graph, p99 (ms)", delays.p99)
            figures.add("committed meanwhile (rows/s)", delays.rows_per_second)
        figures.add("CPU of an idle worker (%)", latency.idle_cpu(workers_of(run), _WATCH_SECONDS))
        load.compare("verify")
    Connector(load.settings).stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=195_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--peer-plugin", type=Path, help="a folder with the official connector")
    parser.add_argument("--json", type=Path, help="write every run's figures here")
    arguments = parser.parse_args()
    parts, runs, figures = set(arguments.only), arguments.runs, Figures()

    with services() as stack:
        if arguments.peer_plugin:
            peer.install(stack, arguments.peer_plugin)
        if parts - {"memory", "latency"}:
            wanted = {"append": shapes.APPEND} | {n: s for n, s in _SHAPES.items() if n in parts}
            loads = {n: filled(stack, n, shape, arguments.events) for n, shape in wanted.items()}
        if parts - {"memory", "latency", "large"}:
            with_peer = bool(arguments.peer_plugin)
            print("warming up")
            warming = {name: loads[name] for name in ("append", "mixed") if name in loads}
            one_round(warming, Figures(), with_peer=with_peer)
            for run in range(runs):
                print(f"run {run + 1}")
                one_round(loads, figures, with_peer=with_peer)
        if "latency" in parts:
            watch(stack, figures, runs)
        if "memory" in parts:
            bulky = filled(stack, "bulky", shapes.BULKY, _BULKY_ROWS, _BULKY_PARTITIONS)
            with warm_workers(bulky) as workers:
                peak = from_the_start(bulky, workers, wipe=True).peak_mb
            figures.add("memory with records of 1 MB (MB)", peak)
            bulky.compare("verify")
            bulky.wipe()  # another workload would delete more at once than Neo4j's heap holds
        if "large" in parts:
            at_ten_times(loads["append"], arguments.events, figures, runs)
    figures.show()
    print("After each run of ours, the graph equalled Postgres.")
    if arguments.json:
        arguments.json.write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
