"""Go's transparency log accepts our checkpoints and proofs, and refuses altered ones."""

import base64
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from pipeline.local import programs
from tests.deploy.tools import output
from tests.support.history import OLD, Tenant
from tests.support.servers import _cache

pytestmark = pytest.mark.extra


@pytest.fixture(scope="module")
def outsider(tmp_path_factory):
    """Built with the machine's Go, or else conda-forge's."""
    folder = tmp_path_factory.mktemp("go")
    go = shutil.which("go") or programs._install(_cache(), "go-1", "go-nocgo >=1.25") / "bin/go"
    (folder / "go/telemetry").mkdir(parents=True)
    (folder / "go/telemetry/mode").write_text("off")
    proxy = output(go, "env", "GOPROXY").strip()
    env = os.environ | {"CGO_ENABLED": "0", "GOPROXY": proxy, "XDG_CONFIG_HOME": str(folder)}
    source = Path(__file__).with_name("outsider")
    output(go, "build", "-buildvcs=false", "-o", folder / "outsider", cwd=source, env=env)

    def accepts(key, kind, *texts):
        paths = [folder / f"{number}.txt" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        done = subprocess.run(
            [folder / "outsider", key, kind, *paths], capture_output=True, text=True
        )
        assert done.stdout.startswith(("accepted", "refused")), done
        return done.returncode == 0

    return accepts


def altered(text):
    """With one character changed in each line that carries something."""
    lines = text.split("\n")
    for at, line in enumerate(lines):
        if line and not line.startswith(("c2sp.org", "old ", "extra ")):
            place = len(line) - (1 if line[-1].isdigit() and len(line) < 12 else 10)
            other = "2" if line[place] == "1" else "1"
            yield "\n".join(
                [*lines[:at], line[:place] + other + line[place + 1 :], *lines[at + 1 :]]
            )


def test_checkpoints_and_both_kinds_of_proof(kept, outsider):
    shop = Tenant(kept, "Café + Söhne/1")

    def prove(*flags):
        return shop.ok("history", "prove", "--key", shop.private, *flags).out

    earlier = []
    for number in range(7):
        link = (
            shop.refund(f"f{number}", created_at=OLD)
            if number % 2
            else shop.outcome(f"o{number}", "f")
        )
        signed = shop.ok("history", "checkpoint", "--key", shop.private, "--json").json
        key = signed["verifier_key"]
        earlier.append(signed["note"])
        assert outsider(key, "checkpoint", signed["note"])
        assert outsider(
            key,
            "inclusion",
            prove(*["--link", link] if link else ["--outcome", shop.id(f"o{number}")]),
        )
    shop.update("o0", f"created_at = '{OLD}'")
    shop.ok("forget", "--flow", "f1", "--before", "1d", "--yes")
    for note in earlier:
        shop.held.write_text(note)
        consistency = prove("--checkpoint", shop.held)
        assert outsider(key, "consistency", consistency, note)
    assert outsider(key, "inclusion", prove("--outcome", shop.id("o0")))
    inclusion = prove("--outcome", shop.id("f3/check"))
    assert outsider(key, "inclusion", inclusion)

    assert {outsider(key, "checkpoint", text) for text in altered(earlier[-1])} == {False}
    assert {outsider(key, "inclusion", text) for text in altered(inclusion)} == {False}
    assert {outsider(key, "consistency", text, earlier[-1]) for text in altered(consistency)} == {
        False
    }
    assert not outsider(key, "consistency", consistency, earlier[2])
    extra = inclusion.split()[2]
    allowed = base64.b64encode(base64.b64decode(extra).replace(b"denied", b"allowed")).decode()
    assert not outsider(key, "inclusion", inclusion.replace(extra, allowed))

    shop.on_leaves("UPDATE lineage.history_leaves SET entry = replace(entry, 'denied', 'allowed')")
    shop.recompute()
    for flags in ["--checkpoint", shop.held], ["--outcome", shop.id("f1/pay")]:
        assert shop.cli("history", "prove", "--key", shop.private, *flags).code == 1
