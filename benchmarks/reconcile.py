"""`verify` and `rebuild` beside streaming the same rows, at each size."""

import argparse
import itertools
import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from benchmarks.workload import WRITTEN, Measured, Workload, workload

_ONE, _TWO, _REBUILD = "streaming, one worker", "streaming, two workers", "rebuild from nothing"
_FILLED = "until all rows are in"
_RUNS, _SMALL = 3, 200_000  # a larger run is long enough to even out the machine's speed


def rebuild(load: Workload) -> tuple[Measured, float]:
    """Also the seconds until the graph had every row, after which a rebuild reads it all back."""
    began = time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        command = pool.submit(load.compare, "rebuild")
        while not command.done() and load.cypher(WRITTEN)[0][0] < load.rows:
            time.sleep(0.2)
        filled = time.perf_counter() - began
        return command.result(), filled


def measure(load: Workload, size: int) -> dict[str, float]:
    """Rows per second. Rebuilds come last, since their marks in the log slow streaming down."""
    runs = range(_RUNS if size <= _SMALL else 1)
    seen: defaultdict[str, list[Measured]] = defaultdict(list)
    load.grow_to(min(size, _SMALL))
    load.stream(workers=2)  # these two warm Neo4j up
    load.compare("verify")
    load.grow_to(size)
    for _, (name, workers) in itertools.product(runs, ((_ONE, 1), (_TWO, 2))):
        load.wipe()
        seen[name].append(load.stream(workers))
    for _ in runs:
        seen["verify"].append(load.compare("verify"))
        load.wipe()
        whole, filled = rebuild(load)
        seen[_REBUILD].append(whole)
        seen[_FILLED].append(Measured(filled, whole.peak_mb))

    print(f"{load.rows:,} rows")
    rates = {}
    for name, all_runs in seen.items():
        each = sorted(load.rows / run.seconds for run in all_runs)
        rates[name], peak = statistics.median(each), max(run.peak_mb for run in all_runs)
        spread = f"{each[0]:,.0f} to {each[-1]:,.0f}"
        print(f"  {name:<24} {rates[name]:>7,.0f} rows/s ({spread}) {peak:>5.0f} MB")
    for ours, name in itertools.product((_REBUILD, _FILLED), (_ONE, _TWO)):
        print(f"  {ours} ÷ {name}: {rates[ours] / rates[name]:.2f}", flush=True)
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[200_000, 2_000_000])
    rates = []
    for size in sorted(parser.parse_args().sizes):
        with workload() as load:
            rates.append(measure(load, size))
    print("time per row, largest ÷ smallest size")
    for name, rate in rates[0].items():
        print(f"  {name:<24} {rate / rates[-1][name]:>7.2f}")


if __name__ == "__main__":
    main()
