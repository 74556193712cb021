"""The manual agrees with the program, and its examples run."""

import importlib
import re
import shlex
import subprocess
import sys

import pytest

from pipeline.settings import Settings, variable
from tests.support.manual import DOCS, PAGES, ROOT, anchors, commands, examples

COMMANDS = commands()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_the_source_and_test_files_that_the_docs_name_exist():
    found = (path for top in ("pipeline", "tests") for path in (ROOT / top).rglob("*.py"))
    files = [f"/{path}" for path in found if ".venv" not in path.relative_to(ROOT).parts]
    ours = r"(?<!Save it as )`([\w/]+\.py)`"
    named = {name for page in PAGES for name in re.findall(ours, page.read_text())}
    lost = [
        n for n in named if not ((ROOT / n).exists() or any(f.endswith(f"/{n}") for f in files))
    ]
    assert (lost, len(named) > 30) == ([], True)


def test_the_readme_lists_every_page():
    table = PAGES[0].read_text().partition("## Pages")[2]
    assert set(re.findall(r"docs/([\w.-]+)", table)) == {page.name for page in DOCS}


def test_the_commands_and_flags_that_docs_and_messages_name_exist():
    named = 0
    for file in *PAGES, *(ROOT / "pipeline").rglob("*.py"):
        for line in re.findall(r"(?m)(?:^|`|\$\()lineage ([a-z][^`#)\n]*)", file.read_text()):
            first, second, *_ = *re.findall(r"[\w-]+", line), ""
            command = COMMANDS[first,]
            if hasattr(command, "commands") and second:
                command = COMMANDS[first, second]
            flags = {
                flag
                for parameter in command.params
                for flag in parameter.opts + parameter.secondary_opts
            }
            assert set(re.findall(r"(?<= )--[\w-]+", line)) <= flags, f"{file.name}: {line}"
            named += 1
    assert named > 200


def test_every_command_and_parameter_has_help():
    for words, command in COMMANDS.items():
        assert command.help, words
        for parameter in command.params:
            assert parameter.help, (words, parameter.name)


def test_every_setting_is_described():
    text = "".join(page.read_text() for page in PAGES)
    for name in map(variable, Settings.model_fields):
        # A row may give `NAME_URL`, `_TOKEN`.
        stem, _, last = name.rpartition("_")
        assert name in text or re.search(f"`{stem}_.*`_{last}`", text), name


def test_the_promised_names_exist_and_cover_all_that_the_examples_import():
    table = (ROOT / "docs/reference.md").read_text().partition("## Python")[2]
    rows = [re.findall(r"`([\w.]+)`", line) for line in table.splitlines() if "`" in line]
    promised = {(module, name) for module, *names in rows for name in names}
    assert len(promised) == 15
    for module, name in promised:
        assert callable(getattr(importlib.import_module(module), name))
    for page in PAGES:
        for module, names in re.findall(r"from (pipeline\S*) import ([\w, ]+)", page.read_text()):
            assert {(module, name) for name in re.findall(r"\w+", names)} <= promised


def python(rig, code):
    done = subprocess.run([sys.executable, "-c", code], env=rig.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_examples_run_in_the_order_in_which_a_reader_meets_them(bare):
    (own_services,) = (text for text in examples("docs/deploy.md", "sh") if "lineage init" in text)
    lines = [shlex.split(line, comments=True) for line in own_services.splitlines()]
    init, setup, run, verify, doctor = (line[1:] for line in lines if line[0] == "lineage")
    assert set(re.findall(r"(\w+)=", own_services)) <= bare.env.keys()
    bare.ok(*init)
    bare.ok(*setup)
    bare.spawn(*run)

    (recording,) = examples("README.md", "python")
    _, *printed = shlex.split(python(bare, recording))
    bare.wait()
    assert "Order 7731 arrived damaged" in bare.ok(*printed).out
    assert "The graph equals Postgres." in bare.ok(*verify).out
    bare.ok(*doctor)

    connected = f"import psycopg\nconnection = psycopg.connect({bare.url!r}, autocommit=True)\n"
    python(bare, connected + examples("docs/recording.md", "python")[1])
    recorder = "from pipeline.record import Recorder\nrecorder = Recorder(connection)\n"
    python(bare, connected + recorder + examples("docs/rules.md", "python")[0])
    bare.use(examples("docs/rules.md", "toml")[0])
    found = bare.ok("audit", "violations", "--tenant", "acme", "--wait", "60", "--json").json
    assert ([one["code"] for one in found["doubts"]], len(found["unused"])) == (["placeholder"], 2)
    for statement in examples("docs/recording.md", "sql"):
        bare.sql(statement)
    (held,) = bare.sql("SELECT * FROM lineage.outcomes WHERE source_id = 'hold'")
    (asking,) = examples("docs/questions.md", "python")
    answered = python(bare, asking.replace('"refund"', repr(held["correlation_id"])))
    assert "'denial': 1" in answered
    assert held["correlation_id"] in answered
    (match,) = examples("docs/reference.md", "cypher")
    bare.link(held["causation_id"], held["outcome_id"], "contributed-to", "globex")
    bare.wait()
    own = {"id": held["outcome_id"], "tenant": "acme", "flow": held["correlation_id"]}
    assert len(bare.cypher(match, **own)) == 3
    scope = "--tenant", "acme", "--correlation-id", own["flow"], "--json"
    assert bare.ok("audit", "policy-audit", *scope).json["violations"] == []


def test_the_pages_that_code_and_deployment_files_name_exist():
    files = subprocess.run(
        ["grep", "-rIoh", r"docs/[a-z-]*\.md", "pipeline", "deploy", "docker-compose.yml"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=True,
    )
    assert {ROOT / name for name in files.stdout.split()} <= set(DOCS)
