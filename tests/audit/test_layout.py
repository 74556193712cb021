from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from pipeline.audit.exports.layout import CARD_HEIGHT, CARD_WIDTH, lay_out

IDS = list("abcdefgh")
pairs = st.lists(st.tuples(st.sampled_from(IDS), st.sampled_from(IDS)), max_size=16)


@given(pairs)
def test_nothing_overlaps_even_with_cycles_loops_and_parallel_links(links):
    layout = lay_out(IDS, [(a, b, 80) for a, b in links])
    boxes = [(*centre, CARD_WIDTH, CARD_HEIGHT) for centre in layout.centres.values()]
    boxes += [(*label, 80, 16) for label in layout.labels]
    for (x1, y1, w1, h1), (x2, y2, w2, h2) in combinations(boxes, 2):
        assert abs(x1 - x2) >= (w1 + w2) / 2 or abs(y1 - y2) >= (h1 + h2) / 2
    for (a, b), route in zip(links, layout.routes, strict=True):
        assert a == b or (route[0], route[-1]) == (layout.centres[a], layout.centres[b])


@given(pairs)
def test_without_cycles_every_cause_stands_above_its_effect(links):
    links = [(a, b) for a, b in links if a < b]
    centres = lay_out(IDS[::-1], [(a, b, 80) for a, b in links]).centres
    assert all(centres[a][1] < centres[b][1] for a, b in links)
