"""A pipeline that keeps history, and what someone with all rights can do to it."""

import hashlib
import json
import uuid
from contextlib import contextmanager

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from pipeline.evidence.history import leaves, store
from pipeline.evidence.history.tree import Tree
from pipeline.postgres.connection import connect
from tests.support.rig import Rig

KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
RULE = """
[[rules]]
name = "refunds-are-checked"
action = "issue_refund"
requires = "policy_check"
"""
OLD = "2020-03-01T00:00:00Z"


def own_tables(rig, *flags):
    rig.setup(*flags)
    rig.on_server(f"ALTER DATABASE {rig.name} SET search_path = lineage, public")
    rig.sql("SET search_path = lineage, public")


@contextmanager
def keeping(stack, toml=RULE):
    with Rig(stack) as rig:
        rig.use(toml)
        own_tables(rig)
        rig.start_worker()
        rig.wait()
        yield rig


class Tenant:
    """One with a name of its own, so that tests can share a pipeline."""

    def __init__(self, rig, name=None):
        self.rig, self.name, self.folder = rig, name or f"t-{uuid.uuid4().hex[:8]}", rig.toml.parent
        self.private, self.public = self.folder / "key.pem", self.folder / "key.pub"
        self.private.write_bytes(
            KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        )
        self.public.write_bytes(
            KEY.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        )
        self.held = self.folder / f"{uuid.uuid4().hex}.txt"

    def id(self, name):
        return f"{self.name}/{name}"

    def cli(self, *args, **env):
        return self.rig.cli(*args, "--tenant", self.name, **env)

    def ok(self, *args, **env):
        return self.rig.ok(*args, "--tenant", self.name, **env)

    def outcome(self, name, flow, status="success", **columns):
        self.rig.outcome(self.id(name), self.name, correlation_id=flow, status=status, **columns)

    def refund(self, flow, decision="denied", **columns):
        """A check, a refund that went ahead, and their link, whose id it returns."""
        check = {"source_type": "policy", "source_id": "policy_check"}
        self.outcome(f"{flow}/check", flow, decision, **check, **columns)
        pay = {"source_type": "tool", "source_id": "issue_refund", "payload": {"amount": 90}}
        self.outcome(f"{flow}/pay", flow, **pay, **columns)
        return self.rig.link(self.id(f"{flow}/check"), self.id(f"{flow}/pay"), tenant=self.name)

    def update(self, name, change):
        self.rig.sql(f"UPDATE outcomes SET {change} WHERE outcome_id = %s", self.id(name))

    def delete(self, flow):
        self.rig.sql(
            """WITH gone AS (DELETE FROM outcomes WHERE tenant_id = %s AND correlation_id = %s
                RETURNING outcome_id)
            DELETE FROM agent_lineage_links WHERE target_id IN (TABLE gone)""",
            *(self.name, flow),
        )

    def checkpoint(self):
        """Keeps it, as an outsider would. Returns its size."""
        self.held.write_text(note := self.ok("history", "checkpoint", "--key", self.private).out)
        return int(note.splitlines()[1])

    def verify(self, *flags):
        held = ["--checkpoint", self.held, "--public-key", self.public] * self.held.exists()
        result = self.cli("history", "verify", "--json", *held, *flags)
        assert result.code == (0 if result.out and result.json["ok"] else 1), result
        return result.json

    def findings(self, *flags):
        """Each one's kind, and the name of its outcome."""
        return sorted(
            (one["kind"], self._short(one)) + ("bypassed",) * one["bypassed"]
            for one in self.verify(*flags)["findings"]
        )

    def _short(self, finding):
        if finding["table"] == "agent_lineage_links":
            return "link"
        return (finding["key"] or "").removeprefix(f"{self.name}/")

    @property
    def log(self):
        hashed = hashlib.sha256(self.name.encode()).digest()
        return self.rig.sql("SELECT id FROM lineage.history_logs WHERE tenant_sha256 = %s", hashed)[
            0
        ]["id"]

    def leaves(self):
        query = "SELECT * FROM lineage.history_leaves WHERE log = %s ORDER BY position"
        return self.rig.sql(query, self.log)

    def entries(self):
        return [json.loads(leaf["entry"]) for leaf in self.leaves() if leaf["entry"]]

    def on_leaves(self, statement, where="true"):
        self.rig.sql(f"{statement} WHERE log = {self.log} AND ({where})")

    def recompute(self):
        """Makes the log consistent with itself again."""
        kept = self.leaves()
        self.on_leaves("DELETE FROM lineage.history_leaves")
        tree = Tree()
        for leaf in kept:
            if text := leaf["entry"]:
                leaf["hash"] = leaves.hash_of(leaf["salt"], json.loads(text), text.encode())
            self.rig.insert("lineage.history_leaves", "log", **leaf | {"position": tree.size})
            tree.add(leaf["hash"])
        query = "UPDATE lineage.history_logs SET size = %s, peaks = %s WHERE id = %s"
        self.rig.sql(query, tree.size, b"".join(tree.peaks), self.log)

    @contextmanager
    def appending(self):
        """The log, and a way to find an outcome's key and head, for leaves of one's own making."""
        with connect(self.rig.settings) as postgres, store.locked(postgres, [self.name]) as logs:

            def head(name):
                key = leaves.row_key(self.name, "outcomes", self.id(name))
                return key, store.heads_of(postgres, [self.log], [key])[key]

            yield logs[self.name], head, store.now(postgres)


@contextmanager
def unpublished(rig):
    """With triggers off, and so that neither the stream nor a mark shows anything."""
    listed = "SELECT * FROM pg_publication_rel"
    rig.sql("BEGIN; SET LOCAL session_replication_role = replica")
    rig.sql(f"CREATE TEMPORARY TABLE was ON COMMIT DROP AS {listed}")
    rig.sql(f"ALTER PUBLICATION {rig.name} DROP TABLE outcomes, agent_lineage_links")
    try:
        yield
    finally:
        rig.sql(f"ALTER PUBLICATION {rig.name} ADD TABLE outcomes, agent_lineage_links")
        rig.sql(
            "UPDATE pg_publication_rel r SET oid = was.oid FROM was WHERE r.prrelid = was.prrelid"
        )
        rig.sql("COMMIT")
