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

import neo4j
import psutil
import psycopg

from pipeline.local.demo import settings_of
from pipeline.local.stack import Stack
from pipeline.provision.setup import setup
from pipeline.stream.cluster import Cluster

PARTITIONS = 4
_DELETED_NODES = 500_000
# Flows of ten outcomes over 16 tenants. Each has nine links, and on average 2.67 more for fan-in.
_ROWS = """
WITH steps AS (
    SELECT flow, step, 'tenant-' || flow %% 16 AS tenant, md5('flow' || flow)::uuid AS correlation,
        timestamptz '2026-08-01Z' + (flow * 10 + step) * interval '1.234567 s' AS moment
    FROM generate_series(%(first)s::int, %(last)s::int) flow, generate_series(0, 9) step
), outcomes AS (
    INSERT INTO lineage.outcomes (outcome_id, tenant_id, correlation_id, source_type, source_id,
                                  status, workflow_id, created_at)
    SELECT md5(flow || '/' || step)::uuid, tenant, correlation, 'agent', 'agent-' || step,
        CASE WHEN random() < 0.05 THEN 'failed' ELSE 'success' END, 'wf-' || flow %% 20, moment
    FROM steps RETURNING 1
)
INSERT INTO lineage.agent_lineage_links (id, tenant_id, source_id, target_id, relation, context,
                                         created_at)
SELECT md5(flow || '/' || step || '/' || back)::uuid, tenant, md5(flow || '/' || step - back)::uuid,
    md5(flow || '/' || step)::uuid,
    (ARRAY['invoked', 'contributed-to', 'escalated-to', 'governed-by'])[1 + (random() * 3)::int],
    jsonb_build_object('correlation_id', correlation), moment
FROM steps, generate_series(1, 2) back
WHERE back <= step AND (back = 1 OR (flow + step) %% 3 = 0)
    AND (SELECT count(*) FROM outcomes) > 0  -- so that the outcomes are written first
"""
_CHURN = [
    """UPDATE lineage.outcomes SET status = 'denied', ended_at = now()
    WHERE outcome_id = md5(%(flow)s - 20 || '/3')::uuid::text""",
    """DELETE FROM lineage.outcomes WHERE outcome_id = md5(%(flow)s - 40 || '/5')::uuid::text""",
    """DELETE FROM lineage.agent_lineage_links WHERE id = md5(%(flow)s - 40 || '/5/1')::uuid""",
    # Now and then, a change that takes a repair.
    """UPDATE lineage.outcomes SET tenant_id = 'moved'
    WHERE %(flow)s %% 50 = 0 AND outcome_id = md5(%(flow)s - 60 || '/7')::uuid::text""",
]
ROWS_PER_FLOW = 10 + 9 + 8 / 3


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mb: float  # of the largest process
    output: str


