"""A pipeline on a stack of its own, whose topic real Debezium has filled, and ways to time it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import neo4j
import psutil
import psycopg
from psycopg.conninfo import make_conninfo
from pydantic import SecretStr

from benchmarks.shapes import APPEND, BULKY, Shape
from pipeline.admin.setup.setup import setup
from pipeline.local.demo import settings_of
from pipeline.local.stack import Stack
from pipeline.postgres import marks
from pipeline.stream import samples
from pipeline.stream.cluster import Cluster

PARTITIONS = 4
WRITTEN = "MATCH ()-[r]->() WITH count(r) AS edges RETURN edges + COUNT { (:Outcome) }"
_DELETED_NODES = 500_000
_FLOWS_PER_COMMIT = 100


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mb: float  # of the largest process
    output: str = ""
    rate: float = 0  # records a second


class Workload:
    """Each name has a database, a connector and a topic. All of them share the one graph."""

    def __init__(self, stack: Stack, name: str = "lineage", shape: Shape = APPEND) -> None:
        self.stack, self.shape = stack, shape
        own = settings_of(stack)
        self.url = make_conninfo(own.require("postgres_url"), dbname=name)
        self.settings = own.model_copy(update={"name": name, "postgres_url": SecretStr(self.url)})
        self.rows = self._flows = 0
        self.memory = False
        self.env = {  # for its commands
            "LINEAGE_METRICS_PORT": "0",
            "LINEAGE_NAME": name,
            "LINEAGE_POSTGRES_URL": self.url,
        }
        self.cluster = Cluster(self.settings)
        self.driver = neo4j.GraphDatabase.driver(
            own.require("neo4j_uri"),
            auth=(own.neo4j_username, own.require("neo4j_password")),
            notifications_min_severity="OFF",
            liveness_check_timeout=1,
        )

    def set_up(
        self, partitions: int = PARTITIONS, *, memory: bool = False, history: bool = False
    ) -> None:
        """Many benchmarks amend rows or put the log back, so history is off unless asked for."""
        self.memory = memory
        if self.settings.name != "lineage":
            with psycopg.connect(self.url, dbname="lineage", autocommit=True) as postgres:
                postgres.execute(f"CREATE DATABASE {self.settings.name}".encode())
        self.wipe(schema=True)
        setup(self.settings, partitions=partitions, memory=memory, history=history)
        self.await_debezium()

    def grow_to(self, events: int) -> None:
        """Commit rows, and wait until Debezium has put them all into Kafka."""
        self.add(events - round(self._flows * self.shape.events_per_flow))
        with psycopg.connect(self.url, autocommit=True) as postgres:
            postgres.execute("VACUUM ANALYZE")
        self.await_debezium()

    def add(self, events: int) -> int:
        """Commit about that many. Returns the rows by which the tables have grown."""
        flows = self._flows + round(events / self.shape.events_per_flow)
        with psycopg.connect(self.url, autocommit=True) as postgres:
            postgres.execute("SELECT setseed(0.5)")
            before = self._count(postgres)
            while self._flows < flows:
                count = min(_FLOWS_PER_COMMIT, flows - self._flows)
                self._commit(postgres, count, final=self._flows + count == flows)
            self.rows = self._count(postgres)
        return self.rows - before

    def _count(self, postgres: psycopg.Connection) -> int:
        counts = (f"(SELECT count(*) FROM lineage.{table})" for table in self.shape.tables)
        return int(postgres.execute(f"SELECT {' + '.join(counts)}".encode()).fetchall()[0][0])

    @contextmanager
    def mapping(self, tables: dict[str, Any]) -> Iterator[None]:
        """For the commands that start meanwhile."""
        with mock.patch.dict(self.env, LINEAGE_TABLES=json.dumps(tables)):
            yield

    def _commit(self, postgres: psycopg.Connection, flows: int, *, final: bool = False) -> None:
        given = {"first": self._flows, "last": self._flows + flows - 1, "final": final}
        with postgres.transaction():
            for statement in self.shape.statements:
                postgres.execute(statement.encode(), given)
        self._flows += flows

    def await_debezium(self) -> None:
        """Until a new mark is at the end of every partition."""
        with psycopg.connect(self.url, autocommit=True) as postgres:
            first, waiting = None, set(self.ends())
            while waiting:
                stamp = marks.stamp(postgres, self.settings.name)
                first = first or stamp
                time.sleep(0.5)
                for record in samples.latest(self.settings, self.cluster):
                    source = json.loads(record.value() or b"")["source"]
                    if source["table"] == "marks" and source["ts_us"] >= first:
                        waiting.discard(record.partition())

    def ends(self) -> dict[int, int]:
        return self.cluster.ends(range(self.cluster.changes().partitions))

    @contextmanager
    def writing(self, events_per_second: float, flows_at_once: int = 1) -> Iterator[None]:
        stop = threading.Event()

        def write() -> None:
            due = time.monotonic()
            with psycopg.connect(self.url, autocommit=True, prepare_threshold=None) as postgres:
                while not stop.wait(max(due - time.monotonic(), 0)):
                    due += flows_at_once * self.shape.events_per_flow / events_per_second
                    self._commit(postgres, flows_at_once)

        with ThreadPoolExecutor(1) as pool:
            writer = pool.submit(write)
            try:
                yield
            finally:
                stop.set()
            writer.result()

    def cypher(self, query: str, **parameters: object) -> list[neo4j.Record]:
        with self.driver.session(database=self.settings.neo4j_database) as session:
            return list(session.run(query, parameters))  # type: ignore[arg-type]

    def wipe(self, *, schema: bool = False) -> None:
        """Everything, checkpoints included. A small graph is deleted, which keeps Neo4j warm."""
        if self.cypher("MATCH (n) RETURN count(n)")[0][0] > _DELETED_NODES:
            self.stack.stop("neo4j", kill=True)
            shutil.rmtree(self.stack.data_dir("neo4j"))
            self.stack.start("neo4j")
            return
        for kind, show in (("CONSTRAINT", "CONSTRAINTS"), ("INDEX", "INDEXES")) * schema:
            for (name,) in self.cypher(
                f"SHOW {show} YIELD name, type WHERE type <> 'LOOKUP' RETURN name"
            ):
                self.cypher(f"DROP {kind} `{name}`")
        at_once = 20 if self.shape is BULKY else 20_000  # a delete holds what it removes
        for match in ("MATCH ()-[x]->()", "MATCH (x)"):
            self.cypher(f"{match} CALL (x) {{ DELETE x }} IN TRANSACTIONS OF {at_once} ROWS")

    def start(self, *arguments: str, **env: str) -> psutil.Popen:
        """A `lineage` command in the background. Its errors go to our standard error."""
        command = [sys.executable, "-m", "pipeline", *arguments]
        return psutil.Popen(command, env=self.environment() | {"LINEAGE_LOG_LEVEL": "error"} | env)

    @contextmanager
    def running(self, workers: int = 2, **env: str) -> Iterator[psutil.Popen]:
        """`lineage run`, once all its workers have partitions."""
        run = self.start("run", "--workers", str(workers), **env)
        try:
            while [bool(one.partitions) for one in self.cluster.members()] != [True] * workers:
                if run.poll() is not None:
                    raise SystemExit("lineage run has stopped")
                time.sleep(0.1)
            yield run
        finally:
            run.terminate()
            run.wait()

    def environment(self) -> dict[str, str]:
        outside = {k: v for k, v in os.environ.items() if not k.startswith("LINEAGE_")}
        return outside | self.stack.env() | self.env

    def command(self, *arguments: str) -> Measured:
        """Time a whole `lineage` command, its start-up included. It must succeed."""
        env = self.environment()
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            began, peak = time.perf_counter(), 0.0
            process = psutil.Popen(
                [sys.executable, "-m", "pipeline", *arguments], env=env, stdout=out, stderr=err
            )
            while True:
                with suppress(psutil.Error):
                    peak = max(peak, peak_mb([process, *process.children()]))
                with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                    code = process.wait(0.2)
                    break
            seconds = time.perf_counter() - began
            out.seek(0)
            err.seek(0)
            if code != 0:
                raise SystemExit(f"lineage {' '.join(arguments)} failed:\n{out.read()}{err.read()}")
            return Measured(seconds, peak, out.read())

    def stream(self, workers: int) -> Measured:
        return self.command("run", "--workers", str(workers), "--until-caught-up")

    def compare(self, command: str) -> Measured:
        """`verify` or `rebuild`, which must account for every row."""
        measured = self.command(command, "--json")
        compared = sum(t["graph"]["elements"] for t in json.loads(measured.output)["tenants"])
        if compared < self.rows:  # derived edges come on top
            raise SystemExit(f"{command} saw {compared} of {self.rows} rows")
        return measured


def peak_mb(processes: list[psutil.Process]) -> float:
    """The most that any of them has held. Only Linux remembers; elsewhere it is what they hold."""
    peaks = [process.memory_info().rss for process in processes]
    for process in processes:
        with suppress(OSError, IndexError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks.append(int(status.split("VmHWM:")[1].split()[0]) * 1024)
    return max(peaks) / 1e6


@contextmanager
def services(note: Callable[[str], None] = print) -> Iterator[Stack]:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with tempfile.TemporaryDirectory(prefix="lineage-bench-") as home:
        stack = Stack(Path(home), progress=note)
        try:
            stack.up()
            yield stack
        finally:
            stack.erase()


@contextmanager
def workload(
    note: Callable[[str], None] = print, shape: Shape = APPEND, *, history: bool = False
) -> Iterator[Workload]:
    with services(note) as stack:
        made = Workload(stack, shape=shape)
        with made.driver:
            made.set_up(history=history)
            yield made
