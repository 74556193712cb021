"""Each failure is one message that names the cause, with exit status 2 and no secret."""

from datetime import UTC, datetime

import pytest
from psycopg.conninfo import make_conninfo

from pipeline.cli.options import parse_time
from tests.support.rig import free_port


def refusal(result):
    assert (result.code, len(result.err.splitlines())) == (2, 1), result
    assert "s3cret" not in result.err
    return result.err


@pytest.mark.parametrize("command", ["setup", "wait", "verify", "rebuild", "recover", "dlq list"])
def test_a_service_that_is_away_is_named(live, command):
    closed = free_port()
    postgres = make_conninfo(live.url, port=closed, password="s3cret")
    assert "Postgres" in refusal(live.cli(*command.split(), LINEAGE_POSTGRES_URL=postgres))
    assert "Neo4j" in refusal(live.cli(*command.split(), NEO4J_URI=f"bolt://127.0.0.1:{closed}"))


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("LINEAGE_POSTGRES_URL", "", "LINEAGE_POSTGRES_URL is not set"),
        ("LINEAGE_POSTGRES_URL", "postgresql://u:s3cret@127.0.0.1/d?no=such", "must look like"),
        ("NEO4J_URI", "http://neo4j:s3cret@127.0.0.1", "must look like"),
        ("NEO4J_DATABASE", "nothing", "no database 'nothing'"),
        ("LINEAGE_CONNECT_URL", "127.0.0.1", "must look like"),
        ("LINEAGE_KAFKA_OPTIONS", '{"no.such.option": 1}', "no.such.option"),
        ("LINEAGE_NAME", "another", "belongs to the pipeline"),
    ],
)
def test_a_wrong_setting_is_named(live, variable, value, message):
    assert message in refusal(live.cli("setup", **{variable: value}))


def test_a_wrong_postgres_password_is_named(live):
    wrong = make_conninfo(live.url, password="s3cret")
    assert "authentication failed" in refusal(live.cli("verify", LINEAGE_POSTGRES_URL=wrong))


def test_status_reports_what_it_can_when_kafka_and_connect_are_away(live):
    closed = f"127.0.0.1:{free_port()}"
    away = {"LINEAGE_KAFKA_BOOTSTRAP_SERVERS": closed, "LINEAGE_CONNECT_URL": f"http://{closed}"}
    result = live.cli("status", "--json", **away)
    assert (result.code, result.json["members"], result.json["slot"]["active"]) == (2, None, True)
    assert "Kafka does not answer" in result.err
    assert "Kafka Connect does not answer" in result.err


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-08-01T12:00:00Z",
        "2026-08-01 14:00+02:00",
        " 2026-08-01t12:00 ",
        "2026-08-01 12:00:00 UTC",
    ],
)
def test_times_are_read_as_people_write_them(spelling):
    assert parse_time(spelling) == datetime(2026, 8, 1, 12, tzinfo=UTC)
