import json

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pipeline.changes.mapping import REFERENCE
from pipeline.limits import ID_CHARACTERS, JSON_DEPTH
from pipeline.postgres.rows import scan_keys
from pipeline.reconcile.sides import open_source


def test_an_empty_database_gets_everything_and_a_second_run_changes_nothing(bare):
    first = bare.setup("--partitions", "5", "--json").json
    assert first["tables"] == ["lineage.outcomes", "lineage.agents", "lineage.agent_lineage_links"]
    assert len(bare.admin.list_topics(bare.topic).topics[bare.topic].partitions) == 5
    config = bare.topic_config(bare.topic)
    assert (config["retention.ms"], config["cleanup.policy"]) == ("2592000000", "delete")
    indexes = bare.cypher(
        "SHOW RANGE INDEXES YIELD labelsOrTypes AS on, properties, state, owningConstraint AS c "
        "RETURN on[0], properties[0], state, c IS NOT NULL"
    )
    assert {
        ("Outcome", "outcome_id", "ONLINE", True),
        ("Outcome", "correlation_id", "ONLINE", False),
        ("Outcome", "causation_id", "ONLINE", False),
        ("Agent", "agent_id", "ONLINE", False),
    } <= set(indexes)
    assert bare.sql("SELECT has_schema_privilege('public', 'lineage', 'usage') AS open") == [
        {"open": False}
    ]

    assert bare.setup("--json").json == first | {"sql": []}
    assert "lineage grow --partitions 6" in bare.cli("setup", "--partitions", "6").err
    bare.fill(20)
    bare.catch_up()
    bare.assert_graph_equals_rows()


def test_a_dba_can_apply_the_dry_run_which_changes_nothing_itself(bare):
    printed = bare.ok("setup", "--dry-run").out
    assert conninfo_to_dict(bare.url)["password"] not in printed
    assert bare.sql("SELECT to_regnamespace('lineage') AS found") == [{"found": None}]
    assert bare.connect("GET", "").status_code == 404
    assert bare.topic not in bare.admin.list_topics().topics
    definition = printed.partition("/config:\n")[2].replace("-- ", "")
    assert json.loads(definition)["slot.name"] == bare.name

    bare.sql(printed)
    # With the SQL applied, a role that owns nothing can do the rest.
    bare.sql(f"CREATE ROLE {bare.name} LOGIN REPLICATION BYPASSRLS PASSWORD 'p@ss w/ $ord'")
    for grant in (
        "USAGE ON SCHEMA lineage",
        "SELECT ON ALL TABLES IN SCHEMA lineage",
        "INSERT, UPDATE, DELETE ON lineage.marks",
        "INSERT, UPDATE ON lineage.dismissals, lineage.tokens",
        "EXECUTE ON FUNCTION lineage.stamp",
    ):
        bare.sql(f"GRANT {grant} TO {bare.name}")
    role = {
        "LINEAGE_POSTGRES_URL": make_conninfo(bare.url, user=bare.name, password="p@ss w/ $ord")
    }
    assert bare.setup("--json", **role).json["sql"] == []
    bare.fill(20)
    bare.catch_up(**role)
    bare.ok("rebuild", **role)
    bare.ok("token", "create", "--tenant", "a", **role)
    bare.ok("recover", "--partitions", "5", **role)
    bare.idle_status(**role)
    bare.assert_graph_equals_rows()


def test_our_tables_refuse_at_the_writer_what_could_not_be_projected(bare):
    bare.sql(bare.ok("setup", "--dry-run").out)
    bare.link("x", "y", context="[" * JSON_DEPTH + "]" * JSON_DEPTH)
    bare.link("x", "y", "depends-on", source_type="agent", target_type="tool")
    for write in (
        lambda: bare.outcome("x", None),
        lambda: bare.outcome("x", ""),
        lambda: bare.outcome("x" * (ID_CHARACTERS + 1)),
        lambda: bare.outcome("x", created_at="12000-01-01"),
        lambda: bare.link("x", "y", "caused"),
        lambda: bare.link("x", "y", "depends-on"),
        lambda: bare.link("x", "y", source_type="agent"),
        lambda: bare.link("x", "y", context="[" * (JSON_DEPTH + 1) + "]" * (JSON_DEPTH + 1)),
    ):
        with pytest.raises(psycopg.IntegrityError):
            write()


