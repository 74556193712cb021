"""What is done to rows and to their log after a checkpoint has left the house."""

import json

import pytest

from pipeline.local import story
from pipeline.postgres.connection import connect
from pipeline.record import Recorder
from tests.support.history import Tenant, unpublished

BLANK = "UPDATE lineage.history_leaves SET entry = NULL, salt = NULL, row_key = NULL"
ALLOW = """UPDATE lineage.history_leaves SET entry = replace(entry, '"denied"', '"allowed"')"""
DELETED = [("deleted", "g/check"), ("deleted", "g/pay"), ("deleted", "link")]


def test_the_normal_course_of_things_is_no_finding(kept, shop):
    shop.outcome("slow", "f", "started", payload={"n": 1})
    shop.update("slow", """status = 'failed', payload = '{"n": 2}', ended_at = now()""")
    shop.update("f/pay", "status = status")
    shop.outcome("long", "f", summary="é" * 600_000)
    shop.update("long", "status = status")
    with (
        connect(kept.settings) as postgres,
        Recorder(postgres).step("x", tenant_id=shop.name),
    ):
        pass
    assert shop.findings() == []
    statuses = [
        e["row"]["status"] for e in shop.entries() if e["row"].get("outcome_id") == shop.id("slow")
    ]
    assert statuses == ["started", "failed"]
    assert "amount" not in str(shop.leaves())


def test_a_changed_outcome_and_a_deleted_flow_are_named_with_what_they_said(kept, shop):
    other = Tenant(kept)
    other.refund("f")
    shop.update("f/check", "status = 'allowed'")
    shop.update("f/pay", """payload = '{"amount": 9}'""")
    shop.delete("g")
    assert shop.findings() == [("changed", "f/check"), ("changed", "f/pay"), *DELETED]
    check, pay, *_ = shop.verify()["findings"]
    assert (check["before"], check["after"]) == ({"status": "denied"}, {"status": "allowed"})
    assert [*pay["before"]] == ["payload"]
    assert "status from “denied” to “allowed”" in shop.cli("history", "verify").out
    page = shop.verify("--limit", "3")
    rest = shop.verify("--cursor", page["next_cursor"])
    assert page["findings"] + rest["findings"] == shop.verify()["findings"]
    assert other.findings() == []
    assert (
        other.ok("audit", "run-summary", "--correlation-id", "f", "--json").json["amendments"] == []
    )


def test_a_change_that_was_undone_and_a_move_to_another_tenant_stay_findings(kept, shop):
    shop.update("f/check", "status = 'allowed'")
    shop.update("f/check", "status = 'denied'")
    shop.update("g/pay", "tenant_id = 'elsewhere'")
    assert shop.findings() == [("changed", "f/check")] * 2 + [("deleted", "g/pay")]
    assert "elsewhere" not in str(shop.leaves())


def test_answers_say_what_was_amended_and_are_not_clean_until_it_is_acknowledged(shop):
    def ask(*question):
        return shop.cli("audit", *question, "--wait", "60", "--json").json

    assert ask("violations")["verdict"] == "violation"
    shop.update("f/check", "status = 'allowed'")
    shop.delete("g")
    audit = ask("policy-audit", "--correlation-id", "f")
    assert [(one["key"], one["before"]) for one in audit["amendments"]] == [
        (shop.id("f/check"), {"status": "denied"})
    ]
    assert (audit["verdict"], [one["code"] for one in audit["doubts"]]) == (
        "cannot_tell",
        ["amended"],
    )
    assert (ask("violations")["verdict"], len(ask("violations")["amendments"])) == (
        "cannot_tell",
        4,
    )
    assert ask("violations", "--until", "1d")["amendments"] == []
    assert ask("flows")["amendments"] == ask("details", shop.id("f/check"))["amendments"] != []
    assert "“denied” to “allowed”" in shop.ok("trace", shop.id("f/pay")).out
    assert "“denied” to “allowed”" in shop.ok("trace", shop.id("f/pay"), "--format", "csv").out
    assert (
        "deleted outside an erasure"
        in shop.cli("audit", "run-summary", "--correlation-id", "g").err
    )
    away = {"LINEAGE_POSTGRES_URL": "postgresql://127.0.0.1:1/none"}
    blind = shop.ok("audit", "policy-audit", "--correlation-id", "f", "--json", **away).json
    assert (blind["amendments"], blind["verdict"]) == (None, "cannot_tell")

    shop.ok("history", "acknowledge", "--flow", "f", "--reason", "a typo")
    assert shop.findings() == DELETED
    audit = ask("policy-audit", "--correlation-id", "f")
    assert (audit["verdict"], audit["amendments"][0]["acknowledged"]) == ("clean", True)
    assert shop.cli("history", "acknowledge", "nothing", "--reason", "x").code == 2
    shop.ok(
        "history",
        "acknowledge",
        *(f["id"] for f in shop.verify()["findings"]),
        "--reason",
        "a test",
    )
    report = shop.verify()
    assert (report["ok"], report["acknowledged_count"]) == (True, 4)
    assert [note["says"]["reason"] for note in report["notes"]] == ["a typo", "a test"]
    shop.update("f/check", "status = 'denied'")
    assert shop.findings() == [("changed", "f/check")]


