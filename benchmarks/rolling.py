"""A rolling restart of three workers under load: how long does a partition stand still?"""

import argparse
import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event

import httpx
import psutil

from benchmarks.shapes import CHURN
from benchmarks.workload import Workload, workload
from pipeline.local import ports

_WORKERS = 3
_ROWS_PER_SECOND = 500


def start(load: Workload, protocol: str) -> psutil.Popen:
    """Returns once it is ready, as an orchestrator would wait."""
    port = ports.choose(avoid=())
    options = json.dumps({"group.protocol": protocol})
    worker = load.start("run", LINEAGE_METRICS_PORT=str(port), LINEAGE_KAFKA_OPTIONS=options)
    with httpx.Client(trust_env=False) as client:
        while worker.poll() is None:
            with suppress(httpx.TransportError):
                if client.get(f"http://127.0.0.1:{port}/readyz").is_success:
                    return worker
            time.sleep(0.2)
    raise SystemExit("a worker did not start")


def stop(worker: psutil.Popen) -> None:
    worker.terminate()
    if worker.wait(60) != 0:
        raise SystemExit("a worker did not stop cleanly")


def settle(load: Workload) -> None:
    while [bool(member.partitions) for member in load.cluster.members()] != [True] * _WORKERS:
        time.sleep(0.2)
    load.command("wait")


@contextmanager
def stalls(load: Workload) -> Iterator[dict[int, float]]:
    """By partition, the longest time for which its checkpoint did not move."""
    longest: dict[int, float] = {}
    over = Event()

    def watch() -> None:
        last: dict[int, tuple[int, float]] = {}
        query = "MATCH (c:LineageCheckpoint) RETURN c.partition, c.next_offset"
        while not over.wait(0.05):
            for partition, offset in load.driver.execute_query(query).records:
                now = time.monotonic()
                before, since = last.setdefault(partition, (offset, now))
                longest[partition] = max(longest.get(partition, 0), now - since)
                if offset != before:
                    last[partition] = offset, now

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            yield longest
        finally:
            over.set()
        watcher.result()


def measure(load: Workload, protocol: str) -> None:
    workers = [start(load, protocol) for _ in range(_WORKERS)]
    try:
        with load.writing(_ROWS_PER_SECOND):
            settle(load)
            for surge in False, True:
                with stalls(load) as longest:
                    for old in list(workers):
                        if not surge:
                            stop(old)
                        workers.append(start(load, protocol))
                        if surge:
                            stop(old)
                        workers.remove(old)
                    settle(load)
                order = "new before old" if surge else "old before new"
                print(f"{protocol:<9} {order}: longest stall {max(longest.values()):.1f} s")
        load.command("verify")
    finally:
        for worker in workers:
            stop(worker)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protocols", nargs="*", default=["classic", "consumer"])
    protocols = parser.parse_args().protocols
    with workload(shape=CHURN) as load:
        for protocol in protocols:
            measure(load, protocol)
    print("The graph equals Postgres.")


if __name__ == "__main__":
    main()
