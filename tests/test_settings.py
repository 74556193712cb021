import os
from datetime import UTC, datetime, timedelta

import pytest

from pipeline.cli.options import parse_time
from pipeline.errors import CannotRun
from pipeline.postgres import connection
from pipeline.settings import GivenSettings, Settings, load_settings, misspelt_variables, variable


@pytest.fixture(autouse=True)
def _clean(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("LINEAGE_", "NEO4J_"))]:
        monkeypatch.delenv(name)


def test_a_flag_beats_the_environment_which_beats_dotenv_and_then_toml(tmp_path, monkeypatch):
    (tmp_path / "lineage.toml").write_text('name = "toml"\nneo4j_database = "toml"')
    assert (load_settings().name, load_settings().neo4j_database) == ("toml", "toml")
    (tmp_path / ".env").write_text("LINEAGE_NAME=dotenv\nNEO4J_DATABASE=dotenv\nOTHER=1")
    assert (load_settings().name, load_settings().neo4j_database) == ("dotenv", "dotenv")
    monkeypatch.setenv("LINEAGE_NAME", "environment")
    assert load_settings(name=None).name == "environment"
    assert load_settings(name="flag").name == "flag"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".env", "\ufeffLINEAGE_NAME = 'x'\r\n"),
        (".env", 'export LINEAGE_NAME="x" # ours\n'),
        ("lineage.toml", '\ufeffname = "x"\r\n'),
    ],
)
def test_files_are_read_as_editors_save_them(tmp_path, file, text):
    (tmp_path / file).write_bytes(text.encode())
    assert load_settings().name == "x"


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        (".env", "LINEAGE_METRICS_PORT=many", "LINEAGE_METRICS_PORT: .* integer"),
        (".env", "LINEAGE_NAME=it's", "LINEAGE_NAME"),
        (".env", "LINEAGE_KAFKA_OPTIONS={", "JSON object"),
        ("lineage.toml", 'postgres_uri = "x"', "Did you mean 'postgres_url'"),
        ("lineage.toml", "name = ", "lineage.toml cannot be read"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, file, text, message):
    (tmp_path / file).write_text(text)
    with pytest.raises(CannotRun, match=message):
        load_settings()


def test_levels_and_lists_are_read_as_people_write_them(tmp_path):
    (tmp_path / ".env").write_text("LINEAGE_LOG_LEVEL=DEBUG\nLINEAGE_DENIAL_STATUSES=No, vetoed;")
    (tmp_path / "lineage.toml").write_text('failure_statuses = ["Crashed"]')
    settings = load_settings()
    assert (settings.log_level, settings.denial_statuses) == ("debug", {"No", "vetoed"})
    assert (settings.results["no"], settings.results["crashed"]) == ("denial", "failure")


def test_a_password_keeps_its_spaces_and_is_never_printed(monkeypatch):
    monkeypatch.setenv("NEO4J_PASSWORD", " hunter2 ")
    settings = load_settings(postgres_url="postgresql://u:hunter2@h/d")
    assert settings.require("neo4j_password") == " hunter2 "
    assert "hunter2" not in repr(settings)


def test_quotes_and_spaces_that_an_env_file_passed_on_are_dropped(monkeypatch):
    monkeypatch.setenv("LINEAGE_TOPICS", ' "a.b, c.d"\r')
    monkeypatch.setenv("LINEAGE_METRICS_PORT", "'9000'")
    monkeypatch.setenv("LINEAGE_POSTGRES_URL", '""\r')
    assert not load_settings().has_postgres
    assert (load_settings().topics, load_settings().metrics_port) == ({"a.b", "c.d"}, 9000)