def test_changes_that_bypass_the_stream_are_found_and_no_later_change_hides_them(kept, shop):
    shop.outcome("slow", "f", "started")
    shop.checkpoint()
    with unpublished(kept):
        shop.update("f/check", "status = 'allowed'")
        shop.update("f/pay", "payload = NULL")
        shop.update("slow", "status = 'success'")
        shop.outcome("approval", "f", "approved")
        shop.delete("g")
    wanted = [
        ("added", "approval"),
        ("changed", "f/check"),
        ("changed", "f/pay"),
        *DELETED,
        ("finished", "slow"),
    ]
    wanted = [(*one, "bypassed") for one in wanted]
    assert shop.findings() == wanted
    unsealed = shop.verify()["findings"]
    assert {one["leaf"] for one in unsealed} == {None}

    shop.update("f/check", "status = status")
    assert shop.findings() == wanted
    shop.ok("history", "acknowledge", *(one["id"] for one in unsealed), "--reason", "a test")
    assert shop.findings() == []


@pytest.mark.parametrize(
    ("statement", "where", "recomputed", "kinds"),
    [
        (ALLOW, "true", False, {"rewritten"}),
        (ALLOW, "true", True, {"rewritten"}),
        (BLANK, "position >= 3", False, {"rewritten"}),
        ("DELETE FROM lineage.history_leaves", "position >= 3", False, {"cut_short"}),
        ("DELETE FROM lineage.history_leaves", "position >= 3", True, {"cut_short"}),
        ("DELETE FROM lineage.history_leaves", "position = 1", False, {"cut_short"}),
        ("UPDATE lineage.history_leaves SET entry = '[]'", "position = 1", False, {"rewritten"}),
        ("UPDATE lineage.history_leaves SET row_key = NULL", "position = 0", False, {"rewritten"}),
    ],
)
def test_a_log_that_is_made_to_match_the_rows_is_found(
    kept, shop, statement, where, recomputed, kinds
):
    with unpublished(kept):
        if statement == ALLOW:
            kept.sql(
                "UPDATE outcomes SET status = 'allowed' WHERE status = 'denied' AND tenant_id = %s",
                shop.name,
            )
        elif ">=" in where:
            shop.delete("g")
        shop.on_leaves(statement, where)
    if recomputed:
        shop.recompute()
        assert shop.cli("history", "verify").code == 0  # it takes the checkpoint
    assert {kind for kind, *_ in shop.findings()} - {"added"} == kinds

    assert shop.cli("history", "restart", "--reason", "damage").code == 2
    origin = shop.ok("history", "restart", "--reason", "damage", "--yes", "--json").json["origin"]
    shop.ok("history", "acknowledge", "--all", "--reason", "sealed anew")
    assert shop.verify()["ok"] == (not recomputed and "DELETE" not in statement)
    shop.checkpoint()
    assert (shop.findings(), shop.held.read_text().split()[0]) == ([], origin)


