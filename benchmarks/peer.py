"""The Neo4j Connector for Kafka, tuned, from a folder of its jars that the user has."""

import time
from pathlib import Path
from unittest import mock

import httpx

from benchmarks.workload import WRITTEN, Workload
from benchmarks.yardsticks import empty_graph
from pipeline.local import connect
from pipeline.local.stack import Stack
from pipeline.projections.lineage import RELATIONS
from pipeline.stream.connect import Connector

_BATCH = "5000"
_LINKS = " ".join(
    f"""CALL (row) {{ WITH row WHERE row.relation = '{relation}'
    MERGE (a:Outcome {{outcome_id: row.source_id}}) MERGE (b:Outcome {{outcome_id: row.target_id}})
    MERGE (a)-[r:`{relation}`]->(b) SET r.link_id = row.id, r.tenant_id = row.tenant_id,
        r.context = row.context, r.created_at = row.created_at }}"""
    for relation in RELATIONS
)
_QUERY = f"""WITH __value.after AS row
    CALL (row) {{ WITH row WHERE row.outcome_id IS NOT NULL
        MERGE (n:Outcome {{outcome_id: row.outcome_id}}) SET n += row }} {_LINKS}"""


def install(stack: Stack, folder: Path) -> None:
    """Restarts Connect, which then also finds a plugin that has no manifest."""
    if not any(folder.rglob("*.jar")):
        raise SystemExit(f"--peer-plugin: {folder} holds no jar.")
    (stack.home / "connect" / "plugins" / "peer").symlink_to(folder.resolve())
    own = connect.settings
    stack.stop("connect")
    scanning = {"plugin.discovery": "hybrid_warn"}
    with mock.patch.object(connect, "settings", lambda access: own(access) | scanning):
        stack.start("connect")


def rate(load: Workload) -> float:
    """Rows per second from its first commit on, so its start-up is free."""
    empty_graph(load)
    settings, name = load.settings, f"peer-{time.time_ns()}"  # a new group starts at offset 0
    connector = Connector(settings, name)
    connector.configure(
        {
            "connector.class": "org.neo4j.connectors.kafka.sink.Neo4jConnector",
            "tasks.max": "2",
            "topics": settings.changes_topic,
            "key.converter": "org.apache.kafka.connect.storage.StringConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter.schemas.enable": "false",
            "consumer.override.max.poll.records": _BATCH,
            "consumer.override.max.partition.fetch.bytes": str(8 * 1024 * 1024),
            "neo4j.uri": settings.require("neo4j_uri"),
            "neo4j.authentication.basic.username": settings.neo4j_username,
            "neo4j.authentication.basic.password": settings.require("neo4j_password"),
            "neo4j.batch-size": _BATCH,
            "neo4j.cypher.bind-header-as": "",
            "neo4j.cypher.bind-key-as": "",
            "neo4j.cypher.bind-value-as-event": "false",
            f"neo4j.cypher.topic.{settings.changes_topic}": _QUERY,
        }
    )
    try:
        first, written = _await(load, connector, 1)
        last, _ = _await(load, connector, load.rows)
        return (load.rows - written) / (last - first)
    finally:
        connector.stop()
        httpx.delete(f"{settings.require('connect_url')}/connectors/{name}", trust_env=False)


def _await(load: Workload, connector: Connector, rows: int) -> tuple[float, int]:
    looks = 0
    while (written := load.cypher(WRITTEN)[0][0]) < rows:
        looks += 1
        if looks % 50 == 0 and (status := connector.status()) and status.state == "FAILED":
            raise SystemExit(f"The peer failed: {status.error}")
        time.sleep(0.1)
    return time.perf_counter(), written
