import errno
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pipeline.bookkeeping import repair_queue
from pipeline.changes.mapping import REFERENCE, Field, TableMapping
from pipeline.changes.marks import Repair
from pipeline.errors import CannotRun, TryLater
from pipeline.evidence.erasure.forget import forget
from pipeline.evidence.scopes import Scope
from pipeline.graph.connection import Graph
from pipeline.postgres import marks, rows
from pipeline.postgres.connection import connect
from pipeline.projections.checks import tenant_of
from pipeline.reconcile import refill
from pipeline.reconcile.rewrite import rewrite
from pipeline.reconcile.sides import open_sides, open_source
from pipeline.reconcile.verify import rebuild
from tests.support.proxy import Proxy
from tests.support.rig import free_port
from tests.support.waiting import until


def test_it_needs_no_kafka_and_gives_the_live_digests(fresh):
    fresh.fill(300)
    fresh.catch_up()
    live = fresh.digests()
    fresh.wipe_neo4j()
    behind = fresh.cli("verify", "--json").json
    assert (behind["counts"], behind["caught_up"]) == ({"missing": 596}, False)
    closed = f"127.0.0.1:{free_port()}"
    assert (
        fresh.ok("rebuild", "--json", LINEAGE_KAFKA_BOOTSTRAP_SERVERS=closed).json["tenants"]
        == live
    )
    fresh.assert_graph_equals_rows()


def test_it_fills_in_what_is_missing_and_repeats_nothing_that_a_worker_has_brought(fresh):
    fresh.fill(40)
    fresh.catch_up()
    live, seen = fresh.graph(), []
    assert rebuild(fresh.settings, progress=lambda *_: seen.append(fresh.graph())).ok
    assert seen == [live] * max(len(seen), 1)
    fresh.cypher("MATCH ()-[r]->() DELETE r")
    assert rebuild(fresh.settings).ok
    fresh.assert_graph_equals_rows()


def test_the_scan_of_keys_gives_what_the_rows_have(fresh):
    for number, tenant in enumerate(["a", "", None, " Zoë ", "é" * 5000]):
        fresh.outcome(f"o{number}", tenant=tenant, status="other")
        fresh.link("o0", "o1", tenant=tenant)
    fresh.agent("one")
    with open_source(fresh.settings, REFERENCE) as source:
        mapping = TableMapping("outcomes", "outcomes", {"tenant_id": Field(("status",))})
        for one in *source.tables.values(), replace(source.tables["outcomes"], mapping=mapping):
            whole, keys = (
                [(one.table.key_of(row), tenant_of(row)) for row in scan(source.postgres, one)]
                for scan in (rows.scan, rows.scan_keys)
            )
            assert keys == whole != []


def test_a_row_that_changed_after_its_key_was_listed_is_written_as_it_is_now(fresh):
    for name in "gone", "changed", "same", "not asked for":
        fresh.outcome(name, status="old")
    fresh.sql("DELETE FROM outcomes WHERE outcome_id = 'gone'")
    fresh.sql("UPDATE outcomes SET status = 'new' WHERE outcome_id = 'changed'")
    with Graph(fresh.settings) as graph, open_sides(fresh.settings, REFERENCE, graph) as sides:
        written = rewrite(sides, sides.tables["outcomes"], ["gone", "changed", "same"])
    assert written.keys() == {"changed", "same"}
    held = fresh.cypher("MATCH (n:Outcome) RETURN n.outcome_id, n.status")
    assert dict(held) == {"changed": "new", "same": "old"}


def test_it_agrees_with_verify_on_a_key_that_a_child_table_has_too(fresh):
    fresh.sql("CREATE TABLE child () INHERITS (outcomes)")
    fresh.outcome("x", status="parent's")
    fresh.sql("INSERT INTO child (outcome_id, tenant_id) VALUES ('w', 'a'), ('x', 'a')")
    assert fresh.digests("rebuild") == fresh.digests()


@pytest.mark.parametrize("command", [rebuild, partial(forget, scope=Scope("a"))])
@pytest.mark.extra
def test_a_table_can_be_altered_while_its_rows_are_worked_through(fresh, command, monkeypatch):
    fresh.stop_connector()
    fresh.sql(  # more keys than the sockets hold, or Postgres would be done with them anyway
        "INSERT INTO outcomes (outcome_id, tenant_id) "
        "SELECT i || repeat('x', 1000), 'a' FROM generate_series(1, 25000) i"
    )
    monkeypatch.setattr(refill, "CHUNK", 100)

    def alter(stage, _):
        fresh.sql("SET lock_timeout = '20s'; ALTER TABLE outcomes ADD COLUMN more int")
        raise TryLater("altered")

    with pytest.raises(TryLater, match="altered"):
        command(fresh.settings, progress=alter)


def test_a_full_disk_is_named(fresh, monkeypatch):
    fresh.fill(40)
    full = OSError(errno.ENOSPC, "No space left on device")
    monkeypatch.setattr(tempfile, "TemporaryFile", Mock(side_effect=full))
    with pytest.raises(CannotRun, match=r"No space left on device\. Point TMPDIR at"):
        rebuild(fresh.settings)


