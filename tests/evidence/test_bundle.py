import io
import json
import zipfile
from xml.etree import ElementTree

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from pipeline.evidence import archive

KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
OFFLINE = {"LINEAGE_POSTGRES_URL": "", "NEO4J_URI": "", "LINEAGE_KAFKA_BOOTSTRAP_SERVERS": ""}


class Files:
    def __init__(self, rig, folder):
        self.rig, self.path = rig, folder / "flow.zip"
        self.private, self.public = folder / "key.pem", folder / "key.pub"
        self.private.write_bytes(
            KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        )
        self.public.write_bytes(
            KEY.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        )

    def make(self, flow="f", tenant="a"):
        flags = "--tenant", tenant, "--correlation-id", flow, "--key", self.private, "-o", self.path
        return self.rig.cli("audit", "bundle", *flags)

    def check(self, *flags, **env):
        return self.rig.cli(
            "audit", "check-bundle", self.path, "--public-key", self.public, *flags, **env
        )

    def contents(self):
        with zipfile.ZipFile(self.path) as opened:
            return {name: opened.read(name) for name in opened.namelist()}


@pytest.fixture
def files(live, tmp_path):
    live.outcome("start", correlation_id="f", status="success", summary="<script>\u2028x</script>")
    live.outcome("end", correlation_id="f", status="failed", source_type="agent", source_id="payer")
    live.sql("""UPDATE outcomes SET payload = '{"n": 0.10000000000000000001}'""")
    live.outcome("flowless")
    live.outcome("unrelated", correlation_id="g")
    live.outcome("far", "b", correlation_id="f", summary="theirs", status="theirs")
    for source in "start", "flowless", "far":
        live.link(source, "end")
    live.link("start", "end", "governed-by", "b", context={"correlation_id": "f", "x": "theirs"})
    made = Files(live, tmp_path)
    assert (result := made.make()).code == 0, result
    return made


def test_it_holds_the_flows_rows_answers_and_report_and_nothing_of_another_tenant(files):
    contents = files.contents()
    rows = [json.loads(line) for line in contents["rows/outcomes.jsonl"].split(b"\n")[:-1]]
    assert [row["key"] for row in rows] == ["end", "flowless", "start"]
    assert b"0.10000000000000000001" in contents["rows/outcomes.jsonl"]
    manifest = json.loads(contents["manifest.json"])
    assert (manifest["rows"]["agent_lineage_links"], bool(manifest["complete_through"])) == (
        3,
        True,
    )
    assert (
        json.loads(contents["answers/run_summary.json"])["first_failure"]["outcome"]["source_id"]
        == "payer"
    )
    assert not any(b"theirs" in data or b"unrelated" in data for data in contents.values())
    assert (b"<svg" in contents["report.html"], b"<script" in contents["report.html"]) == (
        True,
        False,
    )
    ElementTree.fromstring(contents["flow.svg"])
    KEY.public_key().verify(contents["manifest.sig"], contents["manifest.json"])
    assert files.check(**OFFLINE).code == 0
    assert files.make("g", "b").code == 1


def test_any_changed_byte_fails_the_check_and_so_does_another_key(files):
    data, public = files.path.read_bytes(), KEY.public_key()
    for at in range(len(data)):
        changed = data[:at] + bytes([data[at] ^ (32 if at % 2 else 1)]) + data[at + 1 :]
        with pytest.raises(archive.Forged):
            archive.unpack(io.BytesIO(changed), public)
    for changed in b"", data[:-1], data + b"0", b"0" + data:
        with pytest.raises(archive.Forged):
            archive.unpack(io.BytesIO(changed), public)

    contents = files.contents()
    for name in contents:
        with zipfile.ZipFile(repacked := io.BytesIO(), "w") as opened:
            for other, part in contents.items():
                opened.writestr(other, part + b" " * (other == name))
        with pytest.raises(archive.Forged, match="manifest was" if "manifest" in name else name):
            archive.unpack(repacked, public)

    own = KEY.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    files.public.write_bytes(b"\xef\xbb\xbf  " + own + b" me\r\n")
    assert files.check().code == 0
    other = Ed25519PrivateKey.generate().public_key()
    files.public.write_bytes(other.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH))
    assert (files.check().code, "another key" in files.check().out) == (1, True)


def test_given_postgres_it_names_the_rows_that_have_changed(live, files):
    assert files.check("--postgres").code == 0
    live.sql("""UPDATE outcomes SET payload = '{"n": 0.1}' WHERE outcome_id IN ('start', 'far')""")
    live.sql("DELETE FROM outcomes WHERE outcome_id = 'flowless'")
    link = live.link("start", "later")
    checked = files.check("--postgres", "--json")
    assert (checked.code, [tuple(one.values()) for one in checked.json["changes"]]) == (
        1,
        [
            ("deleted", "outcomes", "flowless", []),
            ("changed", "outcomes", "start", ["payload"]),
            ("added", "agent_lineage_links", link, []),
        ],
    )


def test_a_graph_that_differs_from_the_rows_is_not_signed(live, files):
    files.path.unlink()
    live.cypher("MATCH (n:Outcome {outcome_id: 'end'}) SET n.status = 'success'")
    refused = files.make()
    assert (refused.code, "differ at end" in refused.err, files.path.exists()) == (2, True, False)
