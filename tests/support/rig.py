"""One pipeline on the shared services, with a database, topics and a connector of its own."""

import io
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import httpx
import neo4j
import psutil
import psycopg
from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
)
from psycopg.rows import dict_row
from psycopg.types.json import Jsonb
from psycopg.types.string import TextLoader

from pipeline.bookkeeping.waiting import wait_until_projected
from pipeline.cli import main
from pipeline.graph.connection import Graph
from pipeline.local import ports
from pipeline.settings import load_settings
from tests.support.oracle import actual_graph, actual_registry, expected_graph, expected_registry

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
BLOCKED = "SHOW TRANSACTIONS YIELD status WHERE status STARTS WITH 'Blocked'"
QUICK_GROUP = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 300}
IN_USE = []


def until(condition, timeout=90, pause=0.05):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)
    return value


def free_port():
    """Not one of the kernel's choosing, which it may give out again before a server binds it."""
    return ports.choose(avoid=())


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Process(subprocess.Popen):
    """The `lineage` command, with its output in a file."""

    def __init__(self, args, env, folder):
        self.path = Path(folder) / f"{uuid.uuid4().hex}.log"
        with self.path.open("w") as log:
            command = [sys.executable, "-m", "pipeline", *args]
            super().__init__(command, env=env, cwd=folder, stdout=log, stderr=log)

    @property
    def log(self):
        return self.path.read_text()

    def says(self, pattern):
        """Wait for this in the log, but not on a process that has ended."""

        def said():
            status, log = self.poll(), self.log
            found = re.search(pattern, log)
            assert found or status is None, f"ended with status {status}:\n{log}"
            return found

        return until(said)[0]

    def stop(self):
        self.terminate()
        assert self.wait(60) == 0, self.log


