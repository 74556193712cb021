"""A connector as another team would run it: a topic per table, and Debezium's defaults."""

from psycopg.conninfo import conninfo_to_dict

from tests.support.waiting import until

TABLES = ("outcomes", "agent_lineage_links", "agents")
FLATTENED = {
    "transforms": "flat",
    "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState",
    "transforms.flat.replace.null.with.default": "false",
}
NO_SCHEMA = {"key.converter.schemas.enable": "false", "value.converter.schemas.enable": "false"}


def config_for(rig, changes=None):
    login = conninfo_to_dict(rig.url)
    return {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": login["host"],
        **{f"database.{key}": login[key] for key in ("port", "user", "password", "dbname")},
        "plugin.name": "pgoutput",
        "slot.name": rig.name,
        "topic.prefix": rig.name,
        "poll.interval.ms": "10",
        "skipped.operations": "none",
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.replace.null.with.default": "false",
    } | (changes or {})


def start_connector(rig, changes=None, tables=TABLES, partitions=3):
    """Returns the topics, once it streams. From then on the rig reads them."""
    topics = [f"{rig.name}.public.{table}" for table in tables]
    rig.create_topics(*topics, f"{rig.name}.message", partitions=partitions)
    reply = rig.connect("PUT", "/config", config_for(rig, changes))
    assert reply.is_success, reply.text
    until(
        lambda: rig.sql(
            "SELECT FROM pg_stat_replication WHERE state = 'streaming' AND pid IN "
            "(SELECT active_pid FROM pg_replication_slots WHERE slot_name = %s)",
            rig.name,
        )
    )
    rig.use(LINEAGE_TOPICS=",".join(topics))
    return topics


def drain(rig):
    """Wait until the connector has sent all that is committed, and Kafka has acknowledged it."""
    sql = "SELECT pg_logical_emit_message(true, 'test', '')::text AS at"
    at = rig.sql(sql)[0]["at"]
    flushed = "SELECT FROM pg_replication_slots WHERE slot_name = %s AND confirmed_flush_lsn >= %s"
    until(lambda: rig.sql(sql) and rig.sql(flushed, rig.name, at))
