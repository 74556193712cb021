"""A table in which each row names its parent, with no table of links."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

TABLE = """CREATE TABLE agent_steps (id text PRIMARY KEY, tenant_id text, run_id text,
    parent_id text, status text);
INSERT INTO agent_steps VALUES ('plan', 'a', 'r', NULL, 'ok'), ('look', 'a', 'r', 'plan', 'ok'),
    ('pay', 'a', 'r', 'look', 'failed'), ('late', 'a', 'r', 'lost', 'ok'),
    ('theirs', 'b', 'r', 'look', 'ok'), ('mine', 'a', 'r', 'theirs', 'ok')"""


def test_init_has_parents_followed_and_doctor_says_when_they_are_not(bare, tmp_path):
    bare.sql(TABLE)
    bare.ok("init")
    bare.use()
    bare.setup()
    assert "parent_links = true" in bare.cli("doctor", LINEAGE_PARENT_LINKS="false").out
    assert "parent_links" not in bare.cli("doctor").out
    bare.sql(
        "INSERT INTO lineage.agent_lineage_links (tenant_id, source_id, target_id, relation) "
        "VALUES ('a', 'plan', 'look', 'invoked')"
    )
    bare.catch_up()

    def trace(id_, *flags):
        found = bare.ok("trace", id_, "--tenant", "a", "--json", *flags).json
        return sorted(f"{e['source']}>{e['target']}" for e in found["edges"]), found["placeholders"]

    whole = ["look>pay", "plan>look"], []
    assert trace("pay") == trace("plan", "--direction", "downstream") == whole
    assert trace("late") == trace("lost", "--direction", "downstream") == (["lost>late"], ["lost"])
    assert trace("mine") == (["theirs>mine"], ["theirs"])

    key = tmp_path / "key.pem"
    key.write_bytes(
        Ed25519PrivateKey.generate().private_bytes(
            Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
        )
    )
    scope = "--tenant", "a", "--correlation-id", "r"
    bare.start_worker()
    bare.ok("audit", "bundle", *scope, "--key", key, "-o", tmp_path / "flow.zip")