class Rig:
    def __init__(self, stack):
        self.stack = stack
        self.name = f"t{uuid.uuid4().hex[:10]}"
        services = stack.env()
        self.admin_url = services["LINEAGE_POSTGRES_URL"]
        self._connect_url = services["LINEAGE_CONNECT_URL"]
        self.url = psycopg.conninfo.make_conninfo(self.admin_url, dbname=self.name)
        self.env = services | {
            "LINEAGE_NAME": self.name,
            "LINEAGE_POSTGRES_URL": self.url,
            "LINEAGE_METRICS_PORT": "0",
            "LINEAGE_SELF_CHECK_SHARE": "0",  # it would mend the faults that tests are to show
            "LINEAGE_QUERY_TIMEOUT": "120",  # a Neo4j that has just started plans slowly
            "LINEAGE_KAFKA_OPTIONS": json.dumps(QUICK_GROUP),
        }
        self.topic, self.letter_topic = f"{self.name}.changes", f"{self.name}.dead-letters"
        self.kafka = {
            "bootstrap.servers": services["LINEAGE_KAFKA_BOOTSTRAP_SERVERS"],
            "log_level": 0,
        }
        self.admin = AdminClient(self.kafka)
        self.processes = []
        self.projected = "*"  # of the outcomes' columns
        self._folder = tempfile.TemporaryDirectory()
        self._postgres = None
        self._neo4j = neo4j.GraphDatabase.driver(
            services["NEO4J_URI"],
            auth=(services["NEO4J_USERNAME"], services["NEO4J_PASSWORD"]),
            notifications_min_severity="OFF",
            liveness_check_timeout=0,
        )

    def __enter__(self):
        self.stack.up()  # an earlier test may have failed with a service down
        self.on_server(f"CREATE DATABASE {self.name}")
        self.wipe_neo4j()
        self.use()
        IN_USE.append(self)
        return self

    def __exit__(self, *_):
        IN_USE.remove(self)
        for process in self.processes:
            if process.poll() is None:
                for member in [*psutil.Process(process.pid).children(), process]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
                process.wait()
        self.stack.up()
        self.connect("DELETE", "")
        until(self._drop_database)
        with suppress(psycopg.errors.DependentObjectsStillExist):  # in a copy of the database
            self.on_server(f"DROP ROLE IF EXISTS connector_{self.name}")
        topics = [name for name in self.admin.list_topics(timeout=60).topics if self.name in name]
        for deleting in (self.admin.delete_topics(topics) if topics else {}).values():
            deleting.exception()
        if self._postgres:
            self._postgres.close()
        self._neo4j.close()
        self._folder.cleanup()

    # The command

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
        return outside | self.env | {name: str(value) for name, value in env.items()}

    def _environment(self, env):
        return mock.patch.dict(os.environ, self._variables(env), clear=True)

    def cli(self, *args, stdin="", **env):
        """Run a command in this process, which spares its start-up."""
        out, err = io.StringIO(), io.StringIO()
        with (
            self._environment(env),
            chdir(self._folder.name),
            mock.patch.multiple(sys, argv=["lineage", *map(str, args)], stdin=io.StringIO(stdin)),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            try:
                main()
            except SystemExit as stopped:
                code = stopped.code
        return Result(code, out.getvalue(), err.getvalue())

    def ok(self, *args, **env):
        result = self.cli(*args, **env)
        assert result.code == 0, result
        return result

    def setup(self, *args, **env):
        return self.ok("setup", *args, **env)

    def spawn(self, *args, **env):
        self.processes.append(Process(args, self._variables(env), self._folder.name))
        return self.processes[-1]

    def start_worker(self, *args, **env):
        return self.spawn("run", *args, **env)

    def catch_up(self, **env):
        process = self.start_worker("--until-caught-up", "--timeout", "120", **env)
        assert process.wait() == 0, process.log
        return process

    def wait(self, timeout=120):
        with Graph(self.settings) as graph:
            arrived = wait_until_projected(self.settings, graph, timeout=timeout, start_within=30)
        assert arrived, (
            self.cypher("MATCH (n:LineageRepair|LineageCheckpoint) RETURN properties(n)"),
            self.cypher("SHOW TRANSACTIONS YIELD status, elapsedTime, currentQuery"),
        )

    def letters(self, *filters):
        return self.ok("dlq", "list", "--json", *filters).json["dead_letters"]

    def idle_status(self, **env):
        """The status of a pipeline with which nothing is wrong, but that no worker runs."""
        result = self.cli("status", "--json", **env)
        others = [text for text in result.json["problems"] if not text.startswith("No worker")]
        assert (others, result.json["unreachable"]) == ([], [])
        return result.json

    def digests(self, command="verify"):
        return self.ok(command, "--json").json["tenants"]

    # Postgres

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

    def empty(self):
        self.sql("DELETE FROM agent_lineage_links; DELETE FROM outcomes; DELETE FROM agents")
        self.sql("DELETE FROM lineage.dismissals")
        self.wait()
        self.cypher("MATCH (n) WHERE NOT n:LineageCheckpoint DETACH DELETE n")

    # Neo4j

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

    def assert_graph_equals_rows(self):
        outcomes = self.sql(f"SELECT {self.projected} FROM outcomes")
        rows = outcomes, self.sql("SELECT * FROM agent_lineage_links")
        for found, wanted in zip(self.graph(), expected_graph(*rows), strict=True):
            assert len(found) == len(wanted), [
                x for x in found + wanted if (x in found) != (x in wanted)
            ][:5]
            for one, other in zip(found, wanted, strict=True):
                assert one == other
        (ours,) = self.sql("SELECT to_regclass('lineage.agents')::text AS name")
        agents = self.sql(f"SELECT * FROM {ours['name'] or 'agents'}")
        assert self.registry() == expected_registry(*rows, agents)

    def converges(self):
        self.wait()
        self.assert_graph_equals_rows()

    # Kafka and Connect

    def connect(self, method, path, body=None):
        url = f"{self._connect_url}/connectors/{self.name}{path}"

        def answered():
            reply = httpx.request(method, url, json=body, timeout=60)
            return reply.status_code not in (409, 500) and reply

        return until(answered)

    def stop_connector(self):
        self.connect("PUT", "/stop")
        until(lambda: not self.connect("GET", "/status").json()["tasks"])
        slot = "SELECT FROM pg_replication_slots WHERE slot_name = %s AND active"
        until(lambda: not self.sql(f"SELECT EXISTS ({slot})", self.name)[0]["exists"])

    def create_topics(self, *names, partitions=4, **config):
        new = [NewTopic(name, partitions, config=config) for name in names]
        for creating in self.admin.create_topics(new).values():
            creating.result()
        until(lambda: set(names) <= self.admin.list_topics(timeout=30).topics.keys())

    def produce(self, *values, partition=0, topic=None, **fields):
        producer = Producer(self.kafka | {"message.max.bytes": 20_000_000})
        for value in values:
            producer.produce(topic or self.topic, value, partition=partition, **fields)
        assert producer.flush(30) == 0

    def consume(self, topic, partition=0):
        """What the partition holds now. Under a write load, Kafka's own end signal never comes."""
        consumer = Consumer(self.kafka | {"group.id": "reader"})
        start, end = consumer.get_watermark_offsets(TopicPartition(topic, partition), 30)
        consumer.assign([TopicPartition(topic, partition, start)])
        found = [consumer.poll(30) for _ in range(start, end)]
        consumer.close()
        return found

    def configure_topic(self, topic, name, value):
        entry = ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        self.admin.incremental_alter_configs([resource])[resource].result()
        until(lambda: self.topic_config(topic)[name] == str(value))

    def topic_config(self, topic):
        resource = ConfigResource("topic", topic)
        entries = self.admin.describe_configs([resource])[resource].result()
        return {name: entry.value for name, entry in entries.items()}

    def members(self):
        """Each member's partitions, by its id."""
        asked = self.admin.describe_consumer_groups([self.name])[self.name]
        members = [] if asked.exception() else asked.result().members
        return {m.member_id: [p.partition for p in m.assignment.topic_partitions] for m in members}

    def balanced(self, workers):
        """Wait until this many workers share all four partitions."""

        def shared():
            members = self.members()
            held = list(members.values())
            return len(held) == workers and all(held) and sum(map(len, held)) == 4 and members

        return until(shared)

    def committed(self):
        asked = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(self.name)])
        return {p.partition: p.offset for p in asked[self.name].result().topic_partitions}
