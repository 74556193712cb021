"""A pipeline that the released commit made, upgraded by the changelog's steps."""

import json
import os
import re
import subprocess
import sys

import httpx
import psycopg
import pytest

from pipeline.local import ports
from pipeline.local.stack import Stack
from tests.support.manual import ROOT
from tests.support.rig import free_port
from tests.support.waiting import until

pytestmark = [pytest.mark.extra, pytest.mark.long]

RELEASED = "5e803f9"
CONNECTED = """import os, psycopg
connection = psycopg.connect(os.environ["LINEAGE_POSTGRES_URL"], autocommit=True)
"""
# The demo's own flows, and a row that Neo4j will refuse.
FILLING = """from pipeline.local import story
from pipeline.record import Recorder
story.register(connection), story.tell(Recorder(connection))
from neo4j import GraphDatabase
login = "neo4j", os.environ["NEO4J_PASSWORD"]
with GraphDatabase.driver(os.environ["NEO4J_URI"], auth=login) as d:
    d.execute_query("CREATE CONSTRAINT FOR (n:Outcome) REQUIRE (n.status, n.summary) IS UNIQUE")
for id_ in "abc":
    connection.execute("INSERT INTO lineage.outcomes (outcome_id, tenant_id, status, summary) "
        "VALUES (%s, 'twins', 'ok', 'same')", (id_,))
"""


class Release:
    def __init__(self, source, folder):
        self._folder, self._running = folder, []
        (folder / f"bin-{source.name}").mkdir()
        command = folder / f"bin-{source.name}" / "lineage"
        command.write_text(f'#!/bin/sh\nexec {sys.executable} -m pipeline "$@"\n')
        command.chmod(0o755)
        self.env = os.environ | {
            "PYTHONPATH": str(source),
            "PATH": f"{command.parent}:{os.environ['PATH']}",
            "LINEAGE_LOCAL_HOME": str(folder / "stack"),
            "LINEAGE_METRICS_PORT": "0",
            "LINEAGE_QUERY_TIMEOUT": "120",
        }

    def run(self, *command):
        done = subprocess.run(
            command, cwd=self._folder, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def sh(self, script):
        return self.run("bash", "-ec", script)

    def python(self, code):
        return self.run(sys.executable, "-c", CONNECTED + code)

    def json(self, command):
        return json.loads(self.sh(f"lineage {command} --json || [ $? = 1 ]"))

    def up(self):
        self.sh("lineage local up")
        self.env |= self.json("local env")

    def start(self, *args):
        self._running.append(subprocess.Popen(["lineage", *args], cwd=self._folder, env=self.env))

    def stop(self):
        while self._running:
            self._running[-1].terminate()
            self._running.pop().wait()


def rows_of(url, tables=None):
    """By table, with the columns that it had when `tables` were read."""
    with psycopg.connect(url) as postgres:
        tables = tables or dict(
            postgres.execute(
                """SELECT table_name, string_agg(quote_ident(column_name), ', ')
                FROM information_schema.columns WHERE table_schema = 'lineage'
                    AND table_name NOT IN ('marks', 'migrations') GROUP BY 1"""
            ).fetchall()
        )
        read = (postgres.execute(f"SELECT {c} FROM lineage.{t}") for t, c in tables.items())
        return tables, dict(zip(tables, (sorted(map(repr, rows)) for rows in read), strict=True))


@pytest.fixture
def releases(tmp_path):
    source = tmp_path / "released"
    source.mkdir()
    subprocess.run(
        f"git -C '{ROOT}' archive {RELEASED} | tar x", shell=True, cwd=source, check=True
    )
    old, new = Release(source, tmp_path), Release(ROOT, tmp_path)

    def shown(page, language):
        return re.findall(f"(?s)```{language}\n(.*?)```", (source / page).read_text())

    yield old, new, shown, source
    old.stop(), new.stop()
    Stack(tmp_path / "stack").erase()


def test_nothing_is_lost_and_the_released_examples_still_run(releases):
    old, new, shown, source = releases
    (bundling, forgetting), (remembering,) = (
        shown("docs/evidence.md", "sh"),
        shown("docs/memory.md", "python"),
    )
    old.up()
    old.sh("lineage setup --memory")
    old.python(FILLING)
    old.start("run")
    old.sh("lineage wait")
    old.python(remembering)
    old.sh(bundling)
    token = old.sh("lineage token create --tenant acme --expires 30d").strip()
    first, _ = old.json("dlq list")["dead_letters"]
    old.sh(f"lineage dlq dismiss {first['id']} --note 'test data'")
    letters = {one["id"]: one["state"] for one in old.json("dlq list --state all")["dead_letters"]}
    digests = old.json("verify --tenant globex")["tenants"]
    tables, rows = rows_of(old.env["LINEAGE_POSTGRES_URL"])
    assert all(rows[name] for name in ("tokens", "dismissals", "memory_entities", "outcomes"))

    old.stop()
    new.sh("lineage local down")
    new.up()
    new.start("run")
    new.sh("lineage wait --timeout 60 && lineage setup && lineage wait --timeout 120")
    new.start("serve", "--port", str(port := free_port()))

    _, upgraded = rows_of(new.env["LINEAGE_POSTGRES_URL"], tables)
    assert upgraded == rows
    assert new.json("verify --tenant globex")["tenants"] == digests
    new.sh("lineage verify --tenant acme && lineage doctor && lineage history verify --tenant acme")
    listed = new.json("dlq list --state all")["dead_letters"]
    assert {one["id"]: one["state"] for one in listed} == letters
    assert "same" in new.sh(f"lineage dlq show {first['id']}")
    new.sh(bundling[bundling.index("lineage audit check-bundle") :])
    until(lambda: ports.is_listening(port))
    asked = {"query_type": "run_summary", "correlation_id": "refund"}
    headers = {"Authorization": f"Bearer {token}"}
    url = f"http://127.0.0.1:{port}/v1/audit"
    assert httpx.post(url, json=asked, headers=headers, timeout=120, trust_env=False).is_success

    # A read of a user's memory now has to name the user.
    assert "Sarah Kim" in new.python(
        remembering.replace('approves?")', 'approves?", user_identifier="acme:mira")')
    )
    new.python(remembering)
    new.sh(new.python(shown("README.md", "python")[0]).strip() + " --wait 60")
    new.python(shown("docs/recording.md", "python")[0])
    for statement in shown("docs/recording.md", "sql"):
        new.python(f"connection.execute({statement!r})")
    new.sh(new.run(sys.executable, source / "examples/langgraph_refund.py"))
    new.python(shown("docs/audit.md", "python")[0])
    assert "refund" in new.sh(shown("docs/audit.md", "sh")[0])
    new.sh(bundling)
    new.sh("lineage replay --from earliest --wipe --yes && lineage wait --timeout 120")
    assert new.json("verify --tenant globex")["tenants"] == digests
    new.sh(forgetting.replace("--flow refund ", "--flow refund --yes "))
