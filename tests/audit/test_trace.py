import itertools
import random
from uuid import UUID

import pytest

from pipeline.audit import Auditor, Options
from pipeline.graph.connection import Graph
from tests.support.oracle import RELATIONS

# How a client that knows only the data model would ask: every path, filtered node by node.
BY_PATHS = """
MATCH route = (:Outcome)-[:invoked|`contributed-to`|`escalated-to`|`governed-by`*1..20]->
              (:Outcome {outcome_id: $id})
WHERE all(step IN nodes(route) WHERE step.tenant_id = $tenant AND step.correlation_id = $flow)
RETURN [step IN nodes(route) | step.outcome_id], [edge IN relationships(route) | type(edge)]
"""
BY_SQL = """
WITH RECURSIVE steps AS (
    SELECT l.id::text, l.{near} AS near, l.{far} AS far,
        coalesce(o.correlation_id <> %s, false) AS leaves
    FROM agent_lineage_links l
    LEFT JOIN outcomes o ON o.outcome_id = l.{far} AND o.tenant_id = 'a' WHERE l.tenant_id = 'a'
), walk (id, depth) AS (
    SELECT %s::text, 0 UNION
    SELECT far, depth + 1 FROM walk JOIN steps ON near = walk.id WHERE NOT leaves AND depth < %s
), met AS (SELECT * FROM steps WHERE near IN (SELECT id FROM walk))
SELECT (SELECT json_object_agg(id, d) FROM (SELECT id, min(depth) d FROM walk GROUP BY 1) w) depths,
    ARRAY(SELECT id FROM met WHERE far IN (SELECT id FROM walk) ORDER BY id COLLATE "C") edges,
    ARRAY(SELECT id FROM met WHERE leaves ORDER BY id COLLATE "C") crossings,
    EXISTS (SELECT FROM met WHERE NOT leaves AND far NOT IN (SELECT id FROM walk)) more
"""
WAYS = [("upstream", "target_id", "source_id"), ("downstream", "source_id", "target_id")]


def traced(rig, outcome_id, *flags, tenant="a"):
    rig.wait()
    return rig.ok("trace", outcome_id, "--tenant", tenant, "--json", *flags).json


def ids(found):
    return sorted(node["outcome_id"] for node in found["subgraph_nodes"])


def chain(rig, *names):
    for source, target in itertools.pairwise(names):
        rig.link(source, target)


def test_a_variable_length_match_finds_what_the_trace_finds(live):
    for name in "ask", "left", "right", "rule", "decide", "raise", "unrelated":
        live.outcome(name, correlation_id="f")
    live.outcome("earlier", correlation_id="g")
    live.link("earlier", "ask")
    live.link("ask", "left")
    live.link("ask", "right")
    live.link("left", "decide", "contributed-to")
    live.link("right", "decide", "contributed-to")
    live.link("rule", "decide", "governed-by")
    live.link("decide", "raise", "escalated-to")
    found = traced(live, "raise")
    paths = live.cypher(BY_PATHS, id="raise", tenant="a", flow="f")

    assert ids(found) == ["ask", "decide", "left", "raise", "right", "rule"]
    assert ids(found) == sorted({name for names, _ in paths for name in names})
    assert sorted(found["branch_relation_sequences"]) == sorted(types for _, types in paths)
    assert (found["branch_count"], len(found["edges"]), found["truncated"]) == (6, 6, False)
    assert [(c["source"], c["leaves"]) for c in found["crossings"]] == [("earlier", "flow")]
    assert "earlier" in ids(traced(live, "raise", "--all-flows"))
    assert found["complete_through"]


def test_the_root_cause_is_found_when_no_outcome_has_a_row(live):
    chain(live, "a", "b", "c")
    found = traced(live, "c")
    assert ids(found) == ["a", "b", "c"]
    assert all(node["placeholder"] for node in found["subgraph_nodes"])


def test_an_outcome_with_no_causes_is_its_own_trace(live):
    live.outcome("alone")
    found = traced(live, "alone")
    assert (ids(found), found["edges"], found["branch_count"]) == (["alone"], [], 0)


def test_a_long_chain_is_flagged_as_cut_and_whole_on_request(live):
    chain(live, *(f"n{i}" for i in range(31)))
    found = traced(live, "n30")
    assert (len(ids(found)), found["truncated"], found["truncated_by"]) == (21, True, ["depth"])
    assert "Truncated" in live.ok("trace", "n30", "--tenant", "a").out
    found = traced(live, "n30", "--depth", "30")
    assert (len(ids(found)), found["truncated"]) == (31, False)


def test_ten_fan_outs_are_counted_and_not_walked(live):
    for level, branch in itertools.product(range(10), range(3)):
        chain(live, f"hub{level}", f"mid{level}.{branch}", f"hub{level + 1}")
    found = traced(live, "hub10")
    assert (len(ids(found)), len(found["edges"]), found["branch_count"]) == (41, 60, 177_144)
    assert (len(found["branch_relation_sequences"]), found["truncated_by"]) == (1000, ["branches"])


