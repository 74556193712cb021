"""Commit to graph. Rows pile up in Postgres's log, and then every stage works on them at once."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil
import psycopg

from benchmarks.figures import Figures
from benchmarks.stages import cpu_seconds, held, sealers_of, workers_of
from benchmarks.workload import Workload

_PATIENCE, _PAUSE = 600, 0.05
_SENDER = "SELECT active_pid FROM pg_replication_slots WHERE slot_name = %s"
_PROJECTED = "MATCH (c:LineageCheckpoint) RETURN sum(c.next_offset)"
_SEALED = "SELECT coalesce(sum(size), 0) FROM lineage.history_logs"


@dataclass(frozen=True)
class Turn:
    rates: dict[str, float]  # rows a second, until each place had all of them
    cpu: dict[str, float]  # microseconds a row, by stage


def turn(
    load: Workload, run: psutil.Popen, rows: int, *, graph: bool = True, history: bool = True
) -> Turn:
    """What is switched off stands still meanwhile, and catches up before this returns."""
    workers, sealers = workers_of(run), sealers_of(run)
    with psycopg.connect(load.url, autocommit=True) as postgres:
        counters: dict[str, Callable[[], int]] = {
            "Kafka": lambda: sum(load.ends().values()),
            "graph": lambda: load.cypher(_PROJECTED)[0][0],
            "history": lambda: postgres.execute(_SEALED).fetchall()[0][0],
        }
        sender = psutil.Process(postgres.execute(_SENDER, (load.settings.slot,)).fetchall()[0][0])
        before = {place: count() for place, count in counters.items()}

        def arrival(place: str) -> float:
            """Kafka's offsets also count marks, which are a few records in a turn."""
            deadline = time.monotonic() + _PATIENCE
            while counters[place]() < before[place] + added:
                if time.monotonic() > deadline:
                    raise SystemExit(f"The rows did not arrive: {place}")
                time.sleep(_PAUSE)
            return time.perf_counter()

        with held([*workers * (not graph), *sealers * (not history)]):
            with held([sender]):
                added = load.add(rows)
                spent = cpu_seconds(load.stack, workers=workers, sealer=sealers)
                began = time.perf_counter()
            places = ["graph", *["history"] * history] if graph else ["Kafka"]
            rates = {place: added / (arrival(place) - began) for place in places}
            now = cpu_seconds(load.stack, workers=workers, sealer=sealers)
        for place in counters:
            arrival(place)
    return Turn(rates, {name: (now[name] - spent[name]) / added * 1e6 for name in now})


def limit(figures: Figures) -> str:
    """What holds the whole way back, in a sentence or two."""
    costs = {
        name[7:-9]: figures.median(name) for name in figures.runs if name.startswith("CPU of ")
    }
    total, largest = sum(costs.values()), max(costs, key=costs.__getitem__)
    busy = total * figures.median("Commit to graph and history (rows/s)") / 1e6
    return (
        f"A row takes {total:.0f} µs of CPU in all, of which {largest} has the most "
        f"({costs[largest] / total:.0%}). That keeps {busy:.1f} of {os.cpu_count()} cores busy."
    )
