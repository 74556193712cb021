"""The local stack's servers and settings, in their makers' images.

The containers share the host's network, so that the Postgres address which the tests use is
also right for the connector. Every server still listens on loopback only.
"""

import time

from testcontainers.core.container import DockerContainer

from pipeline.errors import CannotRun
from pipeline.local import connect, jars, kafka, neo4j, postgres
from pipeline.local.home import new_access
from pipeline.local.stack import ANSWERS, SERVICES, environment
from pipeline.stream.connector_options import PASSWORD_VARIABLE


def _variables(prefix, settings):
    return {prefix + key.upper().replace(".", "_"): str(value) for key, value in settings.items()}


def _container(service, access):
    command = None
    if service == "postgres":
        image, command = "postgres:18", " ".join(["postgres", *postgres.options(access)])
        # The image sets the database up through its default socket.
        command += " --unix_socket_directories=/var/run/postgresql"
        env = {
            "POSTGRES_USER": "lineage",
            "POSTGRES_PASSWORD": access.postgres_password,
            "POSTGRES_INITDB_ARGS": "--auth-host=scram-sha-256 --encoding=UTF8 --no-locale",
        }
    elif service == "kafka":
        image = f"apache/kafka:{jars.KAFKA}"
        env = _variables("KAFKA_", kafka.settings(access) | {"log.dirs": "/tmp/kafka-data"})
    elif service == "connect":
        image = f"quay.io/debezium/connect:{jars.DEBEZIUM}"
        settings = connect.settings(access) | {"plugin.path": "/kafka/connect"}
        # The entry point reads some settings only from names without the prefix.
        env = _variables("CONNECT_", settings) | _variables("", settings)
        env |= {"ADVERTISED_HOST_NAME": "127.0.0.1", "ADVERTISED_PORT": access.ports["connect"]}
        env[PASSWORD_VARIABLE] = access.connector_password
    else:
        image = f"neo4j:{jars.NEO4J}-community"
        settings = neo4j.settings(access) | {"server.memory.heap.max_size": "2g"}
        env = {"NEO4J_" + k.replace("_", "__").replace(".", "_"): v for k, v in settings.items()}
        env["NEO4J_AUTH"] = f"{neo4j.USER}/{access.neo4j_password}"
    env = {name: str(value) for name, value in env.items()}
    return DockerContainer(image, command=command, env=env, network_mode="host")


class ContainerStack:
    def __init__(self):
        self._access = new_access()
        self._containers = {}

    def up(self):
        try:
            for service in SERVICES:
                self.start(service)
        except BaseException:
            self.down()
            raise

    def running(self):
        return all(ANSWERS[service](self._access) for service in SERVICES)

    def down(self):
        for service in reversed(self._containers):
            self.stop(service)

    def erase(self):
        while self._containers:
            self._containers.popitem()[1].stop()  # Removes the container and its volumes.

    def env(self):
        return environment(self._access)

    def start(self, service):
        if service not in self._containers:
            self._containers[service] = _container(service, self._access).start()
        container = self._containers[service].get_wrapped_container()
        container.start()
        deadline = time.monotonic() + 240
        while not ANSWERS[service](self._access):
            container.reload()
            if container.status == "exited" or time.monotonic() > deadline:
                log = container.logs(tail=20).decode(errors="replace")
                raise CannotRun(f"{SERVICES[service]} did not start. The end of its log:\n{log}")
            time.sleep(0.2)

    def stop(self, service, kill=False):
        container = self._containers[service].get_wrapped_container()
        container.reload()
        if kill and container.status == "running":
            container.kill()
            container.wait()
        else:
            container.stop(timeout=5)

    def kafka_tool(self, main_class, *args):
        run_class = ["/opt/kafka/bin/kafka-run-class.sh", main_class]
        status, output = self._containers["kafka"].exec(
            [*run_class, "--bootstrap-server", kafka.address(self._access), *args]
        )
        if status:
            raise CannotRun(f"{main_class} failed:\n{output.decode()}")
        return output.decode()
