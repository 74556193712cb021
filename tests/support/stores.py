"""A test's own place in Postgres, or in Neo4j. A `Rig` is both, with Kafka and a connector."""

import json
import os
import tempfile
import uuid
from contextlib import chdir, suppress
from pathlib import Path
from unittest import mock

import neo4j
import psycopg
from psycopg.rows import dict_row
from psycopg.types.json import Jsonb
from psycopg.types.string import TextLoader

from pipeline.settings import load_settings
from tests.support.oracle import actual_graph, actual_registry
from tests.support.waiting import until

LOOSE_TABLES = """
CREATE TABLE outcomes (
    outcome_id text PRIMARY KEY, tenant_id text, correlation_id text, causation_id text,
    source_type text, source_id text, status text, workflow_id text, summary text, payload jsonb,
    created_at timestamptz, ended_at timestamptz);
CREATE TABLE agent_lineage_links (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(), tenant_id text, source_type text,
    source_id text, target_type text, target_id text, relation text, context jsonb,
    created_at timestamptz);
CREATE TABLE agents (
    tenant_id text, agent_id text, name text, escalation_path text[], tools_allowed text[],
    systems_allowed text[], graph_access text, graph_scope text[], mcp_tool_policy text[],
    PRIMARY KEY (tenant_id, agent_id))
"""
# With four partitions, these tenants land in partitions 0, 1, 2 and 3.
TENANTS = ["d", "a", "b", "c"]
QUICK_GROUP = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 300}
# At its usual pace, an idle connector takes an eighth of a core.
_CALM_CONNECTOR = {"LINEAGE_CONNECTOR_OPTIONS": json.dumps({"poll.interval.ms": 40})}


class Named:
    """Settings under a new name, and a folder to work in."""

    def __init__(self, stack):
        self.stack = stack
        self.name = f"t{uuid.uuid4().hex[:10]}"
        services = stack.env()
        self.admin_url = services["LINEAGE_POSTGRES_URL"]
        self.url = psycopg.conninfo.make_conninfo(self.admin_url, dbname=self.name)
        self.env = services | {
            "LINEAGE_NAME": self.name,
            "LINEAGE_POSTGRES_URL": self.url,
            "LINEAGE_METRICS_PORT": "0",
            "LINEAGE_SELF_CHECK_SHARE": "0",  # it would mend the faults that tests are to show
            "LINEAGE_QUERY_TIMEOUT": "120",  # a Neo4j that has just started plans slowly
            "LINEAGE_KAFKA_OPTIONS": json.dumps(QUICK_GROUP),
        }
        self._folder = tempfile.TemporaryDirectory()

    def __enter__(self):
        self.ensure_up()
        self.use()
        return self

    def __exit__(self, *_):
        self._folder.cleanup()

    def ensure_up(self):
        """A test may have failed with a service down."""
        if not self.stack.running():
            self.stack.up()

    def use(self, toml=None, **env):
        """From now on: this lineage.toml, and these variables. An empty one counts as unset."""
        if toml is not None:
            self.toml.write_text(toml)
        self.env |= env
        with self._environment({}), chdir(self._folder.name):
            self.settings = load_settings()

    @property
    def toml(self):
        return Path(self._folder.name, "lineage.toml")

    def _variables(self, env):
        outside = {k: v for k, v in os.environ.items() if not k.startswith(("LINEAGE_", "NEO4J_"))}
        given = outside | self.env | {name: str(value) for name, value in env.items()}
        has_own = any(name.startswith("LINEAGE_CONNECTOR_OPTIONS") for name in given)
        return given if has_own else given | _CALM_CONNECTOR

    def _environment(self, env):
        return mock.patch.dict(os.environ, self._variables(env), clear=True)


