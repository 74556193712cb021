"""What a story's picture folds away, and what it keeps."""

from hypothesis import given
from hypothesis import strategies as st

from pipeline.audit.contract import STRENGTH, Edge, Node
from pipeline.audit.exports.sketch import LARGE, sketch
from pipeline.audit.flow.order import following, reach
from pipeline.audit.flow.story import Story


def drawn(links, folded=(), lit=(), subject="0", results=None):
    ids = sorted({subject, *(end for link in links for end in link[:2])})
    nodes = {i: Node(outcome_id=i, result=(results or {}).get(i, "success")) for i in ids}
    edges = [
        Edge(link_id=str(at), source=source, target=target, relation="invoked", evidence=evidence)
        for at, (source, target, evidence) in enumerate(links)
    ]
    return sketch(
        Story.model_construct(
            subgraph_nodes=[*nodes.values()],
            edges=edges,
            crossings=[],
            outcome=nodes[subject],
            folded=folded,
            lit=lit,
            whole=False,
        )
    )


def reached(start, pairs):
    return {*reach([start], following(pairs))} - {start}


IDS = st.sampled_from("012345678")


@given(st.lists(st.tuples(IDS, IDS, st.sampled_from([*STRENGTH])), max_size=20), st.sets(IDS))
def test_folding_keeps_what_led_to_what_and_makes_no_link_stronger(links, folded):
    found = drawn(links, folded := folded - {"0"})
    assert {end for link in links for end in link[:2]} - folded <= found.nodes.keys()
    for id_ in found.nodes:
        before = reached(id_, [link[:2] for link in links]) & found.nodes.keys()
        assert reached(id_, [(e.source, e.target) for e in found.edges]) == before
    for edge in (one for one in found.edges if one.source != one.target):
        as_strong = [link[:2] for link in links if STRENGTH[link[2]] >= STRENGTH[edge.evidence]]
        assert edge.target in reached(edge.source, as_strong)


def test_a_way_through_plumbing_is_drawn_only_if_it_is_the_only_one_or_is_lit():
    links = [(*pair, "declared") for pair in ("12", "20", "1p", "p0")]
    assert len(drawn(links, ["p"]).edges) == 2
    lit = drawn(links, ["p"], [["1", "p", "0"]])
    assert (len(lit.edges), lit.lit) == (3, {("1", "0")})


def test_plumbing_in_which_many_ways_meet_is_drawn():
    links = [(*ends, "declared") for n in range(10) for ends in ((f"c{n}", "p"), ("p", f"{n}"))]
    assert len(drawn(links, ["p"]).edges) == 20  # and not 100


def test_of_a_large_flow_it_keeps_the_lit_path_and_the_denials_and_counts_the_rest():
    links = [(f"c{n}", "0", "declared") for n in range(LARGE + 10)]
    found = drawn(links, lit=[["c60", "0"]], results={"c50": "denial"})
    assert {"0", "c50", "c60"} <= found.nodes.keys()
    assert found.left_out == found.beyond["0"] == LARGE + 11 - len(found.nodes) > 50
