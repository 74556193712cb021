"""Looks for a text wherever the pipeline keeps anything."""

from pipeline.bookkeeping.checkpoints import Identity
from pipeline.graph.connection import Graph
from pipeline.projections.configuration import mapping_of
from pipeline.stream.cluster import Cluster
from pipeline.worker.position import Positions
from tests.support.engine import Engine


def in_graph(rig, text):
    query = "MATCH (n) RETURN properties(n) UNION ALL MATCH ()-[n]->() RETURN properties(n)"
    return [found for (found,) in rig.cypher(query) if text in str(found)]


def in_topic(rig, topic, text):
    """The last offset that has it, by partition."""
    partitions = rig.admin.list_topics(topic, timeout=30).topics[topic].partitions
    return {
        partition: record.offset()
        for partition in partitions
        for record in rig.consume(topic, partition)
        if text in str((record.key(), record.value(), record.headers()))
    }


def places(rig, text):
    tables = rig.sql(
        "SELECT schemaname || '.' || tablename AS name FROM pg_tables "
        "WHERE schemaname IN ('public', 'lineage')"
    )
    found = {t["name"] for t in tables if text in str(rig.sql(f"SELECT * FROM {t['name']}"))}
    found |= {topic for topic in (rig.topic, rig.letter_topic) if in_topic(rig, topic, text)}
    return found | ({"graph"} if in_graph(rig, text) else set())


def starts(rig):
    cluster = Cluster(rig.settings)
    return cluster.starts(range(cluster.changes().partitions))


def replay_slowly(rig, text, settings=None):
    """Fill a wiped graph a record at a time. Returns what had the text at any moment."""
    settings, shown = settings or rig.settings, []
    cluster = Cluster(settings)
    log = cluster.changes()
    identity = Identity(settings.name, settings.log.name, log.partitions, log.id)
    rig.wipe_neo4j()
    with Graph(settings) as graph:
        engine = Engine(settings, mapping_of(settings), graph, identity)
        for partition in range(log.partitions):
            at = Positions(graph, cluster, identity).find(partition, None)
            for record in rig.consume(*cluster.place(partition)):
                if text in str(record.value()):
                    at = engine.apply([record], at)
                    shown += in_graph(rig, text)
    rig.wipe_neo4j()
    return shown
