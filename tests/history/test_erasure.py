"""Erasure and expiry beside history, and what keeps them from a row."""

import hashlib
import json

import pytest

from pipeline.evidence.history import leaves
from tests.support.erasure import places
from tests.support.history import OLD, Tenant, unpublished
from tests.support.waiting import until

pytestmark = pytest.mark.extra


def flows(tenant):
    query = "SELECT DISTINCT correlation_id AS id FROM outcomes WHERE tenant_id = %s ORDER BY 1"
    return [row["id"] for row in tenant.rig.sql(query, tenant.name)]


def test_an_erased_flow_leaves_only_hashes_and_all_else_stays_proven(kept, shop):
    shop.refund("marker")
    shop.update("marker/check", "summary = 'marker'")
    shop.ok("history", "acknowledge", "--all", "--reason", "about marker")
    hold = shop.ok("retention", "hold", "--flow", "marker", "--reason", "x", "--json").json[
        "holds"
    ][0]
    shop.ok("retention", "release", hold["id"], "--reason", "y")
    shop.checkpoint()
    done = shop.ok("forget", "--flow", "marker", "--yes")
    assert (
        json.loads(next(x for x in done.err.splitlines() if '"access"' in x))["action"] == "erasure"
    )

    assert places(kept, "marker") == set()
    assert b"marker" not in b"".join(leaf["erasable"] or b"" for leaf in shop.leaves())
    blank = [leaf for leaf in shop.leaves() if not leaf["entry"]]
    assert [{name for name, value in leaf.items() if value is not None} for leaf in blank] == [
        {"position", "log", "hash"}
    ] * 4
    assert kept.sql("SELECT * FROM lineage.history_tombstones") == []
    report = shop.verify()
    assert (
        report["findings"],
        [(one["of"], one["rows"], one["versions"]) for one in report["erasures"]],
    ) == (
        [],
        [("flow", 3, 4)],
    )
    shop.refund("marker", "allowed")
    shop.checkpoint()
    assert (shop.findings(), shop.verify()["erasures"]) == ([], [])
    shop.update("f/check", "status = 'allowed'")
    assert shop.findings() == [("changed", "f/check")]


def test_an_erasure_takes_rows_that_were_deleted_before_but_not_the_fact_that_they_were(kept, shop):
    shop.refund("by-hand")
    shop.checkpoint()
    shop.delete("by-hand")
    shop.ok("forget", "--flow", "by-hand", "--yes")
    assert places(kept, "by-hand") == set()
    assert {kind for kind, _ in shop.findings()} == {"erased"}
    assert shop.cli("audit", "violations", "--json").json["doubts"][-1]["code"] == "amended"
    shop.ok("history", "acknowledge", "--all", "--reason", "asked for")
    assert (shop.findings(), shop.cli("audit", "violations", "--json").json["doubts"]) == ([], [])


def test_an_erased_tenant_leaves_no_name_and_its_checkpoint_still_holds(kept, shop):
    shop.ok("retention", "set", "--expire-after", "400d")
    shop.ok("forget", "--yes")
    assert places(kept, shop.name) == set()
    assert (shop.findings(), shop.verify()["erasures"][0]["versions_in_checkpoint"]) == ([], 6)


def test_a_forgotten_users_payload_cannot_be_guessed_and_what_was_done_stays_proven(kept, shop):
    shop.outcome("span", "f", payload={"span_id": "1", "user": "mira"})
    (was,) = kept.sql("SELECT payload FROM outcomes WHERE outcome_id = %s", shop.id("span"))
    digest = hashlib.sha256(was["payload"].encode()).hexdigest()

    def is_guessed():
        salts = {leaf["erasable"] for leaf in shop.leaves()} | {
            leaf["salt"] for leaf in shop.leaves()
        }
        return any(leaves.payload_hash(salt, digest) in str(shop.entries()) for salt in salts)

    shop.checkpoint()
    assert is_guessed()
    shop.ok("forget", "--user", "mira", "--yes")
    assert not is_guessed()
    report = shop.verify()
    assert (report["findings"], [(one["of"], one["versions"]) for one in report["erasures"]]) == (
        [],
        [("user", 0)],
    )
    shop.update("span", "payload = '{}'")
    assert shop.findings() == [("changed", "span")]