def test_a_misspelt_variable_gets_a_hint_and_other_programs_variables_do_not(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("LINEAGE_POSTGRESS_URL=x\nLINEAGE_LOCAL_HOME=x\nNEO4J_AUTH=x")
    monkeypatch.setenv("NEO4J_USERNAM", "x")
    assert misspelt_variables() == [
        "LINEAGE_POSTGRESS_URL is not a setting. Did you mean 'LINEAGE_POSTGRES_URL'?",
        "NEO4J_USERNAM is not a setting. Did you mean 'NEO4J_USERNAME'?",
    ]


def test_the_variables_that_kubernetes_sets_for_services_are_not_ours(tmp_path, monkeypatch):
    (tmp_path / "lineage.toml").write_text("metrics_port = 9000")
    for service in "API", "METRICS", "CONNECT", "POSTGRES":
        monkeypatch.setenv(f"LINEAGE_{service}_PORT", "tcp://127.0.0.1:80")
        for suffix in "SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_HTTP", "PORT_80_TCP_PORT":
            monkeypatch.setenv(f"LINEAGE_{service}_{suffix}", "80")
    assert (load_settings().metrics_port, misspelt_variables()) == (9000, [])


@pytest.mark.parametrize(
    "saved", [b" 'x' ", b" 'x' \n  \n", b"\xef\xbb\xbf 'x' \r\n", " 'x' \r\n".encode("utf-16")]
)
def test_a_secrets_file_is_read_as_editors_save_it(tmp_path, monkeypatch, saved):
    (tmp_path / "secret").write_bytes(saved)
    monkeypatch.setenv("NEO4J_PASSWORD_FILE", '"secret"\r')
    assert load_settings().require("neo4j_password") == " 'x' "


def test_every_secret_can_be_a_file_and_none_is_printed(tmp_path, monkeypatch):
    fields = Settings.model_fields
    secrets = [name for name in fields if "SecretStr" in str(fields[name].annotation)]
    (tmp_path / "secret").write_text('{"a": "hunter2"}\n')
    for field in [*secrets, "kafka_options", "connector_options"]:
        monkeypatch.setenv(f"{variable(field)}_FILE", "secret")
    settings = load_settings()
    assert {settings.require(field) for field in secrets} == {'{"a": "hunter2"}'}
    assert settings.kafka_options == settings.connector_options == {"a": "hunter2"}
    assert "hunter2" not in repr(settings)
    assert GivenSettings(neo4j_password="given").kafka_password is None
    assert misspelt_variables() == []
    monkeypatch.setenv("NEO4J_PASWORD_FILE", "secret")
    assert "Did you mean 'NEO4J_PASSWORD_FILE'" in misspelt_variables()[0]


def test_a_file_has_the_precedence_of_its_source(tmp_path, monkeypatch):
    def password():
        return load_settings().require("postgres_password")

    for name in "toml", "environment":
        (tmp_path / name).write_text(name)
    (tmp_path / "lineage.toml").write_text('postgres_password_file = "toml"')
    assert password() == "toml"
    (tmp_path / "toml").unlink()
    (tmp_path / ".env").write_text("LINEAGE_POSTGRES_PASSWORD=dotenv")
    assert password() == "dotenv"
    monkeypatch.setenv("LINEAGE_POSTGRES_PASSWORD", "")
    monkeypatch.setenv("LINEAGE_POSTGRES_PASSWORD_FILE", "environment")
    assert password() == "environment"


def test_options_from_a_file_join_those_of_other_sources(tmp_path):
    (tmp_path / "lineage.toml").write_text("kafka_options = {a = 1, b = 1}")
    (tmp_path / "options").write_text('{"b": 2}')
    (tmp_path / ".env").write_text("LINEAGE_KAFKA_OPTIONS_FILE=options")
    assert load_settings().kafka_options == {"a": 1, "b": 2}


@pytest.mark.parametrize(
    ("line", "saved", "message"),
    [
        ("NEO4J_PASSWORD_FILE=./none", b"", "NEO4J_PASSWORD_FILE names ./none.*No such file"),
        ("NEO4J_PASSWORD_FILE=hunter2", b"", "names a file, which cannot be read"),
        ("NEO4J_PASSWORD_FILE=.", b"", "Is a directory"),
        ("NEO4J_PASSWORD_FILE=secret", b"\r\n", "empty"),
        pytest.param("NEO4J_PASSWORD_FILE=secret", b"hunter2" * 200_000, "over 1 MiB", id="huge"),
        ("NEO4J_PASSWORD_FILE=secret", b"hunter2\xff", "not UTF-8"),
        ("NEO4J_PASSWORD_FILE=secret\nNEO4J_PASSWORD=hunter2", b"x", "Both NEO4J_PASSWORD and"),
        ("LINEAGE_CONNECTOR_OPTIONS_FILE=secret", b"hunter2", "OPTIONS_FILE .* JSON object"),
        ("LINEAGE_CONNECTOR_OPTIONS=hunter2", b"", "CONNECTOR_OPTIONS must be a JSON object"),
    ],
)
def test_a_bad_secret_is_named_and_not_shown(tmp_path, line, saved, message):
    (tmp_path / ".env").write_text(line)
    (tmp_path / "secret").write_bytes(saved)
    with pytest.raises(CannotRun, match=message) as raised:
        load_settings()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("url", "password"),
    [
        ("postgres://u:p@h:1/d", "p"),
        ("POSTGRESQL+psycopg://u:p%40ss@h:1/d", "p@ss"),
        ("postgresql://u:p@ss/w#r?d :%41$@h:1/d", "p@ss/w#r?d :%41$"),
        ("postgresql://u:100%@h:1/d?sslmode=require", "100%"),
        ("postgresql://u:p@h:1/d?application_name=a@b", "p"),
        ("jdbc:postgresql://h:1/d?user=u&password=a@b", "a@b"),
        ("host=h port=1 dbname=d user=u password='a@ b'", "a@ b"),
    ],
)
def test_a_postgres_url_is_read_as_people_paste_it(url, password):
    login = {"host": "h", "port": "1", "dbname": "d", "user": "u", "password": password}
    assert login.items() <= connection._options(load_settings(postgres_url=url)).items()


@pytest.mark.parametrize(
    "text",
    [
        "2026-08-01T12:00:00Z",
        "2026-08-01 12:00",
        "20260801T120000z",
        "2026-08-01 14:00:00 +02:00",
        "2026-08-01 12:00:00,0 UTC",
    ],
)
def test_a_time_is_read_in_the_usual_spellings(text):
    assert parse_time(text) == datetime(2026, 8, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize("text", ["2h", " 2H", "2 hours ago", "1h 60min", "120m"])
def test_a_span_counts_back_from_now(text):
    before, parsed, after = datetime.now(UTC), parse_time(text), datetime.now(UTC)
    assert before <= parsed + timedelta(hours=2) <= after