def test_leaves_that_are_added_to_cover_up_are_findings_or_are_listed(kept, shop):
    with unpublished(kept):
        shop.update("f/check", "status = 'allowed'")
        shop.delete("g")
        shop.on_leaves(BLANK, "position >= 3")
    with shop.appending() as (log, head_of, now):
        key, head = head_of("f/check")
        log.version(key, None, "outcomes", head.values | {"status": "allowed"}, now, "begun")
        log.note("erasure", of="expiry", leaves=[[3, 6]])
    assert shop.findings() == [("changed", "f/check"), ("rewritten", "")]
    assert [one["versions_in_checkpoint"] for one in shop.verify()["erasures"]] == [3]


def test_a_leaf_outside_the_log_hides_nothing_and_no_erasure_can_be_planted(kept, shop):
    with shop.appending() as (log, head_of, _):
        key, _ = head_of("f/check")
        log.note("erasure", of="flow", leaves=[[3, 4]])
    with unpublished(kept):
        shop.update("f/check", "status = 'allowed'")
        kept.insert("lineage.history_leaves", "log", position=99, log=-1, hash=b"", row_key=key)
    assert shop.findings() == [("changed", "f/check", "bypassed"), ("rewritten", "")]


def test_a_payload_that_is_swapped_behind_a_summary_is_named(kept, shop):
    kept.sql("BEGIN")
    shop.update("f/pay", "summary = 'x', payload = '{}'")
    shop.update("f/pay", "summary = NULL")
    kept.sql("COMMIT")
    assert [[*one["before"]] for one in shop.verify()["findings"]] == [
        ["summary", "payload"],
        ["summary"],
    ]


def test_a_checkpoint_that_was_altered_or_is_anothers_does_not_pass(kept, shop):
    note = shop.held.read_text()
    shop.held.write_text(note.replace("\n6\n", "\n0\n"))
    assert ("forged", "") in shop.findings()
    assert Tenant(kept).cli("history", "verify").code == 1
    refused = Tenant(kept).cli("history", "verify", "--checkpoint", shop.held)
    assert (refused.code, "another tenant" in refused.err) == (2, True)


def test_links_that_the_intake_takes_back_are_no_finding_but_one_that_is_deleted_is(kept, tmp_path):
    tenant, whole = Tenant(kept), json.loads(story.SPANS.read_text())
    (resource,) = whole["resourceSpans"]
    spans = [(scope, span) for scope in resource["scopeSpans"] for span in scope["spans"]]
    for half in spans[::2], spans[1::2]:
        some = [scope | {"spans": [span]} for scope, span in half]
        (path := tmp_path / "spans.json").write_text(
            json.dumps({"resourceSpans": [resource | {"scopeSpans": some}]})
        )
        tenant.ok("import", path)
        if not tenant.held.exists():
            tenant.checkpoint()
            kept.sql("UPDATE agent_lineage_links SET id = id WHERE tenant_id = %s", tenant.name)
    report = tenant.verify()
    assert (report["findings"], bool(report["withdrawn_links"])) == ([], True)
    kept.sql(
        """DELETE FROM agent_lineage_links WHERE id = (SELECT id FROM agent_lineage_links
        WHERE tenant_id = %s AND context ->> 'evidence' = 'observed' LIMIT 1)""",
        tenant.name,
    )
    assert tenant.findings() == [("deleted", "link")]


def test_a_superuser_with_triggers_off_and_the_connector_stopped_is_found(kept, shop):
    kept.stop_connector()
    try:
        kept.sql("SET session_replication_role = replica")
        shop.update("f/check", "status = 'allowed'")
        shop.delete("g")
        shop.outcome("new", "h")
        kept.sql("RESET session_replication_role")
        assert shop.findings("--timeout", "0.5") == [("changed", "f/check"), *DELETED]
        refused = shop.cli("history", "checkpoint", "--key", shop.private, "--timeout", "0.5")
        assert (refused.code, refused.out) == (2, "")
    finally:
        kept.connect("PUT", "/resume")
    assert shop.findings("--timeout", "120") == [("changed", "f/check"), *DELETED]
    assert shop.verify()["caught_up"]
