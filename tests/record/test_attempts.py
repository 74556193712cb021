"""One outcome id, recorded more than once: from Python and from SQL, on each kind of table."""

import re
import uuid
from pathlib import Path

import psycopg
import pytest
from psycopg.types.json import Jsonb

from pipeline.record import Cause, Outcome, Recorder
from pipeline.record.statuses import USUAL


def from_python(connection, causes=(), **row):
    Recorder(connection).record(Outcome(**row), [Cause(one) for one in causes])


def from_sql(connection, causes=(), **row):
    connection.execute("SELECT lineage.record(%s, %s)", [Jsonb(row), Jsonb(causes)])


@pytest.fixture
def app(database, postgres):
    """Turns the connection into that of a role with only the grants that the manual lists."""
    role = f"app_{database.name}"
    database.sql(
        f"""CREATE ROLE {role}; GRANT USAGE ON SCHEMA lineage TO {role};
        GRANT EXECUTE ON FUNCTION lineage.record TO {role};
        GRANT SELECT, INSERT ON lineage.outcomes, lineage.agent_lineage_links TO {role}"""
    )
    postgres.execute(f"SET ROLE {role}")
    yield role
    postgres.execute("RESET ROLE")
    database.sql(f"DROP OWNED BY {role}; DROP ROLE {role}")


def adopt(rig, role, rights):
    rig.sql(
        f"""CREATE TABLE public.outcomes (LIKE lineage.outcomes INCLUDING ALL);
        GRANT {rights} ON public.outcomes TO {role}"""
    )


def statuses(connection, table="lineage.outcomes"):
    query = f"SELECT outcome_id = 'pay', status FROM {table} ORDER BY 1 DESC, created_at"
    return [status for _, status in connection.execute(query)]


def links(connection):
    query = "SELECT source_id, context FROM lineage.agent_lineage_links ORDER BY created_at, 1"
    return connection.execute(query).fetchall()


def versions(connection):
    query = """SELECT xmin::text FROM lineage.outcomes
        UNION ALL SELECT xmin::text FROM lineage.agent_lineage_links"""
    return connection.execute(query).fetchall()


PAY = {"outcome_id": "pay", "tenant_id": "acme", "source_id": "bank"}
both = pytest.mark.parametrize("record", [from_python, from_sql])


@both
def test_an_unfinished_outcome_is_finished_without_the_right_to_update(postgres, app, record):
    record(postgres, **PAY, status="Running", summary="Pays")
    record(postgres, **PAY, status="failed", payload={"code": 51})
    before = versions(postgres)
    for status in "Running", "failed":
        record(postgres, **PAY, status=status)
    query = "SELECT status, summary, payload FROM lineage.outcomes"
    assert postgres.execute(query).fetchall() == [("failed", "Pays", {"code": 51})]
    assert versions(postgres) == before


def test_further_attempts_stand_beside_the_first_whichever_way_they_come(postgres, app):
    story = ["timeout", "failed", "success"]
    for record, status in zip([from_python, from_sql, from_python], story, strict=True):
        record(postgres, ["plan"], **PAY, status=status)
    assert statuses(postgres) == story
    assert [context for _, context in links(postgres) if context] == [
        {"next_attempt": 2},
        {"next_attempt": 3},
    ]
    assert [source for source, _ in links(postgres)].count("plan") == 3
    before = versions(postgres)
    for record in from_python, from_sql:
        for status in story:
            record(postgres, ["plan"], **PAY, status=status)
    assert versions(postgres) == before


def test_the_trigger_alters_no_finished_row_and_none_that_the_role_may_not_insert(
    database, postgres, app
):
    from_python(postgres, **PAY, status="denied")
    database.sql(
        "INSERT INTO lineage.outcomes (outcome_id, tenant_id, status) VALUES ('x', 'b', 'running')"
    )
    database.sql(
        """ALTER TABLE lineage.outcomes ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON lineage.outcomes USING (tenant_id = 'acme')"""
    )

    def overwrite(id_, tenant):
        with postgres.transaction():
            postgres.execute("SET LOCAL lineage.finishing = '{status,tenant_id}'")
            postgres.execute(
                """INSERT INTO lineage.outcomes (outcome_id, tenant_id, status)
                VALUES (%s, %s, 'success') ON CONFLICT DO NOTHING""",
                [id_, tenant],
            )

    overwrite("pay", "acme")
    overwrite("x", "acme")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        overwrite("x", "b")
    rows = database.sql("SELECT status FROM lineage.outcomes ORDER BY outcome_id")
    assert [row["status"] for row in rows] == ["denied", "running"]


