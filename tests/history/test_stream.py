"""Sealing, whatever the stream and the processes go through."""

import json

import psutil
import pytest

from pipeline.evidence.history import waiting
from pipeline.postgres import duties
from pipeline.postgres.connection import connect
from tests.support.history import RULE, Tenant, own_tables
from tests.support.receivers import receiving
from tests.support.waiting import until

pytestmark = pytest.mark.extra


def sealers(process):
    found = psutil.process_iter(["ppid", "cmdline"])
    return [
        p for p in found if p.info["ppid"] == process.pid and "keeper" in str(p.info["cmdline"])
    ]


def send_again(rig):
    """All that the topic holds, as a connector does that has crashed."""
    for partition in range(4):
        records = rig.consume(rig.topic, partition)
        rig.produce(
            *(r.value() for r in records if b'"op":"r"' not in r.value()), partition=partition
        )


def test_repeats_replays_and_crashes_seal_nothing_twice_and_bring_back_nothing_erased(bare):
    own_tables(bare)
    shop = Tenant(bare)
    shop.refund("f")
    shop.outcome("slow", "f", "started")
    shop.update("slow", "status = 'success'")
    bare.catch_up()
    assert len(shop.leaves()) == shop.checkpoint() == 5

    worker = bare.start_worker()
    shop.outcome("again", "old", summary="marker", created_at="2020-01-01Z")
    bare.wait()
    shop.ok("forget", "--before", "1d", "--yes")
    shop.outcome("again", "new")
    size = shop.checkpoint()
    (first,) = until(lambda: sealers(worker))
    first.kill()
    send_again(bare)
    until(lambda: {*sealers(worker)} - {first})
    bare.ok("replay", "--from", "earliest", "--wipe", "--yes")
    assert (shop.findings(), shop.checkpoint(), "marker" in str(shop.leaves())) == ([], size, False)

    (second,) = sealers(worker)
    worker.kill()
    until(lambda: not second.is_running() or second.status() == psutil.STATUS_ZOMBIE)


def test_an_erased_row_that_was_still_on_its_way_is_never_sealed(bare, monkeypatch):
    own_tables(bare)
    shop = Tenant(bare)
    shop.refund("f")
    shop.checkpoint()
    shop.outcome("late", "old", "started", summary="marker", created_at="2020-01-01Z")
    shop.update("late", "status = 'success'")
    with monkeypatch.context() as patched:
        patched.setattr(waiting, "catch_up", lambda _: None)
        assert shop.cli("forget", "--before", "1d", "--yes").code == 1  # no worker runs
    assert (shop.findings(), "marker" in str(shop.leaves())) == ([], False)


def test_a_lost_slot_is_a_gap_and_the_snapshot_seals_only_what_it_hid(bare):
    own_tables(bare)
    shop, calm = Tenant(bare), Tenant(bare)
    for tenant in shop, calm:
        tenant.refund("f")
        tenant.checkpoint()
    bare.stop_connector()
    bare.drop_slot()
    shop.update("f/check", "status = 'allowed'")
    shop.refund("g")
    bare.ok("recover")

    assert shop.findings("--timeout", "60") == [("changed", "f/check", "bypassed"), ("gap", "")]
    assert "3 rows came" in shop.verify()["findings"][1]["reason"]
    report = calm.verify()
    assert (report["ok"], report["size"], [one["kind"] for one in report["notes"]]) == (
        True,
        4,
        ["gap"],
    )
    shop.ok("history", "acknowledge", "--all", "--reason", "the slot was lost")
    assert shop.findings() == []


def test_a_truncate_and_ddl_are_sealed_unasked_and_a_grow_is_no_gap(bare):
    own_tables(bare)
    bare.start_worker()
    shop = Tenant(bare, "a")
    shop.refund("f")
    shop.outcome("slow", "f", "started")
    shop.checkpoint()
    bare.wait()
    until(bare.members)
    bare.ok("grow", "--partitions", "5")
    shop.update("slow", "status = 'success'")
    report = shop.verify("--timeout", "60")
    assert (report["ok"], report["size"], report["notes"]) == (True, 5, [])

    bare.sql("TRUNCATE agent_lineage_links")
    bare.sql("ALTER TABLE outcomes ALTER payload TYPE jsonb USING payload - 'amount'")
    assert shop.findings() == [("changed", "f/pay", "bypassed"), ("deleted", "link", "bypassed")]
    assert all(one["leaf"] for one in shop.verify()["findings"])