class Workload:
    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self.settings = settings_of(stack)
        self.rows = self._flows = 0
        self.env = {"LINEAGE_METRICS_PORT": "0"}  # for its commands
        self.driver = neo4j.GraphDatabase.driver(
            self.settings.require("neo4j_uri"),
            auth=(self.settings.neo4j_username, self.settings.require("neo4j_password")),
            notifications_min_severity="OFF",
        )

    def grow_to(self, rows: int) -> None:
        """Commit rows, and wait until Debezium has put them all into Kafka."""
        flows = round(rows / ROWS_PER_FLOW)
        with psycopg.connect(self.settings.require("postgres_url"), autocommit=True) as postgres:
            postgres.execute("SELECT setseed(0.5)")
            for first in range(self._flows, flows, 100):
                postgres.execute(_ROWS, {"first": first, "last": min(first + 100, flows) - 1})
            self._flows = flows
            postgres.execute("VACUUM ANALYZE")
            self.rows = postgres.execute(
                "SELECT (SELECT count(*) FROM lineage.outcomes) + count(*) "
                "FROM lineage.agent_lineage_links"
            ).fetchall()[0][0]
        cluster = Cluster(self.settings)
        while sum(cluster.ends(range(PARTITIONS)).values()) < self.rows:
            time.sleep(0.5)

    def wipe(self) -> None:
        """Everything, checkpoints included. A small graph is deleted, which keeps Neo4j warm."""
        nodes = self.driver.execute_query("MATCH (n) RETURN count(n)").records[0][0]
        if nodes > _DELETED_NODES:
            self.stack.stop("neo4j", kill=True)
            shutil.rmtree(self.stack.data_dir("neo4j"))
            self.stack.start("neo4j")
            return
        with self.driver.session() as session:
            for match in ("MATCH ()-[x]->()", "MATCH (x)"):
                query = f"{match} CALL (x) {{ DELETE x }} IN TRANSACTIONS OF 20000 ROWS"
                session.run(query).consume()  # type: ignore[arg-type]

    def start(self, *arguments: str, **env: str) -> psutil.Popen:
        """A `lineage` command in the background. Its errors go to our standard error."""
        command = [sys.executable, "-m", "pipeline", *arguments]
        return psutil.Popen(command, env=self._environment() | {"LINEAGE_LOG_LEVEL": "error"} | env)

    def _environment(self) -> dict[str, str]:
        outside = {k: v for k, v in os.environ.items() if not k.startswith("LINEAGE_")}
        return outside | self.stack.env() | self.env

    @contextmanager
    def writing(self, rows_per_second: float, *, churn: bool = False) -> Iterator[None]:
        """Commit a flow at a time. With `churn`, earlier flows are changed and thinned."""
        stop = threading.Event()

        def write() -> None:
            due = time.monotonic()
            with psycopg.connect(self.settings.require("postgres_url"), autocommit=True) as server:
                while not stop.wait(max(due - time.monotonic(), 0)):
                    due += ROWS_PER_FLOW / rows_per_second
                    server.execute(_ROWS, {"first": self._flows, "last": self._flows})
                    for statement in _CHURN if churn else ():
                        server.execute(statement, {"flow": self._flows})
                    self._flows += 1

        with ThreadPoolExecutor(1) as pool:
            writer = pool.submit(write)
            try:
                yield
            finally:
                stop.set()
            writer.result()

    def command(self, *arguments: str) -> Measured:
        """Time a whole `lineage` command, its start-up included. It must succeed."""
        env = self._environment()
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            began, peak = time.perf_counter(), 0
            process = psutil.Popen(
                [sys.executable, "-m", "pipeline", *arguments], env=env, stdout=out, stderr=err
            )
            while True:
                with suppress(psutil.Error):
                    family = [process, *process.children()]
                    peak = max(peak, *(member.memory_info().rss for member in family))
                with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                    code = process.wait(0.2)
                    break
            seconds = time.perf_counter() - began
            out.seek(0)
            err.seek(0)
            if code != 0:
                raise SystemExit(f"lineage {' '.join(arguments)} failed:\n{out.read()}{err.read()}")
            return Measured(seconds, peak / 1e6, out.read())

    def stream(self, workers: int) -> Measured:
        return self.command("run", "--workers", str(workers), "--until-caught-up")

    def compare(self, command: str) -> Measured:
        """`verify` or `rebuild`, which must account for every row."""
        measured = self.command(command, "--json")
        compared = sum(t["graph"]["elements"] for t in json.loads(measured.output)["tenants"])
        if compared < self.rows:  # derived edges come on top
            raise SystemExit(f"{command} saw {compared} of {self.rows} rows")
        return measured


@contextmanager
def workload(note: Callable[[str], None] = print) -> Iterator[Workload]:
    with tempfile.TemporaryDirectory(prefix="lineage-bench-") as home:
        stack = Stack(Path(home), progress=note)
        try:
            stack.up()
            made = Workload(stack)
            with made.driver:
                setup(made.settings, partitions=PARTITIONS)
                yield made
        finally:
            stack.erase()
