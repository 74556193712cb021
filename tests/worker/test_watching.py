"""What an operator sees of `lineage run`: metrics, probes, logs and the supervisor."""

import json
import re
import sys
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from pipeline.cli import main
from pipeline.errors import CannotRun
from pipeline.telemetry import metrics
from pipeline.worker.run.children import Restarts
from pipeline.worker.run.watch import watch
from tests.support.probes import Watched
from tests.support.proxy import Proxy
from tests.support.waiting import until

PRIVATE = "a-private-word"


def test_the_docs_table_has_every_metric_with_its_labels():
    declared = {}
    for metric in vars(metrics).values():
        if isinstance(metric, metrics.Reading):
            declared[next(metric.collect()).name] = []
        elif isinstance(metric, metrics.Counter | metrics.Gauge | metrics.Histogram):
            suffix = "_total" if isinstance(metric, metrics.Counter) else ""
            declared[metric.describe()[0].name + suffix] = list(metric._labelnames)
    page = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    rows = re.findall(r"(?m)^\| `(lineage_\w+)` \|([^|]*)\|", page)
    assert {name: re.findall(r"`(\w+)`", labels) for name, labels in rows} == declared


@pytest.mark.extra
def test_two_workers_have_one_endpoint_are_replaced_and_end_with_their_supervisor(fresh):
    run = Watched(fresh, "--workers", "2")
    members = fresh.balanced(2)
    until(lambda: run.passes("/readyz"))
    fresh.fill(40)
    until(lambda: run.value("lineage_events_total", table="outcomes") == 40)
    events = run.samples("lineage_events_total", table="outcomes")
    assert {sample.labels["worker"] for sample in events} == {"0", "1"}
    assert all(sample.name.startswith("lineage_") for sample in run.samples())
    assert run.value("lineage_build_info") == run.value("lineage_ready") == 1
    count, seconds = (run.value(f"lineage_commit_to_graph_seconds_{s}") for s in ("count", "sum"))
    assert 0 < seconds / count < 600  # in seconds, and counted from the commit

    def each_partition_once():
        lags = run.samples("lineage_lag_records"), run.samples("lineage_lag_seconds")
        return all(sorted(s.labels["partition"] for s in lag) == list("0123") for lag in lags)

    until(each_partition_once)
    run.workers()[0].kill()
    until(lambda: not run.passes("/readyz"))
    assert run.passes("/livez")
    until(lambda: fresh.balanced(2).keys() != members.keys())
    assert run.value("lineage_worker_restarts_total") == 1

    fresh.start_worker()
    fresh.balanced(3)
    until(lambda: len(run.samples("lineage_lag_records")) < 4)
    assert len(run.samples("lineage_lag_seconds")) < 4
    assert run.value("lineage_rebalances_total", kind="revoked") >= 1
    fresh.fill(40, prefix="more")
    fresh.converges()
    orphans = run.workers()
    run.process.kill()
    until(lambda: all(not o.is_running() or o.status() == "zombie" for o in orphans))


@pytest.mark.extra
def test_without_neo4j_a_worker_is_alive_but_not_ready_and_its_lag_grows(fresh):
    with Proxy(urlsplit(fresh.env["NEO4J_URI"]).port) as proxy:
        uri = f"bolt://127.0.0.1:{proxy.port}"
        run = Watched(fresh, NEO4J_URI=uri, LINEAGE_LOG_LEVEL="debug", LINEAGE_LIVENESS_TIMEOUT=3)
        fresh.outcome(PRIVATE, summary=PRIVATE, status=PRIVATE)
        fresh.link(PRIVATE, PRIVATE, relation=PRIVATE, context={"note": PRIVATE})
        fresh.wait()
        until(lambda: run.passes("/readyz") and run.value("lineage_lag_seconds") == 0)

        proxy.refuse()
        until(lambda: "Neo4j does not answer" in run.get("/readyz").text)
        for outcome_id in "xyz":
            fresh.outcome(outcome_id)
        until(lambda: run.value("lineage_lag_seconds", partition="1") > 4)
        fresh.fill(40)  # by now the partition is paused
        until(lambda: run.value("lineage_lag_records", partition="1") >= 22)
        until(lambda: run.passes("/livez"), timeout=3)
        assert (run.get("/readyz").status_code, run.value("lineage_ready")) == (503, 0)
        assert run.get("/healthz").status_code == 404

        proxy.admit()
        until(lambda: run.passes("/readyz") and run.value("lineage_lag_records") == 0)
        assert run.value("lineage_lag_seconds", partition="1") < 4
        run.process.stop()

    first = {line["event"]: line for line in reversed(run.lines())}
    for event in "projecting", "applied", "dead letter":
        assert first[event]["topic"] == fresh.topic
        assert {type(first[event][name]) for name in ("partition", "offset")} == {int}
    assert first["dead letter"]["reason"] == "unknown-relation"
    postgres_password = psycopg.conninfo.conninfo_to_dict(fresh.url)["password"]
    for secret in PRIVATE, postgres_password, fresh.env["NEO4J_PASSWORD"]:
        assert secret not in run.process.log


