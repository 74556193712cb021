"""Stacks of their own. Each costs a start, so each test walks through several scenarios."""

import ipaddress
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import neo4j
import psutil
import psycopg
import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

import pipeline
from pipeline.errors import CannotRun
from pipeline.local import account
from pipeline.local.stack import SERVICES, Stack

pytestmark = pytest.mark.extra

NOBODY = 65534


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def sql(env, statement):
    with psycopg.connect(env["LINEAGE_POSTGRES_URL"], autocommit=True) as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else None


def cypher(env, query):
    auth = (env["NEO4J_USERNAME"], env["NEO4J_PASSWORD"])
    with neo4j.GraphDatabase.driver(env["NEO4J_URI"], auth=auth) as driver:
        return [tuple(record) for record in driver.execute_query(query).records]


def consumer(env):
    servers = env["LINEAGE_KAFKA_BOOTSTRAP_SERVERS"]
    return Consumer({"bootstrap.servers": servers, "group.id": "readers"})


def capture_notes(env):
    """Stream a new table into the topic `test.public.notes`."""
    sql(env, "CREATE TABLE notes (note text PRIMARY KEY)")
    admin = AdminClient({"bootstrap.servers": env["LINEAGE_KAFKA_BOOTSTRAP_SERVERS"]})
    admin.create_topics([NewTopic("test.public.notes", 1)])["test.public.notes"].result()
    postgres = urlsplit(env["LINEAGE_POSTGRES_URL"])
    config = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "plugin.name": "pgoutput",
        "topic.prefix": "test",
        "database.hostname": postgres.hostname,
        "database.port": postgres.port,
        "database.user": postgres.username,
        "database.password": postgres.password,
        "database.dbname": "lineage",
        "retriable.restart.connector.wait.ms": 500,
        "producer.override.linger.ms": 1,
        "transforms": "quiet",
        "transforms.quiet.type": "org.apache.kafka.connect.transforms.Filter",
        "transforms.quiet.predicate": "heartbeat",
        "predicates": "heartbeat",
        "predicates.heartbeat.type": (
            "org.apache.kafka.connect.transforms.predicates.TopicNameMatches"
        ),
        "predicates.heartbeat.pattern": "__debezium-heartbeat.*",
    }
    url = f"{env['LINEAGE_CONNECT_URL']}/connectors/notes/config"
    httpx.put(url, json=config, timeout=60, trust_env=False).raise_for_status()


def see_note_reach_kafka(env, note):
    sql(env, f"INSERT INTO notes VALUES ('{note}') ON CONFLICT DO NOTHING")
    with consumer(env) as reader:
        reader.assign([TopicPartition("test.public.notes", 0, 0)])
        eventually(lambda: any(note.encode() in (m.value() or b"") for m in reader.consume(9, 0.1)))


