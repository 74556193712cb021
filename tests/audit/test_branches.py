from hypothesis import given
from hypothesis import strategies as st

from pipeline.audit.flow.branches import MOST_COUNTED, branches


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(1, 3), st.sampled_from("xy")), max_size=12)
)
def test_the_paths_are_those_that_plain_recursion_finds(edges):
    causes = {}
    for effect, step, relation in edges:
        causes.setdefault(effect, []).append((relation, effect + step))

    def paths(node):
        return [[*p, rel] for rel, cause in causes.get(node, []) for p in [[], *paths(cause)]]

    found = branches([0], causes, limit=10_000)
    assert sorted(found.sequences) == sorted(paths(0))
    assert found.count == len(paths(0))


def test_a_very_deep_ladder_neither_recurses_nor_outgrows_json():
    causes = {n: [("x", n + 1), ("y", n + 1)] for n in range(20_000)}
    found = branches([0], causes, limit=3)
    assert (found.count, len(found.sequences)) == (MOST_COUNTED, 3)