@pytest.mark.extra
def test_a_loop_that_is_stuck_fails_liveness_and_its_supervisor_replaces_it(fresh):
    with Proxy(urlsplit(fresh.env["NEO4J_URI"]).port) as proxy:
        uri = f"bolt://127.0.0.1:{proxy.port}"
        run = Watched(fresh, "--workers", "2", NEO4J_URI=uri, LINEAGE_LIVENESS_TIMEOUT=8)
        fresh.balanced(2)
        until(lambda: run.passes("/readyz"))
        before, over = set(run.workers()), threading.Event()
        proxy.on_commit(lambda _: over.wait(120) and False)  # its other threads go on
        fresh.outcome("x")
        until(lambda: "stuck" in run.get("/livez").text)
        assert not run.passes("/readyz")
        until(lambda: len(set(run.workers()) - before) == 1)
        over.set()
        until(lambda: run.passes("/livez") and run.passes("/readyz"))
        fresh.converges()


def test_the_pipelines_gauges_follow_it_and_go_with_their_service(fresh):
    def read(**changes):
        stop = threading.Event()
        stop.wait = lambda _: stop.set()
        watch(fresh.settings.model_copy(update=changes), stop)
        return {
            (sample.name.removeprefix("lineage_"), *sample.labels.values()): sample.value
            for family in metrics.COMMAND.collect()
            for sample in family.samples
        }

    began = time.time()
    fresh.outcome("x")
    fresh.outcome("bad", None)
    fresh.link("x", "y", relation="no such")
    fresh.catch_up()
    found = read()
    assert began < found["complete_through_timestamp_seconds",] < time.time()
    assert (found["open_dead_letters",], found["pending_repairs",]) == (2, 0)
    assert (found["partitions",], found["slot_usable",]) == (4, 1)
    assert found["retained_wal_bytes",] > 0
    assert found["last_verify_timestamp_seconds",] == 0

    fresh.ok("dlq", "dismiss", fresh.letters()[0]["id"])
    fresh.cypher("MATCH (n:Outcome) SET n.status = 'forged'")
    worker = fresh.start_worker()
    fresh.balanced(1)  # without one, verify cannot tell drift from lag
    assert fresh.cli("verify").code == 1
    assert fresh.cli("verify", "--tenant", "b").code == 0
    worker.stop()
    fresh.stop_connector()
    fresh.drop_slot()
    found = read()
    assert began < found["last_verify_timestamp_seconds",] < time.time()
    assert (found["last_verify_drift",], found["open_dead_letters",]) == (1, 1)
    assert found["slot_usable",] == 0

    found = read(neo4j_uri="bolt://127.0.0.1:1")
    assert (found["service_up", "neo4j"], found["service_up", "kafka"]) == (0, 1)
    assert ("last_verify_drift",) not in found


def test_restarts_back_off_until_a_worker_has_run_steadily():
    restarts = Restarts()
    assert [restarts.delay(5, crashed=False) for _ in range(7)] == [1, 2, 4, 8, 16, 30, 30]
    assert restarts.delay(600, crashed=True) == 1
    assert restarts.delay(5, crashed=True) == 2
    with pytest.raises(CannotRun, match="crashed 3 times"):
        restarts.delay(5, crashed=True)


def test_a_crash_is_one_json_line_without_the_exceptions_words(monkeypatch, capsys, tmp_path):
    def crash(*_, **__):
        raise ValueError(PRIVATE)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pipeline.worker.run.supervisor.run", crash)
    monkeypatch.setattr(sys, "argv", ["lineage", "run"])
    with pytest.raises(SystemExit, match="2"):
        main()
    logged = capsys.readouterr().err
    assert PRIVATE not in logged
    assert json.loads(logged)["exception"] == "builtins.ValueError"
    assert json.loads(logged)["traceback"][-1].endswith("in crash")
