from pipeline.bookkeeping import freshness
from pipeline.graph.connection import Graph


def test_a_repair_that_shows_later_than_its_checkpoint_still_holds_freshness_back(neo, monkeypatch):
    neo.cypher("CREATE (:LineageCheckpoint {_lineage: true, partitions: 1, complete_through: 9})")
    read = freshness.read_freshness

    def before_the_index_has_it(tx):
        found = read(tx)
        neo.cypher("MERGE (:LineageRepair {_lineage: true, held_at: 2})")
        return found

    monkeypatch.setattr(freshness, "read_freshness", before_the_index_has_it)
    with Graph(neo.settings) as graph, freshness.reading_fresh(graph) as (found, _):
        assert (found.streamed_through, found.through) == (9, 2)
