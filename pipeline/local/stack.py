"""Postgres, Kafka, Kafka Connect and Neo4j, started and stopped as one."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from signal import SIGINT, SIGKILL, SIGQUIT, SIGTERM
from threading import Event, Lock

from filelock import FileLock, Timeout

from pipeline.errors import CannotRun
from pipeline.limits import within
from pipeline.local import connect, jars, kafka, neo4j, ports, postgres, programs
from pipeline.local.cache import Cache
from pipeline.local.home import Access, Home, user_folder
from pipeline.local.jvm import Jvm
from pipeline.local.processes import Cancelled
from pipeline.stream.connector_options import PASSWORD_VARIABLE

SERVICES = {"postgres": "Postgres", "kafka": "Kafka", "connect": "Kafka Connect", "neo4j": "Neo4j"}

ANSWERS = {
    "postgres": postgres.answers,
    "kafka": kafka.answers,
    "connect": connect.answers,
    "neo4j": neo4j.answers,
}
_START_SECONDS = 240


def environment(access: Access) -> dict[str, str]:
    return {
        "LINEAGE_POSTGRES_URL": postgres.url(access),
        "LINEAGE_KAFKA_BOOTSTRAP_SERVERS": kafka.address(access),
        "LINEAGE_CONNECT_URL": connect.url(access),
        PASSWORD_VARIABLE: access.connector_password,
        "NEO4J_URI": neo4j.uri(access),
        "NEO4J_USERNAME": neo4j.USER,
        "NEO4J_PASSWORD": access.neo4j_password,
        "NEO4J_DATABASE": neo4j.DATABASE,
    }


class Stack:
    """The processes outlive this object: any Stack with the same home controls them."""

    def __init__(
        self,
        home: Path | None = None,
        progress: Callable[[str], None] = lambda message: None,
        neo4j_heap: str = "2g",
        brief: bool = False,
    ) -> None:
        home = home or user_folder("LINEAGE_LOCAL_HOME", "XDG_DATA_HOME", ".local/share")
        self.home = home.absolute()
        self._home = Home(self.home)
        self._cache_path = user_folder("LINEAGE_CACHE_DIR", "XDG_CACHE_HOME", ".cache")
        self._progress = progress
        self._neo4j_heap = neo4j_heap
        self._brief = brief
        self._found_jvm: Jvm | None = None
        self._finding_jvm = Lock()

    def up(self) -> None:
        """Start what is not running, and return when all four answer.

        On failure or Ctrl-C, what this call started is stopped again.
        """
        with self._locked():
            self._home.create()
            self._replace_taken_ports()
            self._start_all(SERVICES)

    def down(self) -> None:
        if self._home.exists():
            with self._locked():
                self._stop_all(self._home.recorded())

    def erase(self) -> None:
        """Stop the stack and delete its data. Downloads, and other files in the home, stay."""
        if self._home.exists():
            with self._locked():
                self._stop_all(self._home.recorded())
                postgres.erase_outside(self._home)
                self._home.erase()
                (self.home / "stack.lock").unlink()

    def running(self) -> bool:
        return all(
            self._running(service) and ports.is_listening(self._home.access().ports[service])
            for service in SERVICES
        )

    def env(self) -> dict[str, str]:
        return environment(self._home.access())

    def start(self, service: str) -> None:
        """Start one service on its usual port, and return when it answers."""
        _check(service)
        with self._locked():
            if taken := self._taken_ports(service):
                raise CannotRun(
                    f"{SERVICES[service]}'s port {self._home.access().ports[taken[0]]} is taken. "
                    "Run `lineage local up`, which moves it to a free one."
                )
            if service == "connect" and not self._running("kafka"):
                raise CannotRun("Kafka Connect cannot start without Kafka. Start Kafka first.")
            self._start_all([service])

    def stop(self, service: str, kill: bool = False) -> None:
        """Stop one service. With `kill` it gets no chance to tidy up, as in a crash."""
        _check(service)
        with self._locked():
            self._stop(service, kill)

    def add_avro_converter(self) -> None:
        """Give Kafka Connect Apicurio's converter, for good. That restarts it the first time."""
        plugin = self.home / "connect" / "plugins" / "apicurio"
        if not plugin.exists():
            cache = Cache(self._cache_path, self._progress, Event())
            plugin.unlink(missing_ok=True)
            plugin.symlink_to(jars.fetch_avro_converter(cache, self._jvm(cache).java_home))
            self.stop("connect")
            self.start("connect")

    def data_dir(self, service: str) -> Path:
        """Where a service keeps its data. Kafka Connect keeps its own in Kafka."""
        _check(service)
        return (self.home / ("kafka" if service == "connect" else service) / "data").resolve()

    def spawn(self, name: str, argv: list[str], cwd: Path | None = None, **variables: str) -> None:
        """Run one more background process with `env()`, unless `name` is running already."""
        if name in SERVICES or not re.fullmatch(r"[\w-]+", name):
            raise ValueError(f"{name!r} cannot name an extra process")
        env = {**_without_logins(os.environ), **self.env(), **variables}
        with self._locked():
            if not self._running(name):
                self._home.process(name).start(argv, cwd=cwd, env=env)

    def spawned(self, name: str) -> bool:
        return self._running(name)

    def kafka_tool(self, main_class: str, *args: str) -> str:
        """Run one of Kafka's own tools against the broker, and return its output."""
        access = self._home.access()
        jvm = self._jvm(Cache(self._cache_path, self._progress, Event()))
        return kafka.run_tool(jvm, access, main_class, args)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self.home.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.home / "stack.lock")
            try:
                lock.acquire(timeout=0)
            except Timeout:
                self._progress(f"Waiting for another command that is using {self.home}")
                lock.acquire()
            try:
                yield
            finally:
                lock.release()
        except OSError as error:
            raise CannotRun(
                f"The local stack cannot use its files: {error}. Check permissions and free "
                "space, or choose other folders with LINEAGE_LOCAL_HOME and LINEAGE_CACHE_DIR."
            ) from error

    def _running(self, name: str) -> bool:
        return self._home.process(name).running()

    def _taken_ports(self, service: str) -> list[str]:
        kept = self._home.access().ports
        names = ["kafka", "controller"] if service == "kafka" else [service]
        return [] if self._running(service) else [n for n in names if not ports.is_free(kept[n])]

    def _replace_taken_ports(self) -> None:
        for service, title in SERVICES.items():
            for name in self._taken_ports(service):
                access = self._home.access()
                port = ports.choose(avoid=access.ports.values())
                self._home.save(replace(access, ports={**access.ports, name: port}))
                message = f"Port {access.ports[name]} is taken, so {title} moves to {port}."
                if name != "controller":
                    message += " Read `lineage local env` again."
                if name == "postgres":
                    message += " The connector holds the old port: run `lineage setup` again."
                self._progress(message)
                if name == "kafka":
                    self._stop("connect", kill=True)  # It knows only the old port.

    def _start_all(self, services: Collection[str]) -> None:
        stopped = [service for service in services if not self._running(service)]
        cache = Cache(self._cache_path, self._progress, Event())
        pool = ThreadPoolExecutor(len(services))
        try:
            starts = [pool.submit(self._start, name, name in stopped, cache) for name in services]
            for start in as_completed(starts):
                with suppress(Cancelled):  # The failure that caused it is among the others.
                    start.result()
        except BaseException:
            cache.cancel.set()
            pool.shutdown()  # Or a thread could launch its service after the clean-up.
            self._stop_all(stopped)
            raise
        pool.shutdown()

    def _start(self, service: str, launch: bool, cache: Cache) -> None:
        title, process = SERVICES[service], self._home.process(service)
        if launch:
            self._launch(service, cache)
            self._progress(f"Starting {title}")
        access = self._home.access()

        def answers() -> bool:
            if ANSWERS[service](access):
                return True
            if not process.running():
                raise process.failure(f"{title} stopped while starting.")
            if cache.cancel.is_set():
                raise Cancelled
            return False

        if not within(_START_SECONDS, answers):
            raise process.failure(f"{title} did not answer in {_START_SECONDS} seconds.")
        if launch:
            self._progress(f"{title} is ready on {ports.HOST}:{access.ports[service]}")

    def _launch(self, service: str, cache: Cache) -> None:
        match service:
            case "postgres":
                postgres.launch(self._home, cache)
            case "kafka":
                kafka.launch(self._home, self._jvm(cache), cache.cancel)
            case "connect":
                connect.launch(self._home, self._jvm(cache), self._brief)
            case "neo4j":
                java = self._jvm(cache)
                neo4j.launch(self._home, java, self._neo4j_heap, self._brief)

    def _jvm(self, cache: Cache) -> Jvm:
        with self._finding_jvm:
            if cache.cancel.is_set():
                raise Cancelled
            if self._found_jvm is None:
                try:
                    oldest = 21 if jars.is_calendar_neo4j() else programs.OLDEST_JAVA
                    java_home = programs.java_home(cache, oldest)
                    self._found_jvm = Jvm(java_home, jars.fetch(cache, java_home))
                except Exception:
                    cache.cancel.set()  # Or each waiting service would try the download again.
                    raise
            return self._found_jvm

    def _stop_all(self, names: Collection[str]) -> None:
        def stop_in_order(*chain: str) -> None:
            for name in chain:
                if name in names:
                    self._stop(name)

        # Clients before their servers, so that each can finish what it has begun.
        with ThreadPoolExecutor() as pool:
            list(pool.map(self._stop, [name for name in names if name not in SERVICES]))
            graph = pool.submit(stop_in_order, "neo4j")
            stop_in_order("connect")
            list(pool.map(stop_in_order, ["kafka", "postgres"]))
            graph.result()

    def _stop(self, name: str, kill: bool = False) -> None:
        process = self._home.process(name)
        if name == "postgres":
            # A fast shutdown waits for replication clients, which Debezium can drag out for ever.
            process.stop(*([SIGQUIT] if kill else [SIGINT, SIGQUIT]), grace=3)
        elif kill:
            process.stop(SIGKILL)
        else:
            process.stop(SIGTERM, grace=4 if name in ("connect", "kafka") else 10)


def _without_logins(variables: Mapping[str, str]) -> dict[str, str]:
    """The caller's way into other services must not be tried on these."""
    theirs = re.compile(r"(?i)NEO4J_|LINEAGE_(POSTGRES|KAFKA|CONNECT|TOPICS|SCHEMA_REGISTRY)")
    return {name: value for name, value in variables.items() if not theirs.match(name)}


def _check(service: str) -> None:
    if service not in SERVICES:
        raise ValueError(f"{service!r} is not one of {', '.join(SERVICES)}")
