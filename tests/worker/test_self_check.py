"""`lineage run` finds and mends damage by itself, and takes no change on its way for damage."""

import pytest

from pipeline.changes.mapping import REFERENCE
from pipeline.graph.connection import Graph
from pipeline.reconcile import slices
from pipeline.reconcile.sides import open_sides
from tests.support.load import Load
from tests.support.rig import Rig
from tests.support.waiting import until

EAGER = {"LINEAGE_SELF_CHECK_SHARE": "0.5"}
DAMAGE = {
    "changed": "MATCH (n:Outcome {outcome_id: 'o5'}) SET n.status = 'forged'",
    "missing": "MATCH ({outcome_id: 'o2'})-[r]->() DELETE r",
    "extra": "CREATE (:Outcome {outcome_id: 'ghost', tenant_id: 'a'})",
    "extra edge": """MATCH (n:Outcome {outcome_id: 'o5'})
        CREATE (n)-[:invoked {link_id: 'ghost', tenant_id: 'a'}]->(n)""",
    "letter": "MATCH (l:LineageDeadLetter) DELETE l",
    "keyless": "CREATE (:Outcome {tenant_id: 'a', correlation_id: 'flow-a'})",
    "keyless edge": "MATCH (n:Outcome {outcome_id: 'o5'}) CREATE (n)-[:invoked]->(n)",
    "count": "MATCH ()-[r:CAN_ESCALATE_TO]->() SET r.observed_count = 7",
}


@pytest.fixture(scope="module")
def checked(stack):
    with Rig(stack) as rig:
        rig.create_loose_tables()
        rig.setup()
        rig.fill(600)
        rig.agent("clerk", escalation_path=["boss"])
        rig.outcome("tenantless", None)
        rig.start_worker(**EAGER)
        rig.wait()
        yield rig


def progress(rig):
    return rig.cli("status", "--json").json["self_check"] or {}


def after_a_whole_round(rig):
    for _ in range(2):  # the first may have begun earlier
        last = progress(rig).get("last_round_at")
        until(lambda last=last: progress(rig).get("last_round_at") != last, pause=0.5)
    return progress(rig)


def test_each_kind_of_damage_is_repaired_and_reported(checked):
    def sound():
        letters = checked.cypher("MATCH (l:LineageDeadLetter {key: 'tenantless'}) RETURN l.state")
        return checked.graph(), checked.registry(), letters

    checked.wait()
    before = sound()
    # In three goes, since the later kinds take a repair of their table, which mends others too.
    for kinds in list(DAMAGE)[:5], ["keyless", "keyless edge"], ["count"]:
        found = progress(checked).get("differences", 0)
        for kind in kinds:
            checked.cypher(DAMAGE[kind])
        damaged = "MATCH (n:Outcome) WHERE n.outcome_id IS NULL RETURN n"
        until(lambda: not checked.cypher(damaged) and sound() == before, pause=0.5)  # noqa: B023
        assert progress(checked)["differences"] == found + len(kinds), kinds
    assert "8 differences found" in checked.ok("status").out


def test_slices_begin_with_the_newest_rows_and_cover_both_sides(checked):
    checked.fill(400, prefix="new")
    checked.wait()
    with Graph(checked.settings) as graph, open_sides(checked.settings, REFERENCE, graph) as sides:
        table, newest = slices.Newest().take(sides, 50)
        assert (table, "new399" in newest, "o1" in newest) == ("outcomes", True, False)
        keys = {row["outcome_id"] for row in checked.sql("SELECT outcome_id FROM outcomes")}
        walks = {walk.name: walk for walk in slices.walks(sides)}
        for name, absent in ("rows of outcomes", set()), ("Outcome of outcomes", {"tenantless"}):
            seen, place = walks[name].take(None, 100)
            assert 0 < len(seen) < 300
            while place:
                more, place = walks[name].take(place, 100)
                seen += more
            assert len(seen) == len(set(seen))
            assert set(seen) >= keys - absent


@pytest.mark.extra
def test_changes_on_their_way_are_no_differences(checked):
    before = progress(checked)
    with Load(checked, seed=3, keys=200, per_second=40):
        seen = after_a_whole_round(checked)
    checked.converges()
    assert seen["running"]
    assert seen["compared"] > before.get("compared", 0) + 1200
    assert seen["differences"] == before.get("differences", 0)


def test_it_sweeps_nothing_from_a_graph_that_is_far_larger_than_postgres(checked):
    checked.cypher(
        "UNWIND range(1, 5000) AS i CREATE (:Outcome {outcome_id: 'x' + i, tenant_id: 'a'})"
    )
    until(lambda: "looks like the wrong database" in checked.cli("status").out, pause=0.5)
    assert checked.cypher("MATCH (n:Outcome) WHERE n.outcome_id =~ 'x.*' RETURN count(n)") == [
        (5000,)
    ]
