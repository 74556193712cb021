"""`verify` and `rebuild` beside streaming the same rows, at each size."""

import argparse
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.workload import WRITTEN, Measured, Workload, workload

_ONE, _TWO, _REBUILD = "streaming, one worker", "streaming, two workers", "rebuild from nothing"
_FILLED = "until all rows are in"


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
    """Rows per second. The log must hold no rebuild's mark, which would slow streaming down."""
    rates = {}

    def show(name: str, measured: Measured) -> None:
        rates[name] = load.rows / measured.seconds
        print(f"  {name:<24} {rates[name]:>7,.0f} rows/s {measured.peak_mb:>5.0f} MB", flush=True)

    load.grow_to(min(size, 200_000))
    load.stream(workers=2)  # these two warm Neo4j up
    load.compare("verify")
    load.grow_to(size)
    print(f"{load.rows:,} rows")
    for name, workers in (_ONE, 1), (_TWO, 2):
        load.wipe()
        show(name, load.stream(workers))
    show("verify", load.compare("verify"))
    load.wipe()
    whole, filled = rebuild(load)
    show(_REBUILD, whole)
    show(_FILLED, Measured(filled, whole.peak_mb))
    for ours, name in itertools.product((_REBUILD, _FILLED), (_ONE, _TWO)):
        print(f"  {ours} ÷ {name}: {rates[ours] / rates[name]:.2f}")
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