@both
@pytest.mark.parametrize("rights", ["SELECT, INSERT, UPDATE", "SELECT, INSERT"])
def test_an_adopted_table_is_updated_if_it_may_be_and_else_gets_the_end_as_a_row(
    database, postgres, app, record, rights
):
    adopt(database, app, rights)
    for status in "running", "failed", "failed":
        record(postgres, **PAY, status=status)
    assert (statuses(postgres, "outcomes"), links(postgres)) == (
        (["failed"], [])
        if "UPDATE" in rights
        else (["running", "failed"], [("pay", {"finishes": True})])
    )


@both
def test_a_primary_key_that_also_holds_a_time_gets_no_id_twice(database, postgres, record):
    database.sql(
        """CREATE TABLE public.outcomes (LIKE lineage.outcomes INCLUDING DEFAULTS,
        PRIMARY KEY (outcome_id, created_at))"""
    )
    for status in "running", "failed", "failed":
        record(postgres, **PAY, status=status)
    assert statuses(postgres, "outcomes") == ["failed"]


def test_a_step_on_a_table_that_only_takes_inserts_ends_under_its_own_id(database, postgres, app):
    adopt(database, app, "SELECT, INSERT")
    with Recorder(postgres).step("bank", outcome_id="pay", tenant_id="acme"):
        assert statuses(postgres, "outcomes") == ["started"]
    assert statuses(postgres, "outcomes") == ["success", "started"]
    assert [context["finishes"] for _, context in links(postgres)] == [True]


@pytest.mark.parametrize("rule", ["CHECK (status <> 'started')", "CHECK (ended_at IS NOT NULL)"])
def test_a_table_without_room_for_an_unfinished_row_still_gets_the_step(
    database, postgres, app, rule
):
    adopt(database, app, "ALL")
    database.sql(f"ALTER TABLE public.outcomes ADD {rule}")
    with Recorder(postgres).step("bank", tenant_id="acme"):
        pass
    assert statuses(postgres, "outcomes") == ["success"]


def test_a_step_that_timed_out_and_then_paid_is_two_attempts(postgres, app):
    recorder = Recorder(postgres)
    about = {"outcome_id": "pay", "tenant_id": "acme", "source_type": "tool"}
    with pytest.raises(TimeoutError), recorder.step("bank", **about):
        raise TimeoutError
    with recorder.step("bank", **about) as second:
        assert statuses(postgres) == ["failed", "started"]
    before = versions(postgres)
    with recorder.step("bank", **about) as repeat:
        pass
    assert (statuses(postgres), versions(postgres)) == (["failed", "success"], before)
    assert repeat.outcome_id == second.outcome_id != "pay"


@pytest.mark.parametrize("cause", ["plan", 'é "x" \\ \n\x01\U0001f600'])
def test_a_link_from_python_and_from_sql_has_one_id(database, postgres, cause):
    for record in from_python, from_sql:
        database.sql("DELETE FROM lineage.outcomes")
        record(postgres, [cause], **PAY)
    assert len(links(postgres)) == 1


@both
def test_a_link_that_is_stored_under_another_id_is_not_added_again(database, postgres, record):
    database.outcome("pay", "acme", source_id="bank")
    database.link("plan", "pay", tenant="acme", id=uuid.uuid4())
    record(postgres, ["plan"], **PAY)
    assert len(links(postgres)) == 1


def test_sql_and_python_know_the_same_unfinished_statuses():
    text = (Path(__file__).parents[2] / "schemas/sql/0012_finishing.sql").read_text()
    listed = re.search(r"'\{(started.*?)\}'", text)[1].split(",")
    assert listed == [word for word, result in USUAL.items() if result == "unfinished"]
