import psycopg
import pytest
from confluent_kafka.admin import NewPartitions
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pipeline.errors import CannotRun
from pipeline.postgres import catalog, connector_role
from tests.admin.doctor.proxies import OtherPids
from tests.support.events import event
from tests.support.rig import free_port
from tests.support.servers import pgbouncer, replica, server
from tests.support.theirs import FLATTENED, config_for, start_connector
from tests.support.waiting import until


def findings(rig, **env):
    """Each check's messages, but for the local server's unlimited WAL."""
    found = {}
    for finding in rig.cli("doctor", "--json", **env).json["findings"]:
        if "is unlimited" not in finding["message"]:
            found[finding["check"]] = found.get(finding["check"], "") + finding["message"]
    return found


def assert_finds(rig, wanted, **env):
    found = findings(rig, **env)
    assert found.keys() == wanted.keys(), found
    for check, words in wanted.items():
        assert words in found[check]


def role(rig, options=""):
    rig.sql(f"CREATE ROLE {rig.name} LOGIN PASSWORD 'p' {options}")
    return {"LINEAGE_POSTGRES_URL": make_conninfo(rig.url, user=rig.name, password="p")}


def streaming(rig):
    slot = "SELECT FROM pg_replication_slots WHERE slot_name = %s AND active"
    until(lambda: rig.sql(slot, rig.name))


def test_before_setup_it_names_what_is_missing_and_what_does_not_answer(bare):
    bare.create_loose_tables()
    bare.use('tables.outcomes.columns.status = "Status"')
    found = findings(bare)
    assert "has no column Status. Did you mean 'status'?" in found["mapping"]
    assert all("`lineage setup`" in found[check] for check in ("setup", "topic", "connector"))
    result = bare.cli("doctor", NEO4J_URI=f"bolt://127.0.0.1:{free_port()}")
    assert (result.code, "Neo4j does not answer" in result.err) == (2, True)
    assert "Checked Postgres, Kafka, Kafka Connect: " in result.out
    bare.use('tables.outcomes.colums.status = "x"')
    assert_finds(bare, {"mapping": "Did you mean 'columns'?"})


def test_findings_in_postgres(fresh):
    streaming(fresh)
    assert "warning (wal-cap): max_slot_wal_keep_size is unlimited" in fresh.ok("doctor").out
    assert_finds(fresh, {})

    fresh.sql('CREATE TABLE "Old" () INHERITS (outcomes); CREATE TABLE new () INHERITS (outcomes)')
    fresh.sql(f'ALTER PUBLICATION {fresh.name} ADD TABLE "Old"')
    fresh.sql(findings(fresh)["inheritance"].partition("run: ")[2])
    assert_finds(fresh, {})
    fresh.sql('UPDATE "Old" SET status = NULL')  # refused while it is published

    limited = role(fresh)
    fresh.sql("ALTER TABLE outcomes ENABLE ROW LEVEL SECURITY")
    for needed in "REPLICATION", 'SELECT ON "public"."outcomes"':  # our schema names the tables
        grants = findings(fresh, **limited)["privileges"].partition("run: ")[2].rpartition(";")[0]
        assert needed in grants
        fresh.sql(grants)
    assert_finds(fresh, {"row-security": "BYPASSRLS"}, **limited)

    if not fresh.sql("SELECT FROM pg_roles WHERE rolname = 'anon'"):
        fresh.sql("CREATE ROLE anon; CREATE ROLE authenticated")
    fresh.sql("GRANT SELECT ON outcomes TO anon, authenticated")
    fresh.sql("CREATE POLICY own ON outcomes TO authenticated USING (tenant_id = current_user)")
    assert_finds(fresh, {})
    fresh.sql("CREATE POLICY open ON outcomes TO anon USING (true)")
    assert_finds(fresh, {"exposed": "REVOKE ALL ON outcomes FROM anon,"})
    fresh.sql("DROP POLICY open ON outcomes; GRANT SELECT (name) ON agents TO authenticated")
    fresh.sql("ALTER TABLE outcomes REPLICA IDENTITY DEFAULT")
    fresh.sql(f"ALTER PUBLICATION {fresh.name} DROP TABLE agents")
    fresh.stop_connector()
    wanted = {
        "exposed": "authenticated can read every tenant's rows of agents",
        "replica-identity": '"outcomes" lacks REPLICA IDENTITY FULL',
        "publication": 'ADD TABLE "public"."agents"',
        "connector": "is stopped",
    }
    assert_finds(fresh, wanted | {"slot": "Nothing reads the slot"})
    fresh.drop_slot()
    assert_finds(fresh, wanted | {"slot": "is missing"})
    assert fresh.cli("doctor").code == 1