@pytest.mark.extra
def test_an_interrupted_one_holds_freshness_back_and_can_be_run_again(fresh):
    fresh.fill(3000)
    fresh.catch_up()
    fresh.cypher("MATCH (n:Outcome) SET n.status = 'forged'")
    with Proxy(int(conninfo_to_dict(fresh.url)["port"])) as slow:
        slow.throttle(500_000, cap=150_000)
        process = fresh.spawn(
            "rebuild", LINEAGE_POSTGRES_URL=make_conninfo(fresh.url, port=slow.port)
        )
        until(lambda: fresh.cypher("MATCH (n:Outcome {status: 'success'}) RETURN n LIMIT 1"))
        assert fresh.ok("trace", "o8", "--tenant", "d", "--json").json["branch_count"] == 2
        process.kill()
    assert fresh.idle_status()["pending_repairs"] == 1
    fresh.ok("rebuild")
    assert fresh.idle_status()["pending_repairs"] == 0
    fresh.assert_graph_equals_rows()


def test_nothing_is_swept_on_the_word_of_a_source_that_may_be_wrong(fresh):
    fresh.fill(40)
    fresh.catch_up()
    whole = fresh.graph()

    def refused(message, **env):
        for command in "rebuild", "verify --repair":
            result = fresh.cli(*command.split(), **env)
            assert (result.code, message in result.err) == (2, True), result
        assert fresh.graph() == whole

    fresh.sql(f"CREATE ROLE {fresh.name} LOGIN PASSWORD 'p' IN ROLE pg_read_all_data")
    fresh.sql("ALTER TABLE outcomes ENABLE ROW LEVEL SECURITY")
    limited = {"LINEAGE_POSTGRES_URL": make_conninfo(fresh.url, user=fresh.name, password="p")}
    refused("Row-level security may hide rows of public.outcomes", **limited)
    assert "BYPASSRLS" in fresh.cli("setup", **limited).err

    refused("Run `lineage setup`, or check", LINEAGE_POSTGRES_URL=fresh.admin_url)

    fresh.stop_connector()
    fresh.reconnect()
    fresh.on_server(f"CREATE DATABASE {fresh.name}_copy TEMPLATE {fresh.name}")
    copy = make_conninfo(fresh.url, dbname=f"{fresh.name}_copy")
    refused(f"streams the database {fresh.name}", LINEAGE_POSTGRES_URL=copy)
    fresh.on_server(f"DROP DATABASE {fresh.name}_copy")

    fresh.sql("TRUNCATE outcomes, agent_lineage_links")
    refused("looks like the wrong database")
    (mark,) = fresh.sql("SELECT DISTINCT source FROM lineage.marks")
    fresh.sql("UPDATE lineage.marks SET source = gen_random_uuid()")
    refused("built from another Postgres database")

    fresh.sql("UPDATE lineage.marks SET source = %s", mark["source"])
    fresh.ok("rebuild", "--force")
    assert fresh.graph() == ([], [])


@pytest.mark.extra
def test_a_commit_that_reached_the_graph_before_postgres_shows_it_is_not_undone(fresh):
    """Waiting for a synchronous standby that never comes keeps a commit streamed but invisible."""
    fresh.start_worker()
    fresh.outcome("x", status="old")
    fresh.wait()

    def update():
        with psycopg.connect(fresh.url, autocommit=True) as writer:
            writer.execute("SET synchronous_commit = on")
            writer.execute("UPDATE outcomes SET status = 'new'")

    def configure(*changes):
        for change in (*(f"ALTER SYSTEM {c}" for c in changes), "SELECT pg_reload_conf()"):
            fresh.on_server(change)

    waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    with ThreadPoolExecutor() as pool:
        try:
            configure("SET synchronous_commit = local", "SET synchronous_standby_names = 'nobody'")
            until(lambda: fresh.sql("SHOW synchronous_commit")[0]["synchronous_commit"] == "local")
            pool.submit(update)
            until(lambda: fresh.sql(waiting) and fresh.node("x")["status"] == "new")
            process = fresh.spawn("rebuild")
            until(lambda: fresh.node("x")["status"] == "old")
        finally:
            configure("RESET synchronous_standby_names", "RESET synchronous_commit")
    assert process.wait(60) == 0, process.log
    assert fresh.node("x")["status"] == "new"


def test_rows_that_change_after_it_wrote_them_are_no_finding_when_no_worker_follows(fresh):
    """As when Kafka is away: nothing brings the newer rows, so waiting for a mark cannot help."""
    fresh.fill(40)
    agent = {"source_type": "agent", "source_id": "one"}
    fresh.outcome("x", **agent)

    def write_on(stage, _):
        fresh.sql("UPDATE outcomes SET summary = %s", f"{stage} {uuid.uuid4()}")
        fresh.link("x", "x", "escalated-to")

    report = rebuild(fresh.settings, progress=write_on)
    assert (report.counts, report.caught_up, report.unsettled) == ({}, False, 0)
    assert all(tenant.postgres == tenant.graph for tenant in report.tenants)


def test_it_leaves_a_newer_request_queued_and_lists_rows_that_no_partition_writes(fresh):
    fresh.fill(8)
    fresh.outcome("nobody's", tenant=None)
    asked = []

    def ask_again(stage, _):
        if stage == "projecting agent_lineage_links" and not asked:
            lost = Repair(reason="the slot was lost")
            with Graph(fresh.settings) as graph, connect(fresh.settings) as postgres:
                asked.append(marks.stamp(postgres, fresh.name, lost))
                graph.write(lambda tx: repair_queue.enqueue(tx, lost, held_at=0, due=asked[0]))

    report = rebuild(fresh.settings, progress=ask_again)
    assert [(f.kind, f.key) for f in report.findings] == [("unprojectable", "nobody's")]
    assert fresh.idle_status()["pending_repairs"] == 1
