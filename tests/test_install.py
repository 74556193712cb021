"""What gets installed outside the checkout, and what gets loaded."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import psycopg
import pytest

from pipeline.changes.mapping import REFERENCE
from pipeline.local.jvm import BRIEF
from pipeline.local.stack import Stack
from pipeline.postgres import migrations
from pipeline.settings import Settings
from tests.support import tutorial
from tests.support.manual import examples
from tests.support.servers import server

ROOT = Path(__file__).parent.parent
IDENTICAL = "The graph came back identical, and it equals Postgres."


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_worker_loads_nothing_that_only_serve_local_or_memory_need():
    code = "import sys, pipeline.cli, pipeline.worker.run.supervisor; print(*sys.modules)"
    loaded = set(run(sys.executable, "-c", code, cwd=ROOT).split())
    others = {f"pipeline.{name}" for name in ("serve", "local", "memory", "spans", "audit")}
    others |= {"fastapi", "uvicorn", "opentelemetry", "cryptography", "rattler", "psutil"}
    others |= {"numpy", "rapidfuzz", "regex", "anyascii"}
    assert (loaded & others, "pipeline.worker.loop" in loaded) == (set(), True)


def test_the_client_has_the_products_version():
    whole, client = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "client")
    )
    assert client["version"] == whole["version"]


@pytest.mark.extra
def test_the_client_records_from_under_20_megabytes_by_wheel_and_by_git_url(tmp_path):
    (example,) = examples("README.md", "python")
    run(sys.executable, "-m", "build", "--no-isolation", "--wheel", "-o", tmp_path, ROOT / "client")
    (wheel,) = tmp_path.glob("*.whl")
    with server("-c", "wal_level=logical") as url:
        with psycopg.connect(url) as postgres:
            migrations.apply(postgres, Settings(postgres_url=url), REFERENCE, 1)
        for name, source in ("wheel", wheel), ("git", f"git+{ROOT.as_uri()}#subdirectory=client"):
            target = tmp_path / name
            pins = "-c", ROOT / "requirements-dev.lock"
            run(sys.executable, "-m", "pip", "install", *pins, "--target", target, source)
            assert sum(path.stat().st_size for path in target.rglob("*")) < 20_000_000
            env = {"PYTHONPATH": str(target), "LINEAGE_POSTGRES_URL": url}
            # Without site-packages, so that it has nothing but what came with it.
            assert "lineage trace" in run(sys.executable, "-Sc", example, cwd=target, env=env)
        with psycopg.connect(url) as postgres:
            assert postgres.execute("SELECT count(*) FROM lineage.outcomes").fetchone() == (4,)


@pytest.mark.extra
def test_the_demo_and_the_tutorial_run_from_a_wheel_and_from_a_git_url(tmp_path):
    stack = Stack(tmp_path / "stack")
    env = os.environ | {"LINEAGE_LOCAL_HOME": str(stack.home), "LINEAGE_NAME": "not-the-demos"}
    env["JAVA_TOOL_OPTIONS"] = " ".join(BRIEF)  # a stack that is kept expects a long life
    pip = tmp_path / "venv/bin/pip", "install", "--no-compile", "-c", ROOT / "requirements-dev.lock"

    def lineage(*arguments, **extra):
        return run(tmp_path / "venv/bin/lineage", *arguments, cwd=tmp_path, env=env | extra)

    run(sys.executable, "-m", "build", "--no-isolation", "--wheel", "-o", tmp_path, ROOT)
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(*pip, *tmp_path.glob("*.whl"))
    try:
        output = lineage("demo", "--keep")
        assert "refund/payout  [failed]" in output
        assert examples("README.md", "text")[0] in output
        assert "left in the graph: 0." in output
        assert IDENTICAL in output
        kept = stack.env() | {"LINEAGE_NAME": "lineage"}
        assert "complete through" in lineage("wait", "--timeout", "60", **kept)
        assert "release/merge" in lineage("trace", "release/rollback", "--tenant", "globex", **kept)
        url, token = re.search(r"(http://\S+/)#flow=refund&token=(\S+)", output).groups()
        with httpx.Client(headers={"Authorization": f"Bearer {token}"}, trust_env=False) as client:
            assert client.get(f"{url}main.js").status_code == 200
            assert client.get(f"{url}v1/flows").json()["flows"][0]["correlation_id"] == "refund"

        (tmp_path / "tutorial").mkdir()
        shell = env | {"PATH": f"{tmp_path / 'venv/bin'}:{env['PATH']}", "LINEAGE_NAME": "lineage"}
        steps = tutorial.follow(tmp_path / "tutorial", shell)
        assert len(steps) == 6
        for shown, printed in steps:
            assert shown == printed[-len(shown) :]
        assert not stack.running()

        run(*pip, "--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}")
        assert IDENTICAL in lineage("demo")
        assert not stack.running()
    finally:
        stack.erase()
