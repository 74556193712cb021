"""Kafka Connect with Debezium, in distributed mode so that connectors survive a restart."""

import os

import httpx

from pipeline.local import kafka, ports
from pipeline.local.home import Access, Home
from pipeline.local.jvm import BRIEF, SMALL_HEAP, Jvm, write_properties
from pipeline.local.ports import HOST
from pipeline.stream.connector_options import PASSWORD_VARIABLE


def url(access: Access) -> str:
    return f"http://{HOST}:{access.ports['connect']}"


def settings(access: Access) -> dict[str, object]:
    return {
        "bootstrap.servers": kafka.address(access),
        "listeners": url(access),
        "rest.advertised.host.name": HOST,
        "group.id": "local-connect",
        "plugin.path": "plugins",
        "plugin.discovery": "service_load",
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "config.storage.topic": "local-connect.configs",
        "config.storage.replication.factor": 1,
        "offset.storage.topic": "local-connect.offsets",
        "offset.storage.replication.factor": 1,
        "offset.storage.partitions": 1,
        "status.storage.topic": "local-connect.statuses",
        "status.storage.replication.factor": 1,
        "status.storage.partitions": 1,
        "offset.flush.interval.ms": 1000,
        "connector.client.config.override.policy": "All",
        "config.providers": "env",
        "config.providers.env.class": (
            "org.apache.kafka.common.config.provider.EnvVarConfigProvider"
        ),
        "config.providers.env.param.allowlist.pattern": PASSWORD_VARIABLE,
        # There is one worker, so nothing is gained by waiting for a lost one to return.
        "scheduled.rebalance.max.delay.ms": 0,
        "session.timeout.ms": 5000,
        "heartbeat.interval.ms": 1000,
        "task.shutdown.graceful.timeout.ms": 2000,
    }


def launch(home: Home, jvm: Jvm, brief: bool) -> None:
    folder, access = home.path / "connect", home.access()
    # A link, so that no path needs escaping in a properties file.
    plugin = folder / "plugins" / "debezium"
    plugin.parent.mkdir(exist_ok=True)
    plugin.unlink(missing_ok=True)
    plugin.symlink_to(jvm.jars / "debezium" / "lib")
    write_properties(folder / "worker.properties", settings(access))
    argv = jvm.command(
        "kafka",
        *(BRIEF if brief else ()),
        *SMALL_HEAP,
        *kafka.LOG_OPTIONS,
        "-Dorg.slf4j.simpleLogger.log.io.debezium=info",
        "org.apache.kafka.connect.cli.ConnectDistributed",
        "worker.properties",
    )
    env = {**os.environ, PASSWORD_VARIABLE: access.connector_password}
    home.process("connect").start(argv, cwd=folder, env=env)


def answers(access: Access) -> bool:
    if not ports.is_listening(access.ports["connect"]):
        return False
    try:
        # Plain HTTP on loopback: no proxy applies, and loading certificates is slow.
        reply = httpx.get(f"{url(access)}/health", timeout=2, trust_env=False, verify=False)
    except httpx.TransportError:
        return False
    return reply.is_success
