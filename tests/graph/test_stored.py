import uuid

from pipeline.changes.times import EARLIEST, LATEST, to_datetime
from pipeline.graph import schema, stored, writer
from pipeline.graph.connection import Graph
from pipeline.projections.edits import Edits
from pipeline.projections.lineage import LINKS, OUTCOMES
from tests.support.queries import deprecations, queries_sent


def test_a_scan_meets_everything_once_and_uses_nothing_deprecated(neo):
    """Ids of several lengths, in several pages, with holes and strangers between them."""
    neo.cypher(
        """UNWIND range(0, 4999) AS i CREATE (n:Outcome {outcome_id: 'o' + i, tenant_id: 'a'}),
            (:Stranger), (n)-[:invoked {link_id: 'l' + i, tenant_id: 'a'}]->(n)"""
    )
    neo.cypher("MATCH (n:Outcome) WHERE n.outcome_id STARTS WITH 'o2' DETACH DELETE n")
    kept = [str(number) for number in range(5000) if str(number)[0] != "2"]
    with Graph(neo.settings) as graph, queries_sent() as sent:
        for table, prefix in (OUTCOMES, "o"), (LINKS, "l"):
            found = [one.key for one in stored.scan(graph, table.kinds, None)]
            assert sorted(found) == sorted(prefix + number for number in kept)
    assert deprecations(neo, sent) == set()


def test_every_time_is_stored_exactly_and_a_repeat_is_told_from_a_change(neo):
    times = [EARLIEST, -1_000_001, -1, 0, 1_785_585_600_123_456, LATEST, None]

    def write(times, inserted):
        edits = Edits()
        for number, time in enumerate(times):
            row, key = {"tenant_id": "a", "created_at": time}, str(uuid.UUID(int=number))
            ends = {"source_id": "0", "target_id": str(number), "relation": "invoked"}
            edits.put(OUTCOMES, str(number), "a", row | {"outcome_id": str(number)}, inserted)
            edits.put(LINKS, key, "a", row | ends | {"id": key}, inserted)
        with queries_sent() as sent:
            graph.write(lambda tx: writer.write(tx, edits))
        held = neo.cypher("MATCH ()-[r]->(n) RETURN n.created_at, r.created_at ORDER BY r.link_id")
        assert [[t and t.to_native() for t in pair] for pair in held] == [
            [None if time is None else to_datetime(time)] * 2 for time in times
        ]
        return any("SET" in query or "CREATE" in query for query in sent)

    with Graph(neo.settings) as graph:
        schema.ensure(graph)
        assert write(times, inserted=True)
        assert not write(times, inserted=True)
        assert write([*times[1:], times[0]], inserted=True)
        assert write(times, inserted=False)
