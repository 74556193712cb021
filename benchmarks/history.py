"""What history costs: the graph's rate, how fast it seals, its bytes, and the memory of checks."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import psutil
import psycopg
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.month import Month
from benchmarks.stages import held, sealers_of, workers_of
from benchmarks.streaming import from_the_start
from benchmarks.workload import Workload, workload
from pipeline.bookkeeping.freshness import read_freshness
from pipeline.bookkeeping.waiting import wait_until_projected
from pipeline.evidence.history import waiting
from pipeline.graph.connection import Graph
from pipeline.limits import within
from pipeline.postgres import duties, history, marks
from pipeline.postgres.connection import connect, scalar

_TENANTS = "abcd"  # one for each partition
_ROWS_PER_FLOW = 21
_LIVE_RATE, _LIVE_SECONDS = 5_000, 60
_SEALED = "SELECT coalesce(sum(size), 0)::bigint FROM lineage.history_logs"
_AGE = "SELECT extract(epoch FROM now() - sealed_through)::float FROM lineage.history"
_FROM_NOTHING = """TRUNCATE lineage.history_logs, lineage.history_leaves;
    UPDATE lineage.history SET is_on = true, offsets = '{}', marks = '{}', pipeline = NULL,
        survey = NULL, sealed_through = NULL"""
# Past the connector's snapshot, which would count as a gap when it is read again.
_BEGIN = "UPDATE lineage.history SET since = clock_timestamp()"


def turn(load: Workload, run: psutil.Popen, *, sealing: bool) -> float:
    """The graph's rate. With `sealing`, the sealer starts on the same backlog at the same time."""
    with connect(load.settings) as postgres:
        postgres.execute(history.switch_statement(False))  # type: ignore[arg-type]
        within(60, lambda: not duties.is_taken(postgres, duties.Duty.SEALING))
        beside = []
        if sealing:
            postgres.execute(_FROM_NOTHING)
            within(60, lambda: duties.is_taken(postgres, duties.Duty.SEALING), 0.01)
            beside = within(60, lambda: sealers_of(run))
            beside[0].suspend()
        seconds = from_the_start(load, workers_of(run) + beside, wipe=True).seconds
        if sealing:
            print(f"  {scalar(postgres, _SEALED) / seconds:,.0f} changes/s sealed meanwhile")
        waiting.catch_up(load.settings)
    return sum(load.ends().values()) / seconds


def fill(load: Workload, run: psutil.Popen, pairs: int) -> None:
    ratios = []
    for pair in range(-1, pairs):  # the first warms Neo4j up
        order = (True, False) if pair % 2 else (False, True)
        rates = {sealing: turn(load, run, sealing=sealing) for sealing in order}
        print(f"  {rates[True]:,.0f} events/s with, {rates[False]:,.0f} without", flush=True)
        ratios += [rates[True] / rates[False]] * (pair >= 0)
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"The graph's rate, with ÷ without: {statistics.median(ratios):.2f} ({spread})")


def alone(load: Workload) -> None:
    with connect(load.settings) as postgres:
        postgres.execute(_FROM_NOTHING)
        began = time.perf_counter()
        waiting.catch_up(load.settings)
        seconds, count = time.perf_counter() - began, scalar(postgres, _SEALED)
        size = scalar(postgres, "SELECT pg_total_relation_size('lineage.history_leaves')")
        rows = scalar(
            postgres,
            """SELECT pg_total_relation_size('lineage.outcomes')
            + pg_total_relation_size('lineage.agent_lineage_links')""",
        )
    print(f"Sealing alone: {count / seconds:,.0f} changes/s")
    print(f"Bytes per change, with indexes: {size / count:,.0f}; its row has {rows / count:,.0f}")


def live(load: Workload, where: str) -> None:
    """How old the latest claims of history and of the graph are, under a steady load."""
    lags: dict[str, list[float]] = {"history": [], "the graph": []}
    with (
        connect(load.settings) as postgres,
        Graph(load.settings) as graph,
        load.writing(_LIVE_RATE, flows_at_once=10),
    ):
        began, first = time.monotonic(), scalar(postgres, _SEALED)
        while time.monotonic() < began + _LIVE_SECONDS:
            marks.stamp(postgres, load.settings.name)
            time.sleep(1)
            lags["history"].append(scalar(postgres, _AGE))
            with graph.reading() as tx:
                lags["the graph"].append(time.time() - read_freshness(tx).through / 1e6)
        rate = (scalar(postgres, _SEALED) - first) / (time.monotonic() - began)
    print(f"Live, {where}: {rate:,.0f} changes/s sealed")
    for name, own in lags.items():
        print(f"  {name}: {statistics.median(own):.1f} s behind, and {own[-1]:.1f} s at the end")


def memory(load: Workload, rows: int) -> None:
    key = Ed25519PrivateKey.generate()
    pem, formats = serialization.Encoding.PEM, serialization
    with tempfile.TemporaryDirectory() as folder:
        private, public, bundle = (Path(folder, name) for name in ("key", "key.pub", "bundle.zip"))
        private.write_bytes(
            key.private_bytes(pem, formats.PrivateFormat.PKCS8, formats.NoEncryption())
        )
        public.write_bytes(
            key.public_key().public_bytes(pem, formats.PublicFormat.SubjectPublicKeyInfo)
        )
        for tenant, count in ("small", rows // 10), ("large", rows):
            write(load, tenant, count)
            for command in (
                ("history", "verify", "--tenant", tenant),
                ("audit", "bundle", "--tenant", tenant, "--key", str(private), "-o", str(bundle)),
                ("audit", "check-bundle", str(bundle), "--public-key", str(public)),
            ):
                took = load.command(*command)
                print(
                    f"{command[1]} of {count:,} rows: {took.seconds:.1f} s, {took.peak_mb:.0f} MB"
                )
            print(f"The bundle has {bundle.stat().st_size / count:.0f} bytes for each row")


def write(load: Workload, tenant: str, rows: int) -> None:
    with psycopg.connect(load.url, autocommit=True) as postgres:
        Month(rows // _ROWS_PER_FLOW, tenant).write(postgres)
    with Graph(load.settings) as graph:
        wait_until_projected(load.settings, graph)
    waiting.catch_up(load.settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--checked-rows", type=int, default=500_000, help="0 leaves that out")
    parser.add_argument("--pairs", type=int, default=5, help="0 leaves that out")
    given = parser.parse_args()
    with workload(history=True) as load:
        with connect(load.settings) as postgres:
            postgres.execute(_BEGIN)
        with load.running() as run:
            for tenant in _TENANTS:
                write(load, tenant, given.rows // len(_TENANTS))
            if given.pairs:
                fill(load, run, given.pairs)
        alone(load)
        with load.running() as run:
            live(load, "with everything on this machine")
            waiting.catch_up(load.settings)
            with held(workers_of(run)):
                live(load, "with the workers held")
            if given.checked_rows:
                memory(load, given.checked_rows)


if __name__ == "__main__":
    main()
