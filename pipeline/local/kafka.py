"""One Kafka node in KRaft mode, broker and controller at once."""

import base64
import logging
import subprocess
import uuid
from collections.abc import Sequence
from threading import Event

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from pipeline.errors import CannotRun
from pipeline.local import ports
from pipeline.local.home import Access, Home
from pipeline.local.jvm import QUICK, SMALL_HEAP, Jvm, write_properties
from pipeline.local.ports import HOST

LOG_OPTIONS = (
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSS",
)

# A probe that fails is expected, and not worth printing.
_SILENT = logging.Logger("probe", level=logging.CRITICAL + 1)


def address(access: Access) -> str:
    return f"{HOST}:{access.ports['kafka']}"


def settings(access: Access) -> dict[str, object]:
    controller = f"{HOST}:{access.ports['controller']}"
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "log.dirs": "data",
        "listeners": f"PLAINTEXT://{address(access)},CONTROLLER://{controller}",
        "advertised.listeners": f"PLAINTEXT://{address(access)}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{controller}",
        "auto.create.topics.enable": "false",
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 1000,
        # Under the newer group protocol this is how soon a worker learns of a rebalance.
        "group.consumer.min.heartbeat.interval.ms": 500,
        "group.consumer.heartbeat.interval.ms": 500,
        "log.cleaner.dedupe.buffer.size": 16 * 2**20,
        # A killed broker cannot register again until its old session has run out.
        "broker.session.timeout.ms": 3000,
        "broker.heartbeat.interval.ms": 250,
    }


def launch(home: Home, jvm: Jvm, cancel: Event) -> None:
    folder, access = home.path / "kafka", home.access()
    write_properties(folder / "server.properties", settings(access))
    if not (folder / "data" / "meta.properties").exists():
        step = home.process("kafka-format")
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        argv = _command(jvm, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster}")
        if not step.run([*argv, "--config=server.properties"], cancel, cwd=folder):
            raise step.failure("Kafka could not create its data folder.")
    home.process("kafka").start(_command(jvm, "kafka.Kafka", "server.properties"), cwd=folder)


def answers(access: Access) -> bool:
    if not ports.is_listening(access.ports["kafka"]):
        return False
    admin = AdminClient({"bootstrap.servers": address(access), "log_level": 0}, logger=_SILENT)
    try:
        cluster = admin.list_topics(timeout=2)
    except KafkaException:
        return False
    return bool(cluster.brokers) and all(
        partition.leader >= 0
        for topic in cluster.topics.values()
        for partition in topic.partitions.values()
    )


def run_tool(jvm: Jvm, access: Access, main_class: str, arguments: Sequence[str]) -> str:
    argv = _command(jvm, main_class, "--bootstrap-server", address(access), *arguments)
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise CannotRun(f"{main_class} failed:\n{(done.stdout + done.stderr).strip()[:4000]}")
    return done.stdout


def _command(jvm: Jvm, *arguments: str) -> list[str]:
    """The broker only copies bytes, so the quick compiler is enough for a long run too."""
    return jvm.command("kafka", *QUICK, *SMALL_HEAP, *LOG_OPTIONS, *arguments)