def test_tables_with_fewer_more_and_other_columns_are_adopted(bare):
    bare.sql(
        """CREATE TYPE result AS ENUM ('success', 'failed');
        CREATE TABLE outcomes (outcome_id uuid PRIMARY KEY, tenant_id bigint, status result,
                               created_at timestamp(0), cost numeric(4, 4));
        CREATE TABLE agent_lineage_links (id serial PRIMARY KEY, tenant_id bigint,
                               source_id uuid, target_id uuid, relation varchar(20))"""
    )
    bare.sql("CREATE TABLE agents (id serial PRIMARY KEY, commission numeric)")  # not a registry
    tables = bare.setup("--json").json["tables"]
    assert tables == ["public.outcomes", "lineage.agents", "public.agent_lineage_links"]
    key = "00000000-0000-4000-8000-000000000001"
    tenant = 2**40 + 7 * 2**32
    bare.outcome(key, tenant, status="failed", created_at="2026-08-01 12:00", cost=0.5)
    bare.link(key, key, tenant=tenant)
    bare.catch_up()
    assert bare.cypher(
        "MATCH (n)-[r]->(n) RETURN n.tenant_id, n.status, toString(n.created_at), n.cost, r.link_id"
    ) == [(str(tenant), "failed", "2026-08-01T12:00:00Z", None, "1")]
    bare.cypher("CREATE (:Outcome {outcome_id: 'no uuid', tenant_id: 'a'})")
    assert bare.ok("verify", "--repair", "--json").json["repaired"]["counts"] == {"extra": 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("DROP CONSTRAINT outcomes_pkey, ADD PRIMARY KEY (outcome_id) DEFERRABLE", "deferrable"),
        ("DROP CONSTRAINT outcomes_pkey", "primary key of public.outcomes must be outcome_id"),
        ("DROP tenant_id", "no column tenant_id"),
        ("ALTER status TYPE numeric(4, 4) USING 0", "status has the type numeric"),
        ("DROP status, ADD status text GENERATED ALWAYS AS ('x') STORED", "generated"),
        ("SET UNLOGGED", "cannot be replicated"),
        ("ADD x int; CREATE TABLE old () INHERITS (outcomes)", "ALTER TABLE old NO INHERIT"),
    ],
)
def test_a_table_that_would_be_misread_is_refused_before_anything_is_made(bare, change, message):
    bare.create_loose_tables()
    bare.sql(f"ALTER TABLE outcomes {change}")
    result = bare.cli("setup")
    assert result.code == 2
    assert message in result.err
    assert bare.sql("SELECT to_regnamespace('lineage') AS found") == [{"found": None}]


def test_a_partitioned_table_streams_and_is_read_by_key(bare):
    bare.sql(
        """CREATE TABLE outcomes (outcome_id text PRIMARY KEY, tenant_id text)
            PARTITION BY RANGE (outcome_id);
        CREATE TABLE early PARTITION OF outcomes FOR VALUES FROM ('a') TO ('m');
        CREATE TABLE late PARTITION OF outcomes FOR VALUES FROM ('m') TO ('z')"""
    )
    bare.setup()
    bare.start_worker()
    for name in "b", "c", "x":
        bare.outcome(name, "b")
    bare.sql("DELETE FROM outcomes WHERE outcome_id = 'c'")
    bare.converges()
    bare.sql("ALTER TABLE outcomes DETACH PARTITION late")
    bare.converges()
    with open_source(bare.settings, REFERENCE) as source:
        listed = [*scan_keys(source.postgres, source.tables["outcomes"])]
    assert listed == [{"outcome_id": "b", "tenant_id": "b"}]