def test_a_cycle_ends(live):
    chain(live, "a", "b", "c", "a", "a")
    found = traced(live, "c")
    assert (ids(found), len(found["edges"]), found["cyclic"]) == (["a", "b", "c"], 4, True)
    assert "cycle" in live.ok("trace", "c", "--tenant", "a").out


def test_too_many_edges_are_flagged(live):
    for number in range(6):
        live.link(f"cause{number}", "x")
    live.wait()
    with Graph(live.settings) as graph:
        auditor = Auditor(live.settings, graph, "a")
        assert auditor.trace("x", Options(max_edges=5)).truncated_by == ["edges"]
        assert not auditor.trace("x", Options(max_edges=6)).truncated


def test_downstream_is_the_impact_and_both_leaves_out_siblings(live):
    chain(live, "root", "mid", "left", "end")
    chain(live, "mid", "right", "end")
    chain(live, "root", "sibling")
    live.link("other cause", "end", "contributed-to")
    down = traced(live, "mid", "--direction", "downstream")
    assert (ids(down), down["branch_count"]) == (["end", "left", "mid", "right"], 4)
    both = traced(live, "mid", "--direction", "both")
    assert (ids(both), both["branch_count"]) == (["end", "left", "mid", "right", "root"], 5)


@pytest.mark.parametrize("seed", range(3))
def test_on_random_graphs_a_trace_equals_recursive_sql(live, seed):
    chance = random.Random(seed)
    names = [f"n{number}" for number in range(25)]
    for name in chance.sample(names, 21):
        live.outcome(name, chance.choice("aaaab"), correlation_id=chance.choice([*"fffg", None]))
    for _ in range(55):
        ends = chance.choices(names, k=2)
        live.link(*ends, chance.choice(RELATIONS), tenant=chance.choice("aaaab"))
    live.wait()
    sizes = []
    with Graph(live.settings) as graph:
        auditor = Auditor(live.settings, graph, "a")
        for row in live.sql("SELECT * FROM outcomes WHERE tenant_id = 'a'"):
            for direction, near, far in WAYS:
                depth, all_flows = chance.choice([1, 2, 3, 30]), chance.random() < 0.3
                options = Options(direction=direction, depth=depth, all_flows=all_flows)
                found = auditor.trace(row["outcome_id"], options)
                flow = None if all_flows else row["correlation_id"]
                query = BY_SQL.format(near=near, far=far)
                (wanted,) = live.sql(query, flow, row["outcome_id"], depth)
                assert {n.outcome_id: n.depth for n in found.subgraph_nodes} == wanted["depths"]
                assert [edge.link_id for edge in found.edges] == wanted["edges"]
                assert [link.link_id for link in found.crossings] == wanted["crossings"]
                assert ("depth" in found.truncated_by) == wanted["more"]
                sizes.append(len(found.edges))
    assert max(sizes) > 15


def test_another_tenants_rows_change_nothing_in_a_trace(live):
    live.outcome("mine", correlation_id="f")
    live.link("shared", "mine")
    before = traced(live, "mine")
    live.outcome("shared", "b", correlation_id="g", status="secret", summary="secret")
    live.link("their cause", "shared", tenant="b")
    live.link("intruder", "mine", tenant="b")
    assert traced(live, "mine") | {"complete_through": 0} == before | {"complete_through": 0}


def test_another_tenants_outcome_is_not_found_just_like_one_that_does_not_exist(live):
    absent = live.cli("trace", "x", "--tenant", "a")
    live.outcome("x", "b")
    live.link("cause", "x", tenant="b")
    live.wait()
    assert live.cli("trace", "x", "--tenant", "a") == absent
    assert absent.code == 1


def test_the_tree_shows_each_cause_once_and_keeps_text_as_text(live):
    live.outcome("end", status="failed", summary="[bold]x[/]\x1b[2J\nfake line")
    chain(live, "start", "left", "end")
    chain(live, "start", "right", "end")
    live.wait()
    assert live.ok("trace", "end", "--tenant", "a").out.splitlines()[:5] == [
        r"end  [failed]  [bold]x[/]\x1b[2J\nfake line",
        "├─ invoked left  (no row)",
        "│  └─ invoked start  (no row)",
        "└─ invoked right  (no row)",
        "   └─ invoked start  (shown elsewhere)",
    ]


def test_an_id_that_was_made_up_is_printed_with_a_name(live):
    top, left, right, end = (str(UUID(int=number)) for number in range(4))
    for id_, name in {top: "plan", left: "left", right: "right", end: "pay"}.items():
        live.outcome(id_, source_id=name, correlation_id="f", status="ok")
    for cause, effect in (top, left), (top, right), (left, end), (right, end):
        live.link(cause, effect)
    live.wait()
    assert f"plan ({top})  (shown elsewhere)" in live.ok("trace", end, "--tenant", "a").out
    for question in "policy-audit", "run-summary":
        said = live.ok("audit", question, "--tenant", "a", "--flow", "f").out
        assert said.count(top) == said.count(f"plan ({top})") > 0
    why = live.ok("audit", "decision-explanation", "--tenant", "a", "--outcome", end).out
    assert why.startswith("pay succeeded")
