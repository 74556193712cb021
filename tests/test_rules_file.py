"""A mistake in a rule or a webhook is told with its line."""

import os
from datetime import timedelta

import pytest

from pipeline.errors import CannotRun
from pipeline.settings import load_settings
from tests.support.manual import examples

FIRST = '# Ours\n[[rules]]\nname = "one"\naction = "pay"\nrequires = "check"\n\n'
SECOND = f'{FIRST}[[rules]]\nname = "two"\n'
SECRET = "whsec_" + "c2VjcmV0" * 4
HOOK = '[[webhooks]]\nname = "chat"\ntenants = "*"\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("LINEAGE_")]:
        monkeypatch.delenv(name)

    def loaded(text):
        (tmp_path / "lineage.toml").write_bytes(text.encode())
        return load_settings()

    return loaded


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            f'{SECOND}acton = "a"\nrequires = "b"',
            "line 9: acton in rule 2 .* Did you mean 'action'",
        ),
        (f'{SECOND}requires = "b"', "line 7: action in rule 2 is missing"),
        (f'{SECOND}action = "a"', "line 7: rule 2 needs requires"),
        (f'{SECOND}action = "a"\nrequires = true', "line 10: requires in rule 2 must be text"),
        (f'{SECOND}action = "a"\nrequires = " "', "line 10: requires in rule 2 is empty"),
        (f'{SECOND}action = "a, b"\nrequires = "c"', "line 9: action in rule 2 .* comma"),
        (f'{SECOND}action = "a"\nrequires_approval = "yes"', "line 10: .* true or false"),
        (
            f'{SECOND}action = "a"\nrequires_approval = true\nsame = "id"',
            "line 11: same .* goes with",
        ),
        (f'{SECOND}action = "a"\nrequires = "b"\nnever_from = "b"', "line 11: .* also requires"),
        (FIRST + FIRST, "line 9: name in rule 2 is that of an earlier one"),
        (f"{FIRST}settling_time = 5", "line 7: settling_time .* above the first heading"),
        (FIRST.replace("[[rules]]", "[rules]"), r"line 2: rules .* \[\[rules]], with two brackets"),
        (FIRST.replace("rules", "rule"), "'rule' in line 2. Did you mean 'rules'"),
        (FIRST.replace('"pay"', "pay"), "line 4"),
        (f'{HOOK}url = "chat.example"\nsecret = "{SECRET}"', "line 4: url in webhook 1 must look"),
        (f'{HOOK}url = "https://chat.example"\nsecret = "hunter2"', "line 5: secret .* base64"),
        (f'{HOOK}url = "https://chat.example"', "line 1: webhook 1 needs either secret or"),
        (f'{HOOK}events = ["violations"]', "line 4: events .* 'violation'"),
        ('[[webhooks]]\nname = "chat"', "line 1: tenants in webhook 1 is missing"),
        ('settling_time = "soon"', "LINEAGE_SETTLING_TIME.*15m"),
    ],
)
def test_a_mistake_names_its_line_and_no_secret(load, saved, text, said):
    with pytest.raises(CannotRun, match=said) as raised:
        load(saved(text))
    assert not any(secret in str(raised.value) for secret in ("hunter2", "chat.example", SECRET))


@pytest.mark.parametrize("text", examples("docs/rules.md", "toml"), ids=["rules", "webhooks"])
def test_the_manuals_examples_load(load, text):
    settings = load(text)
    assert len(settings.rules + settings.webhooks) == text.count("[[")


def test_names_may_be_lists_and_times_may_be_spans(load):
    settings = load(
        f'waiting_time = "1h 30m"\nsettling_time = 0.5\n'
        f'{SECOND}action = [" a", "b, c"]\nnever_from = "d"'
    )
    assert settings.rules[1].action == ("a", "b, c")
    assert (settings.waiting_time, settings.settling_time) == (
        timedelta(minutes=90),
        timedelta(seconds=0.5),
    )
