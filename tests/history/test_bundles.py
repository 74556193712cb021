"""One bundle for a period, and what its check finds with no service."""

import json
import zipfile
from pathlib import Path

import pytest

from pipeline.evidence import archive
from tests.support.history import KEY, OLD, Tenant, unpublished

pytestmark = pytest.mark.extra

OFFLINE = {"LINEAGE_POSTGRES_URL": "", "NEO4J_URI": "", "LINEAGE_KAFKA_BOOTSTRAP_SERVERS": ""}
MARCH = "--since", "2020-03-01", "--until", "2020-04-01"
RELEASED = Path(__file__).parents[1] / "samples/bundle-format-1.zip"


def make(tenant, *flags):
    path = tenant.folder / "period.zip"
    tenant.ok("audit", "bundle", "--key", tenant.private, "-o", path, *flags)
    return path


def check(tenant, path, *flags, env=OFFLINE):
    held = ["--checkpoint", tenant.held] * tenant.held.exists()
    return tenant.rig.cli(
        "audit", "check-bundle", path, "--public-key", tenant.public, *held, *flags, **env
    )


def contents(path):
    with zipfile.ZipFile(path) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def lines(path, name):
    return [json.loads(line) for line in contents(path)[name].splitlines()]


@pytest.fixture
def march(shop):
    shop.refund("spring", created_at=OLD, summary="<script>")
    shop.refund("fine", "allowed", created_at=OLD)
    shop.checkpoint()
    return shop


def test_it_has_the_periods_rows_rules_and_violations_and_nothing_else(kept, march):
    Tenant(kept).refund("theirs", created_at=OLD)
    march.ok("forget", "--flow", "g", "--before", "0s", "--yes")
    path = make(march, *MARCH)
    checked = check(march, path, "--json")
    manifest, history = checked.json["manifest"], checked.json["history"]
    assert (checked.code, manifest["rows"]) == (0, {"outcomes": 4, "agent_lineage_links": 2})
    assert (manifest["verdict"], history["checkpoint_size"], len(history["erasures"])) == (
        "violation",
        12,
        1,
    )
    assert [one["outcome_id"] for one in lines(path, "violations.jsonl")] == [
        march.id("spring/pay")
    ]
    assert json.loads(contents(path)["rules.json"])["rules"][0]["requires"] == ["policy_check"]
    assert {row.get("payload") for row in lines(path, "rows/outcomes.jsonl")} == {
        None,
        '{"amount": 90}',
    }
    everything = b"".join(contents(path).values())
    assert not any(word in everything for word in (b"theirs", b"/f/", b"/g/"))
    assert b"<script" not in contents(path)["report.html"]
    assert check(march, path, "--postgres", env={}).code == 0
    march.update("spring/check", "status = 'allowed'")
    assert check(march, path, "--postgres", env={}).code == 1

    assert check(march, make(march), "--json").json["manifest"]["rows"]["outcomes"] == 6
    data = path.read_bytes()
    for at in range(0, len(data), 97):
        path.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        with path.open("rb") as file, pytest.raises(archive.Forged):
            archive.unpack(file, KEY.public_key())


def test_a_new_bundle_shows_what_was_done_to_its_rows(kept, march):
    march.update("spring/check", "status = 'allowed'")
    march.update("fine/check", "created_at = now()")
    with unpublished(kept):
        march.update("fine/pay", "payload = '{}'")
    checked = check(march, make(march, *MARCH))
    assert (checked.code, "3 findings" in checked.out, "“denied” to “allowed”" in checked.out) == (
        1,
        True,
        True,
    )
    march.held.unlink()
    assert "AMENDED" in check(march, make(march, "--correlation-id", "spring")).out


def test_a_log_that_was_rewritten_before_the_bundle_fails_against_the_checkpoint(kept, march):
    with unpublished(kept):
        march.update("spring/check", "source_type = 'agent'")
        march.on_leaves(
            "UPDATE lineage.history_leaves SET entry = replace(entry, ':\"policy\"', ':\"agent\"')",
            "position = 6",
        )
    flags = "audit", "bundle", "--key", march.private, "-o", march.folder / "refused.zip"
    assert "The graph and Postgres differ" in march.cli(*flags).err
    march.ok("verify", "--repair")
    assert "does not fit its hash" in march.cli(*flags).err
    assert not (march.folder / "refused.zip").exists()
    march.recompute()
    checked = check(march, make(march, *MARCH), "--json")
    assert [one["kind"] for one in checked.json["history"]["findings"]] == ["rewritten"]


def test_a_signer_cannot_leave_out_or_alter_a_row_of_the_period(march):
    path = make(march, *MARCH)
    files, log = contents(path), lines(path, "log.jsonl")
    manifest = archive.PeriodManifest.model_validate_json(files.pop("manifest.json"))
    del files["manifest.sig"]
    hidden = lines(make(march, "--since", "1d"), "log.jsonl")[7]
    blank = {"hash": march.leaves()[7]["hash"].hex()}
    rows = files["rows/outcomes.jsonl"]
    without = b"".join(row for row in rows.splitlines(True) if b"spring/pay" not in row)

    def log_with(line):
        return "".join(f"{json.dumps(one)}\n" for one in (*log[:7], *line, *log[8:])).encode()

    swallowed = {"dates": "", "date_salt": hidden["date_salt"] + hidden["dates"].encode().hex()}
    for changed in (
        {},
        {"rows/outcomes.jsonl": without},
        {"rows/outcomes.jsonl": rows.replace(b'"payload":', b'"other":')},
        {"rows/outcomes.jsonl": rows.replace(b"denied", b"allowed")},
        {"rows/outcomes.jsonl": rows.replace(b": 90", b": 9")},
        *(
            {"rows/outcomes.jsonl": without, "log.jsonl": log_with(line)}
            for line in ([], [blank], [hidden], [hidden | swallowed], [hidden | {"dates": ""}])
        ),
    ):
        with path.open("w+b") as file:
            packer = archive.Packer(file)
            for name, data in (files | changed).items():
                packer.add(name, [data])
            packer.seal(manifest, KEY)
        march.held.unlink(missing_ok=True)
        checked = check(march, path, "--json")
        assert (checked.json["authentic"], checked.code) == (True, int(bool(changed))), changed


def test_a_bundle_that_the_first_release_made_still_checks(kept):
    checked = check(Tenant(kept), RELEASED, "--json")
    assert (checked.code, checked.json["manifest"]["format"]) == (0, 1)
