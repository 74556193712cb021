import pytest

from pipeline.graph import sweep
from pipeline.graph.connection import Graph
from pipeline.projections.lineage import OUTCOME

MILLION = {"text": "x" * 10**6, "texts": ["x" * 10**5] * 10, "vector": [0.5] * 125_000}


@pytest.mark.parametrize("bulk", MILLION)
def test_large_nodes_are_wiped_a_few_at_a_time(neo, bulk):
    neo.cypher(
        "UNWIND range(1, 10) AS id CREATE (:Outcome {outcome_id: toString(id), bulk: $bulk})",
        bulk=MILLION[bulk],
    )
    with Graph(neo.settings) as graph:
        assert graph.write(lambda tx: sweep.wipe_chunk(tx, OUTCOME, None, 100)) == (4, True)
        for left in (4, True), (2, False):
            assert graph.write(lambda tx: sweep.wipe_chunk(tx, OUTCOME, None, 100)) == left
    assert neo.cypher("MATCH (n:Outcome) RETURN count(n)")[0][0] == 0
