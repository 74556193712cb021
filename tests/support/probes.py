"""Reading a command's metrics endpoint and its log, as an operator's tools do."""

import json
from contextlib import suppress

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.rig import free_port


class Watched:
    """`lineage run`, with an endpoint of its own."""

    def __init__(self, rig, *args, **env):
        self.port = free_port()
        self.process = rig.start_worker(*args, LINEAGE_METRICS_PORT=self.port, **env)

    def get(self, path):
        try:
            return httpx.get(f"http://127.0.0.1:{self.port}{path}", verify=False, timeout=60)
        except httpx.TransportError:
            return httpx.Response(502)

    def passes(self, probe):
        return self.get(probe).status_code == 200

    def samples(self, name=None, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        return [
            sample
            for family in families
            for sample in family.samples
            if name in (None, sample.name) and labels.items() <= sample.labels.items()
        ]

    def value(self, name, **labels):
        """The sum, or None if there is no such series."""
        found = self.samples(name, **labels)
        return sum(sample.value for sample in found) if found else None

    def lines(self):
        """Fails if one is not JSON."""
        return [json.loads(line) for line in self.process.log.splitlines()]

    def workers(self):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):  # it has just ended
                found += [child] * ("spawn_main" in " ".join(child.cmdline()))
        return found