class Database(Named):
    """An empty Postgres database."""

    _postgres = None

    def __enter__(self):
        super().__enter__()
        self.on_server(f"CREATE DATABASE {self.name}")
        return self

    def __exit__(self, *_):
        until(self._drop_database)
        with suppress(psycopg.errors.DependentObjectsStillExist):  # in a copy of the database
            self.on_server(f"DROP ROLE IF EXISTS connector_{self.name}")
        if self._postgres:
            self._postgres.close()
        super().__exit__()

    def sql(self, statement, *parameters):
        if self._postgres is None or self._postgres.closed:
            self._postgres = psycopg.connect(self.url, autocommit=True, row_factory=dict_row)
            self._postgres.adapters.register_loader("jsonb", TextLoader)
        cursor = self._postgres.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description is not None else None

    def reconnect(self):
        self._postgres.close()

    def on_server(self, statement):
        with psycopg.connect(self.admin_url, autocommit=True) as server:
            server.execute(statement)

    def drop_slot(self):
        def dropped():
            with suppress(psycopg.errors.ObjectInUse):
                self.on_server(
                    "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots "
                    f"WHERE slot_name = '{self.name}'"
                )
                return True

        until(dropped)

    def _drop_database(self):
        """A connector that was still starting can make its slot again, before it stops."""
        self.drop_slot()
        with suppress(psycopg.errors.ObjectInUse):
            self.on_server(f"DROP DATABASE {self.name} WITH (FORCE)")
            return True

    def create_loose_tables(self):
        self.sql(LOOSE_TABLES)

    def insert(self, table, key, **row):
        json_types = dict if table == "agents" else dict | list
        values = [Jsonb(v) if isinstance(v, json_types) else v for v in row.values()]
        places = ", ".join(["%s"] * len(row))
        statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({places}) RETURNING {key}"
        return str(self.sql(statement, *values)[0][key])

    def outcome(self, outcome_id, tenant="a", **columns):
        self.insert("outcomes", "outcome_id", outcome_id=outcome_id, tenant_id=tenant, **columns)

    def link(self, source, target, relation="invoked", tenant="a", **columns):
        ends = {"source_id": source, "target_id": target, "relation": relation}
        return self.insert("agent_lineage_links", "id", tenant_id=tenant, **ends, **columns)

    def agent(self, agent_id, tenant="a", **columns):
        self.insert("agents", "agent_id", agent_id=agent_id, tenant_id=tenant, **columns)

    def fill(self, count, prefix="o"):
        """Outcomes spread over TENANTS, each linked to its tenant's one before."""
        self.sql(
            """WITH made AS (SELECT i, %s::text AS p, (%s::text[])[i %% 4 + 1] AS tenant
                             FROM generate_series(0, %s::int - 1) i),
            o AS (INSERT INTO outcomes (outcome_id, tenant_id, correlation_id, status, created_at)
                  SELECT p || i, tenant, 'flow-' || tenant, 'success', now() FROM made)
            INSERT INTO agent_lineage_links (tenant_id, source_id, target_id, relation, created_at)
            SELECT tenant, p || i - 4, p || i, 'invoked', now() FROM made WHERE i >= 4""",
            prefix,
            TENANTS,
            count,
        )


class GraphDatabase(Named):
    """Neo4j's one database, emptied."""

    def __enter__(self):
        super().__enter__()
        self._neo4j = neo4j.GraphDatabase.driver(
            self.env["NEO4J_URI"],
            auth=(self.env["NEO4J_USERNAME"], self.env["NEO4J_PASSWORD"]),
            notifications_min_severity="OFF",
            liveness_check_timeout=0,
        )
        self.wipe_neo4j()
        return self

    def __exit__(self, *_):
        self._neo4j.close()
        super().__exit__()

    def cypher(self, query, **parameters):
        with self._neo4j.session() as session:
            return [tuple(record) for record in session.run(query, parameters)]

    def wipe_neo4j(self):
        self.cypher("MATCH ()-[r]->() CALL (r) { DELETE r } IN TRANSACTIONS OF 10000 ROWS")
        self.cypher("MATCH (n) CALL (n) { DELETE n } IN TRANSACTIONS OF 10000 ROWS")

    def graph(self):
        return actual_graph(self.cypher)

    def registry(self):
        return actual_registry(self.cypher)

    def node(self, outcome_id):
        found = self.cypher("MATCH (n:Outcome {outcome_id: $id}) RETURN n {.*}", id=outcome_id)
        return found[0][0] if found else None

    def checkpoints(self):
        return dict(self.cypher("MATCH (c:LineageCheckpoint) RETURN c.partition, c.next_offset"))
