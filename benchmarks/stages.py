"""The processes of each stage between a commit and the graph, and the CPU that they have used."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil

from pipeline.local.home import Home
from pipeline.local.stack import Stack

_SERVERS = {"Postgres": "postgres", "Connect": "connect", "Kafka": "kafka", "Neo4j": "neo4j"}


def workers_of(run: psutil.Popen) -> list[psutil.Process]:
    return [child for child in run.children() if "spawn_main" in " ".join(child.cmdline())]


def sealers_of(run: psutil.Popen) -> list[psutil.Process]:
    return [child for child in run.children() if "keeper" in " ".join(child.cmdline())]


def cpu_seconds(stack: Stack, **ours: list[psutil.Process]) -> dict[str, float]:
    """Of the four servers, and of these processes."""
    groups = {}
    for title, name in _SERVERS.items():
        server = psutil.Process(int(Home(stack.home).process(name).record.read_text().split()[0]))
        groups[title] = [server, *server.children()]
    return {name: _spent(group) for name, group in (groups | ours).items()}


def _spent(processes: list[psutil.Process]) -> float:
    seconds = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])  # with its children that have ended
    return seconds


@contextmanager
def held(processes: Iterable[psutil.Process]) -> Iterator[None]:
    """Unlike a restart, this leaves them warm, connected and in their group."""
    stopped = list(processes)
    for process in stopped:
        process.suspend()
    try:
        yield
    finally:
        for process in stopped:
            process.resume()
