"""Kafka to Neo4j on other kinds of load, each beside the append-only one of `make bench`."""

import argparse

from benchmarks import shapes, yardsticks
from benchmarks.figures import Figures
from benchmarks.streaming import filled, from_the_start, timed, warm_workers
from benchmarks.workload import Workload, services
from pipeline.stream.connect import Connector

_SHAPES = {"mixed": shapes.MIXED, "late": shapes.LATE, "skewed": shapes.SKEWED, "hub": shapes.HUB}
_PARTS = [*_SHAPES, "large", "bulky"]
_BULKY_PARTITIONS, _BULKY_ROWS = 32, 600
_RUNS_UNTIL_WARM = 3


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


def one_round(append: Workload, others: dict[str, Workload], figures: Figures) -> None:
    with warm_workers(append) as workers:
        measured = from_the_start(append, workers, wipe=True)
        append.compare("verify")  # or the replay could mend what the timed run got wrong
        figures.add("append", measured.rate)
        figures.add("replay", from_the_start(append, workers, wipe=False).rate, "append")
    figures.add("a worker's memory (MB)", measured.peak_mb)
    figures.add("with start-up", with_start_up(append), "append")
    figures.add("row by row", yardsticks.row_by_row(append), "append")
    for name, load in others.items():
        figures.add(name, timed(load).rate, "append")


def at_ten_times(append: Workload, events: int, figures: Figures, runs: int) -> None:
    """In turns with the usual size. Wiping a large graph restarts Neo4j, so each turn warms it."""
    large = filled(append.stack, "large", shapes.APPEND, 10 * events)
    for _ in range(runs):
        *_, warm = (timed(append) for _ in range(_RUNS_UNTIL_WARM + 1))
        figures.add("append, before large", warm.rate)
        figures.add("large", timed(large).rate, "append, before large")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=195_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS)
    given, figures = parser.parse_args(), Figures()
    with services() as stack:
        append = filled(stack, "append", shapes.APPEND, given.events)
        others = {
            n: filled(stack, n, s, given.events) for n, s in _SHAPES.items() if n in given.only
        }
        for turn in range(-1, given.runs) if others else ():  # the first warms Neo4j up
            one_round(append, others, figures if turn >= 0 else Figures())
        if "bulky" in given.only:
            bulky = filled(stack, "bulky", shapes.BULKY, _BULKY_ROWS, _BULKY_PARTITIONS)
            figures.add("memory with records of 1 MB (MB)", timed(bulky).peak_mb)
            bulky.wipe()  # another workload would delete more at once than Neo4j's heap holds
        if "large" in given.only:
            at_ten_times(append, given.events, figures, given.runs)
    print(f"\nRates are events per second.\n{figures.table()}")


if __name__ == "__main__":
    main()