def test_findings_in_kafka_connect_and_neo4j(fresh):
    for name, value, words in [
        ("retention.ms", 3_600_000, "less than 7 days"),
        ("retention.ms", -1, "for ever"),
        ("cleanup.policy", "compact", "is compacted"),
    ]:
        fresh.configure_topic(fresh.topic, name, value)
        assert words in findings(fresh)["retention"]
    fresh.configure_topic(fresh.topic, "cleanup.policy", "delete")
    fresh.produce(
        event("outcomes", "c", after={"outcome_id": "x", "tenant_id": "a"}, version="3.6.1.Final")
    )
    fresh.cypher("DROP INDEX lineage_Outcome_causation_id")
    fresh.admin.create_partitions([NewPartitions(fresh.topic, 5)])[fresh.topic].result()
    until(lambda: len(fresh.admin.list_topics(fresh.topic).topics[fresh.topic].partitions) == 5)
    found = findings(fresh)
    assert "Debezium 3.6.1.Final can skip the rest of a COPY" in found["debezium-version"]
    assert "Outcome.causation_id" in found["indexes"]
    assert "routes into 4 partitions, but the topic has 5" in found["routing"]
    assert "partition count" in found["checkpoints"]

    config = fresh.connect("GET", "/config").json()
    for change, check, words in [
        ({"transforms.partition.partition.hash.function": "murmur"}, "routing", "by tenant"),
        ({"transforms": "quiet,partition"}, "routing", "does not send its records to"),
        ({"table.include.list": "lineage.marks"}, "mapping", "does not capture public.outcomes"),
    ]:
        assert fresh.connect("PUT", "/config", config | change).is_success
        assert words in findings(fresh)[check]


@pytest.mark.extra
def test_findings_about_someone_elses_connector(bare):
    bare.create_loose_tables()
    topics = start_connector(bare)
    bare.setup()
    assert_finds(bare, {})

    careless = FLATTENED | {
        "transforms.flat.delete.tombstone.handling.mode": "drop",
        "value.converter.replace.null.with.default": "true",
        "unavailable.value.placeholder": "?",
        "time.precision.mode": "connect",
        "message.key.columns": "public.outcomes:tenant_id",
        "column.exclude.list": "public.outcomes.summary",
    }
    bare.stop_connector()
    assert bare.connect("PUT", "/config", config_for(bare, careless)).is_success
    bare.sql("ALTER TABLE agents REPLICA IDENTITY NOTHING")
    bare.sql("ALTER PUBLICATION dbz_publication SET (publish = 'insert, update')")
    bare.configure_topic(topics[0], "cleanup.policy", "compact")
    bare.produce(event("links_2026", "c", after={}), topic=topics[1])
    assert_finds(
        bare,
        {
            "replica-identity": "The deletes of agents do not carry its primary key",
            "publication": "No publication has all changes of public.outcomes",
            "retention": "is compacted",
            "records": "The table links_2026 is not mapped",
            "connector": "is stopped",
            "mapping": "does not capture public.outcomes.summary",
            "routing": "does not partition by primary key",
            "skipped": "leaves out inserts, updates or deletes",
            "null-default": "in place of NULL",
            "placeholder": "unavailable.value.placeholder",
            "time-precision": "milliseconds",
        },
    )

    bare.connect("PUT", "/config", config_for(bare, {"skipped.operations": "t"}))
    bare.sql(
        """DROP TABLE outcomes;
        CREATE TABLE outcomes (outcome_id text PRIMARY KEY, tenant_id text)
            PARTITION BY HASH (outcome_id);
        CREATE TABLE outcomes_0 PARTITION OF outcomes FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        CREATE PUBLICATION theirs FOR ALL TABLES"""
    )
    found = findings(bare)
    assert "leaves out truncates" in found["skipped"]
    assert "under its partitions' names, such as outcomes_0" in found["publication"]
    bare.use('tables.outcomes.also_named = "outcomes_*"')
    assert "publication" not in findings(bare)
    bare.connect("PUT", "/config", config_for(bare, FLATTENED))
    assert "perhaps deletes too" in findings(bare)["skipped"]
    bare.connect("PUT", "/config", config_for(bare, {"topic.prefix": "other"}))
    assert "No connector has the prefix" in findings(bare)["connector"]