def test_adopted_tables_have_none_until_asked_and_it_begins_with_the_rows_as_they_stand(bare):
    bare.create_loose_tables()
    bare.sql("ALTER TABLE outcomes ADD amount numeric, ADD tags text[]")
    bare.use("""[tables.outcomes.properties]
        amount = { column = "amount", type = "decimal" }
        tags = { column = "tags", type = "list" }
        user = { column = "payload", path = "user" }""")
    shop = Tenant(bare)
    shop.refund("f", amount=1.5)
    bare.setup()
    shop.refund("gone")
    shop.delete("gone")
    shop.update("f/check", "status = 'allowed', tags = '{a}'")
    bare.outcome("nobody's", None)
    bare.link("a", "b", "no relation", shop.name)
    refused = shop.cli("history", "verify")
    assert (refused.code, "--history" in refused.err) == (2, True)

    bare.setup("--history")
    assert (shop.checkpoint(), {one["how"] for one in shop.entries()}) == (4, {"begun"})
    shop.update("f/check", "status = status")
    shop.update("f/pay", "amount = 2, tags = '{b}'")
    (finding,) = shop.verify()["findings"]
    assert finding["before"] == {"properties.amount": "1.5", "properties.tags": None}
    assert bare.idle_status()["history"]["sealed_through"]

    shop.outcome("span", "s", payload={"span_id": "1", "user": "mira"})
    shop.cli("forget", "--user", "mira", "--yes")
    assert (len(shop.findings()), "mira" in str(shop.leaves())) == (1, False)

    bare.use(bare.toml.read_text().replace("amount =", "# amount ="))
    shop.update("f/check", "status = status")
    assert (len(shop.findings()), shop.entries()[-1]["row"]["properties.amount"]) == (1, "1.5")

    bare.setup("--no-history")
    shop.refund("meanwhile")
    assert shop.cli("forget", "--flow", "f", "--yes").code == 1  # no worker runs
    assert "/f/" not in str(shop.leaves())
    bare.setup("--history")
    assert shop.findings() == [("erased", ""), ("gap", "")]


def test_a_database_from_before_history_begins_it_at_setup(bare):
    own_tables(bare)
    bare.sql(
        """DROP TABLE history, history_logs, history_leaves, history_amendments, history_tombstones,
        retention, holds; DELETE FROM migrations WHERE name IN ('history', 'retention')"""
    )
    shop = Tenant(bare)
    shop.refund("f")
    shop.update("f/check", "status = 'allowed'")
    worker = bare.start_worker()
    assert shop.ok("trace", shop.id("f/pay"), "--wait", "60", "--json").json["amendments"] == []
    bare.setup()
    until(lambda: sealers(worker))
    assert (shop.checkpoint(), shop.findings(), "waits" in worker.log) == (3, [], False)


def test_a_webhook_gets_its_tenants_checkpoints_on_a_schedule(bare):
    own_tables(bare)
    shop, other = Tenant(bare), Tenant(bare)
    with receiving() as receiver:
        bare.use(receiver.setting("auditor", json.dumps([shop.name]), 'events = "checkpoint"'))
        assert (bare.start_worker().wait(60), "CHECKPOINT_KEY_FILE" in bare.processes[0].log) == (
            2,
            True,
        )
        bare.start_worker(LINEAGE_CHECKPOINT_KEY_FILE=shop.private, LINEAGE_CHECKPOINT_TIME="1s")
        other.refund("f")
        for flow, size in ("f", 3), ("g", 6):
            shop.refund(flow)
            until(lambda size=size: size in [m["data"]["size"] for m in receiver.accepted()])
    assert {(m["type"], m["data"]["tenant_id"]) for m in receiver.accepted()} == {
        ("checkpoint", shop.name)
    }
    shop.held.write_text(receiver.accepted()[-1]["data"]["note"])
    shop.on_leaves("DELETE FROM lineage.history_leaves", "position = 5")
    shop.recompute()
    assert ("cut_short", "") in shop.findings()


def test_a_restored_database_contradicts_later_checkpoints_and_goes_on_under_a_new_origin(bare):
    own_tables(bare)
    shop, tables = (
        Tenant(bare),
        ("outcomes", "agent_lineage_links", "history", "history_logs", "history_leaves"),
    )
    shop.refund("f")
    shop.checkpoint()
    before_backup = shop.held.read_text()
    for table in tables:
        bare.sql(f"CREATE TABLE public.old_{table} AS TABLE {table}")
    shop.refund("lost")
    shop.checkpoint()
    bare.stop_connector()
    bare.drop_slot()
    for table in tables:
        bare.sql(
            f"DELETE FROM {table}; INSERT INTO {table} OVERRIDING SYSTEM VALUE TABLE old_{table}"
        )
    bare.ok("recover")

    origin = shop.ok("history", "restart", "--reason", "restored", "--yes", "--json").json["origin"]
    lost = [("deleted", name, "bypassed") for name in ("link", "lost/check", "lost/pay")]
    assert shop.findings() == [*lost, ("rewritten", "")]
    shop.held.write_text(before_backup)
    assert (shop.findings(), origin.startswith(f"{before_backup.split()[0]}/")) == (lost, True)


def test_no_verdict_is_clean_while_history_is_far_behind(bare):
    bare.use(RULE)
    own_tables(bare)
    shop = Tenant(bare)
    shop.refund("f", "allowed")
    with connect(bare.settings) as stuck:
        assert duties.take(stuck, duties.Duty.SEALING)
        bare.sql("UPDATE history SET since = since - interval '1 h'")
        bare.start_worker()
        bare.wait()
        found = shop.ok("audit", "violations", "--json").json
    assert (found["history_behind"], [one["code"] for one in found["doubts"]]) == (
        True,
        ["history"],
    )
    shop.checkpoint()
    assert shop.ok("audit", "violations", "--json").json["verdict"] == "clean"
