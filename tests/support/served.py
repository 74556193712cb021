"""`lineage serve` on a rig, and clients for it."""

import httpx

from tests.support.rig import free_port


class Served:
    def __init__(self, rig, **env):
        self.rig, self.metrics_port = rig, free_port()
        self.process = rig.spawn(
            "serve", "--port", "0", "--metrics-port", str(self.metrics_port), **env
        )
        self.url = self.process.says(r"http://127.0.0.1:\d+")
        self.grpc = self.process.says(r'(?<="grpc": ")[^"]+')

    def token(self, tenant="a", *flags):
        return self.rig.ok("token", "create", "--tenant", tenant, *flags).out.strip()

    def client(self, token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)