@pytest.mark.extra
def test_a_replica_without_logical_wal_and_with_a_small_cap(bare):
    with replica("--wal_level=replica", "--max_slot_wal_keep_size=512") as url:
        found = findings(bare, LINEAGE_POSTGRES_URL=url)
    assert "Use the primary" in found["replica"]
    assert "wal_level = replica" in found["wal-level"]
    assert "is 512 MB" in found["wal-cap"]


@pytest.mark.extra
@pytest.mark.parametrize(
    "settings",
    [
        ["pool_mode = session"],
        ["pool_mode = transaction"],
        ["pool_mode = transaction", "server_round_robin = 1"],
        ["pool_mode = transaction", "default_pool_size = 1"],
        ["pool_mode = statement"],
    ],
    ids=" ".join,
)
def test_a_pooler_is_refused_for_what_it_breaks(bare, settings):
    with pgbouncer(bare.url, *settings) as url:
        past_it = {"LINEAGE_POSTGRES_URL": url, "LINEAGE_CONNECTOR_POSTGRES_URL": bare.url}
        if settings == ["pool_mode = session"]:
            bare.ok("setup", "--dry-run", **past_it)
        else:
            assert "connection pooler" in findings(bare, LINEAGE_POSTGRES_URL=url)["pooler"]
            assert "connection pooler" in bare.cli("setup", LINEAGE_POSTGRES_URL=url).err
            assert "loses session settings" in bare.cli("setup", **past_it).err


@pytest.mark.extra
@pytest.mark.parametrize("setting", ["", "ignore_startup_parameters = replication"])
def test_a_session_pooler_is_refused_unless_replication_passes(bare, setting):
    with pgbouncer(bare.url, setting) as url:
        try:
            with psycopg.connect(url, replication="database", autocommit=True) as sender:
                passes = bool(sender.execute("IDENTIFY_SYSTEM").fetchall())  # from PgBouncer 1.23
        except psycopg.Error:
            passes = False
        result = bare.cli("setup", "--dry-run", LINEAGE_POSTGRES_URL=url)
    assert (result.code, "replication cannot pass" in result.err) == (
        0 if passes else 2,
        not passes,
    )


def test_a_proxy_that_gives_its_own_process_ids_is_no_pooler(bare):
    with OtherPids(int(conninfo_to_dict(bare.url)["port"])) as proxy:
        url = make_conninfo(bare.url, port=proxy.port)
        with psycopg.connect(url) as through:
            assert through.execute("SELECT pg_backend_pid()").fetchone() != (
                through.info.backend_pid,
            )
        bare.use(LINEAGE_POSTGRES_URL=url)
        bare.create_loose_tables()
        bare.setup()
        bare.fill(8)
        bare.catch_up()
        bare.assert_graph_equals_rows()
        may_not_replicate = make_conninfo(role(bare)["LINEAGE_POSTGRES_URL"], port=proxy.port)
        assert "pooler" not in findings(bare, LINEAGE_POSTGRES_URL=may_not_replicate)


@pytest.mark.extra
@pytest.mark.parametrize(
    ("host", "advice", "grant"),
    [
        ("rds_replication", "rds.logical_replication to 1", 'GRANT rds_replication TO "r";'),
        ("cloudsqlsuperuser", "cloudsql.logical_decoding", 'ALTER ROLE "r" REPLICATION;'),
        ("neon_superuser", "its Neon project", 'ALTER ROLE "r" REPLICATION;'),
    ],
)
def test_advice_suits_a_hosted_server(host, advice, grant):
    with (
        server("--wal_level=replica") as url,
        psycopg.connect(url, autocommit=True, client_encoding="UTF8") as postgres,
    ):
        postgres.execute(f"CREATE ROLE {host}")
        with pytest.raises(CannotRun, match=advice) as refused:
            catalog.require_logical(postgres)
        assert "ALTER SYSTEM" not in str(refused.value)
        assert grant in connector_role.plan(postgres, "r", [])
        hashed = "SCRAM-SHA-256$" in connector_role.password_statement(postgres, "r", "secret")
        assert hashed == (host != "neon_superuser")