def test_old_flows_expire_by_themselves_around_holds_and_back_dated_rows(kept, shop):
    other = Tenant(kept)
    for tenant, flow in (shop, "old"), (shop, "held"), (other, "old"):
        tenant.refund(flow, created_at=OLD)
    (hold,) = shop.ok("retention", "hold", "--flow", "held", "--reason", "case 7", "--json").json[
        "holds"
    ]
    shop.checkpoint()
    assert shop.cli("retention", "set", "--expire-after", "200d").code == 2  # it asks first
    shop.ok("retention", "set", "--expire-after", "200d", "--yes")
    until(lambda: shop.ok("retention", "show", "--json").json["expired_at"])
    assert (flows(shop), flows(other), shop.findings()) == (["f", "g", "held"], ["old"], [])
    assert [(one["of"], one["rows"]) for one in shop.verify()["erasures"]] == [("expiry", 3)]
    assert not kept.node(shop.id("old/pay"))

    for name in "check", "pay":
        shop.update(f"f/{name}", f"created_at = '{OLD}'")
        with unpublished(kept):
            shop.update(f"g/{name}", f"created_at = '{OLD}'")
    shop.ok("retention", "release", hold["id"], "--reason", "closed")
    shop.ok("retention", "set", "--expire-after", "201d", "--yes")
    until(lambda: shop.ok("retention", "show", "--json").json["expired_at"])
    assert (flows(shop), len(shop.findings())) == (["f", "g"], 4)
    assert [one["kind"] for one in shop.verify()["notes"]] == ["retention", "release", "retention"]


def test_forget_breaks_no_hold(kept, shop):
    shop.refund("old", created_at=OLD)
    shop.outcome("span", "old", payload={"span_id": "1", "user": "mira"}, created_at=OLD)
    kept.link(shop.id("g/pay"), shop.id("old/pay"), "contributed-to", shop.name)
    shop.ok("retention", "hold", "--flow", "old", "--reason", "case 7")
    for flags in [], ["--flow", "old"], ["--flow", "g"], ["--before", "1d"], ["--user", "mira"]:
        for how in "--yes", "--dry-run":
            refused = shop.cli("forget", *flags, how)
            assert (refused.code, "case 7" in refused.err) == (2, True), flags
    shop.ok("forget", "--flow", "f", "--dry-run")
    shop.checkpoint()
    with unpublished(kept):
        shop.update("span", "correlation_id = 'relabelled'")
    assert "By their history" in shop.cli("forget", "--flow", "relabelled", "--yes").err
    shop.update("span", "correlation_id = 'old'")
    shop.ok("forget", "--flow", "g", "--before", "0s", "--yes")
    assert "case 7" in shop.cli("forget", "--flow", "g", "--yes").err  # for its link into `old`
    assert "covers no row" in shop.ok("retention", "hold", "--flow", "typo", "--reason", "x").err
    shop.ok("retention", "hold", "--reason", "case 8")
    assert "case 8" in shop.cli("forget", "--flow", "f", "--yes").err
    assert flows(shop) == ["f", "old"]


def test_forget_takes_nothing_younger_than_the_least_period_even_if_its_time_is_set_back(shop):
    shop.refund("old", created_at=OLD)
    shop.ok("retention", "set", "--keep-at-least", "184d")
    for name in "check", "pay":
        shop.update(f"g/{name}", f"created_at = '{OLD}'")
    shop.delete("f")
    assert len(shop.findings()) == 5
    for flags in [], ["--flow", "f"], ["--flow", "g"], ["--before", "300d"]:
        refused = shop.cli("forget", *flags, "--yes")
        assert (refused.code, "184d" in refused.err) == (2, True), flags
    shop.ok("forget", "--flow", "old", "--before", "200d", "--yes")
    assert flows(shop) == ["g"]


@pytest.mark.parametrize(
    "period", ["6m", "6 months", "1y", "0d", "-1d", "180", "", "9" * 30 + "d", "100d"]
)
def test_a_period_that_could_be_misread_or_is_too_short_is_refused(kept, period):
    tenant = Tenant(kept)
    tenant.ok("retention", "set", "--keep-at-least", "184 days")
    assert tenant.cli("retention", "set", "--expire-after", period, "--yes").code == 2
    assert tenant.ok("retention", "show", "--json").json["expire_after"] is None
