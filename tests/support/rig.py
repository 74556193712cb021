"""One pipeline on the shared services, with a database, topics and a connector of its own."""

import io
import json
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from unittest import mock

import httpx
import psutil
from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
)

from pipeline.bookkeeping.waiting import wait_until_projected
from pipeline.cli import main
from pipeline.graph.connection import Graph
from pipeline.local import ports
from tests.support import processes
from tests.support.oracle import expected_graph, expected_registry
from tests.support.stores import Database, GraphDatabase
from tests.support.waiting import until

BLOCKED = "SHOW TRANSACTIONS YIELD status WHERE status STARTS WITH 'Blocked'"
IN_USE = []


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


class Rig(Database, GraphDatabase):
    def __init__(self, stack):
        super().__init__(stack)
        self._connect_url = self.env["LINEAGE_CONNECT_URL"]
        self.topic, self.letter_topic = f"{self.name}.changes", f"{self.name}.dead-letters"
        self.kafka = {
            "bootstrap.servers": self.env["LINEAGE_KAFKA_BOOTSTRAP_SERVERS"],
            "log_level": 0,
        }
        self.admin = AdminClient(self.kafka)
        self.processes = []
        self.projected = "*"  # of the outcomes' columns

    def __enter__(self):
        super().__enter__()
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
        self.ensure_up()
        self.connect("DELETE", "")
        super().__exit__()
        topics = [name for name in self.admin.list_topics(timeout=60).topics if self.name in name]
        for deleting in (self.admin.delete_topics(topics) if topics else {}).values():
            deleting.exception()

    # The command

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
        self.processes.append(processes.start(args, self._variables(env), self._folder.name))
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

    # Postgres and Neo4j together

    def empty(self):
        self.sql("DELETE FROM agent_lineage_links; DELETE FROM outcomes; DELETE FROM agents")
        self.sql("DELETE FROM lineage.dismissals; DELETE FROM lineage.traces")
        self.wait()
        self.cypher("MATCH (n) WHERE NOT n:LineageCheckpoint DETACH DELETE n")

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