def processes_in(*folders):
    """Found by working folder and arguments, so as not to trust the stack's own records."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            words = " ".join([process.cwd(), *process.cmdline()])
            if any(str(folder) in words for folder in folders):
                found.append(process)
    return found


@pytest.fixture
def own_stack(tmp_path):
    messages = []
    stack = Stack(tmp_path / "a home", messages.append, neo4j_heap="512m")
    yield stack, messages
    stack.erase()


@pytest.mark.long
def test_the_stack_comes_back_from_crashes_lost_data_and_a_taken_port(own_stack):
    stack, messages = own_stack
    stack.up()
    env = stack.env()
    folders = (stack.home, stack.data_dir("postgres"))
    capture_notes(env)
    see_note_reach_kafka(env, "before")

    servers = processes_in(*folders)
    sockets = [found for server in servers for found in server.net_connections()]
    assert sum(found.status == psutil.CONN_LISTEN for found in sockets) == 5
    assert all(ipaddress.ip_address(found.laddr.ip).is_loopback for found in sockets)

    messages.clear()
    stack.up()
    assert messages == []

    with consumer(env) as reader:
        reader.commit(offsets=[TopicPartition("test.public.notes", 0, 1)], asynchronous=False)
        stack.kafka_tool(
            "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
            *["--group", "readers", "--reset-offsets", "--to-earliest", "--all-topics"],
            "--execute",
        )
        assert reader.committed([TopicPartition("test.public.notes", 0)])[0].offset == 0

    cypher(env, "CREATE (:Note)")
    for service in SERVICES:
        stack.stop(service, kill=True)
    assert not stack.running()
    assert processes_in(*folders) == []
    shutil.rmtree(stack.data_dir("neo4j"))
    for service in SERVICES:
        stack.start(service)
    assert stack.running()
    assert cypher(env, "MATCH (n) RETURN count(n)") == [(0,)]
    see_note_reach_kafka(env, "after")

    # With Kafka away, Debezium holds on to Postgres and cannot stop cleanly itself.
    stack.stop("kafka", kill=True)
    sql(env, "INSERT INTO notes VALUES ('unsent')")
    stack.stop("postgres")
    old_port = urlsplit(env["LINEAGE_POSTGRES_URL"]).port
    with socket.create_server(("127.0.0.1", old_port)):
        with pytest.raises(CannotRun, match="is taken"):
            stack.start("postgres")
        stack.up()
    assert any("lineage setup" in message for message in messages)
    assert sql(stack.env(), "SELECT count(*) FROM notes") == [(3,)]

    stack.erase()
    assert processes_in(*folders) == []
    assert not folders[1].exists()


def test_a_service_that_cannot_start_is_explained_and_the_others_are_stopped(tmp_path):
    stack = Stack(tmp_path, neo4j_heap="plenty")
    try:
        with pytest.raises(CannotRun, match=r"(?s)Neo4j stopped.*neo4j\.log.*Invalid.*heap"):
            stack.up()
        assert processes_in(tmp_path, stack.data_dir("postgres").parent) == []
    finally:
        stack.erase()


class Newcomer:
    """An ordinary user with an empty home folder, who uses none of the machine's programs."""

    def __init__(self, folder):
        self.folder = folder
        self.identity = {}
        self.python = Path(sys.executable)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("LINEAGE_", "XDG_"))}
        self.env |= {"HOME": str(folder), "LINEAGE_LOCAL_PROGRAMS": "download"}
        shutil.copytree(Path(pipeline.__file__).parent, folder / "pipeline")
        if os.geteuid() == 0:
            os.chown(folder, NOBODY, NOBODY)
            self.identity = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
            prefix = self._within_reach(sys.base_prefix, "site-packages", "test", "*.a")
            self.python = prefix / "bin" / f"python{sysconfig.get_python_version()}"
            self.env["PYTHONPATH"] = str(self._within_reach(sysconfig.get_path("purelib")))
            if prefix.is_relative_to(folder):
                self.env["LD_LIBRARY_PATH"] = str(prefix / "lib")

    def _within_reach(self, source, *ignored):
        if account.reachable(Path(source)):
            return Path(source)
        copy = self.folder / Path(source).name
        return shutil.copytree(source, copy, symlinks=True, ignore=shutil.ignore_patterns(*ignored))

    def begin(self, *arguments):
        argv = [self.python, "-c", "from pipeline.cli.local import app; app()", *arguments]
        return subprocess.Popen(
            argv, cwd=self.folder, env=self.env, stdout=subprocess.PIPE, **self.identity
        )

    def run(self, *arguments):
        command = self.begin(*arguments)
        output, _ = command.communicate()
        assert command.returncode == 0
        return output


@pytest.fixture
def newcomer():
    # Not under pytest's folder, which another user cannot enter.
    with tempfile.TemporaryDirectory() as folder:
        newcomer = Newcomer(Path(folder).resolve())
        yield newcomer
        newcomer.run("down", "--erase", "--yes")


def test_an_ordinary_user_with_only_python_survives_interrupted_downloads_and_keeps_data(newcomer):
    cache = newcomer.folder / ".cache" / "lineage-pipeline"

    with newcomer.begin("up") as killed:
        eventually(lambda: any(cache.glob("openjdk-*.download/packages/*")))
        killed.kill()
    with newcomer.begin("up") as interrupted:
        eventually(lambda: any(cache.glob("kafka-*.download/org/neo4j/*")))
        interrupted.send_signal(signal.SIGTERM)
    assert interrupted.returncode != 0
    assert processes_in(newcomer.folder) == []

    newcomer.run("up")
    env = json.loads(newcomer.run("env", "--json"))
    servers = processes_in(newcomer.folder)
    assert len(servers) >= 4
    assert all(Path(server.exe()).is_relative_to(cache) for server in servers)
    capture_notes(env)
    see_note_reach_kafka(env, "before")
    cypher(env, "CREATE (:Note)")
    newcomer.run("down")
    assert processes_in(newcomer.folder) == []

    newcomer.run("up")
    assert json.loads(newcomer.run("env", "--json")) == env
    assert sql(env, "SELECT note FROM notes") == [("before",)]
    assert cypher(env, "MATCH (n:Note) RETURN count(n)") == [(1,)]
    see_note_reach_kafka(env, "before")
    see_note_reach_kafka(env, "after")
    newcomer.run("down")
    assert processes_in(newcomer.folder) == []
