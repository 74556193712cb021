"""Memory and file handles of `lineage run --workers 2` over a long, scraped run."""

import argparse
import statistics
import time
from collections import defaultdict

import httpx

from benchmarks.shapes import CHURN
from benchmarks.stages import workers_of
from benchmarks.workload import workload
from pipeline.local import ports

_ROWS_PER_SECOND = 300
_SAMPLE_SECONDS = 5
_PARTS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    deadline = parser.parse_args().minutes * 60

    samples: defaultdict[int, list[tuple[float, int]]] = defaultdict(list)
    with workload(shape=CHURN) as load, httpx.Client(trust_env=False) as client:
        port = ports.choose(avoid=())
        with load.running(LINEAGE_METRICS_PORT=str(port)) as run:
            with load.writing(_ROWS_PER_SECOND):
                deadline += time.monotonic()
                while time.monotonic() < deadline:
                    for path in "metrics", "livez":
                        client.get(f"http://127.0.0.1:{port}/{path}").raise_for_status()
                    for process in run, *workers_of(run):
                        sample = process.memory_info().rss / 1e6, process.num_fds()
                        samples[process.pid].append(sample)
                    time.sleep(_SAMPLE_SECONDS)
            load.command("verify")

    print(f"Medians of each of {_PARTS} parts of the run. The graph equals Postgres.")
    for pid, taken in samples.items():
        size = len(taken) // _PARTS
        parts = [taken[part * size : (part + 1) * size] for part in range(_PARTS)]
        medians = [[statistics.median(of) for of in zip(*part, strict=True)] for part in parts]
        shown = "  ".join(f"{megabytes:.1f} MB, {files:.0f} files" for megabytes, files in medians)
        ratio = medians[-1][0] / medians[0][0]
        print(f"{'supervisor' if pid == run.pid else 'worker':<11}{shown}  (ratio {ratio:.2f})")


if __name__ == "__main__":
    main()
