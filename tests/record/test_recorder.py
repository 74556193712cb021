import asyncio
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest
from psycopg.types.json import Jsonb

from pipeline.record import AsyncRecorder, Cause, Outcome, Recorder

OUTCOME = Outcome("b", "acme", correlation_id="f", payload={"n": 1})


def counts(rig):
    return [len(rig.sql(f"SELECT * FROM {table}")) for table in ("outcomes", "agent_lineage_links")]


def test_recording_twice_stores_the_outcome_and_its_links_once(database, postgres):
    for _ in range(2):
        Recorder(postgres).record(OUTCOME, [Cause("a"), Cause("rule", "governed-by", {"n": 2})])
    assert counts(database) == [1, 2]
    assert database.sql(
        "SELECT source_id, target_id, context FROM agent_lineage_links WHERE relation <> 'invoked'"
    ) == [{"source_id": "rule", "target_id": "b", "context": '{"n": 2, "correlation_id": "f"}'}]


def test_a_bad_link_takes_its_outcome_with_it(database, postgres):
    with pytest.raises(psycopg.errors.CheckViolation):
        Recorder(postgres).record(OUTCOME, [Cause("a", "caused")])
    assert counts(database) == [0, 0]


def test_it_joins_the_callers_transaction_even_as_its_first_statement(database, postgres):
    postgres.autocommit = False
    Recorder(postgres).record(OUTCOME, [Cause("a")])
    postgres.rollback()
    assert counts(database) == [0, 0]


def test_an_id_that_another_tenant_has_is_an_error_and_not_a_silent_loss(database, postgres):
    Recorder(postgres).record(OUTCOME)
    with pytest.raises(ValueError, match="taken"):
        Recorder(postgres).record(Outcome("b", "globex"), [Cause("a")])
    assert counts(database) == [1, 0]


def story(rig):
    rows = rig.sql(
        """SELECT a.source_id AS a, relation, b.source_id AS b FROM agent_lineage_links link
        JOIN outcomes a ON a.outcome_id = link.source_id JOIN outcomes b ON b.outcome_id = target_id
        WHERE a.correlation_id = b.correlation_id AND a.tenant_id = b.tenant_id"""
    )
    return sorted(" ".join(row.values()) for row in rows)


def test_an_error_leaves_the_callers_transaction_usable_and_many_causes_all_go_in(
    database, postgres
):
    recorder = Recorder(postgres)
    with postgres.transaction():
        with pytest.raises(psycopg.errors.CheckViolation):
            recorder.record(OUTCOME, [*(Cause(str(n)) for n in range(20)), Cause("a", "caused")])
        recorder.record(OUTCOME, [Cause(str(n)) for n in range(30, 50)])
        recorder.record(OUTCOME, [Cause(str(n)) for n in range(40, 60)])
    assert counts(database) == [1, 30]


def test_steps_record_their_nesting_times_and_failures(database, postgres):
    recorder = Recorder(postgres)
    with recorder.step("plan", tenant_id="acme", workflow_id="w") as plan:
        with recorder.step("limit", source_type="policy") as limit:
            limit.status = "denied"
        with pytest.raises(KeyError), recorder.step("pay") as pay:  # noqa: PT012
            pay.caused_by(limit, "governed-by")
            raise KeyError("private")
        with recorder.step("theirs", tenant_id="globex"):
            pass
    assert story(database) == ["limit governed-by pay", "plan invoked limit", "plan invoked pay"]
    rows = database.sql("SELECT * FROM outcomes WHERE workflow_id = 'w' ORDER BY created_at")
    assert [(row["status"], row["summary"]) for row in rows] == [
        ("success", None),
        ("denied", None),
        ("failed", "KeyError"),
    ]
    assert (
        rows[1]["ended_at"] <= rows[2]["created_at"] <= rows[2]["ended_at"] <= rows[0]["ended_at"]
    )
    assert (rows[2]["correlation_id"], counts(database)) == (plan.outcome_id, [4, 3])


def test_concurrent_tasks_share_an_async_recorder(database, postgres):
    async def run():
        async with await psycopg.AsyncConnection.connect(database.url) as connection:
            recorder = AsyncRecorder(connection)

            async def branch(name):
                async with recorder.step(name), recorder.step(f"{name}-tool"):
                    await asyncio.sleep(0)

            async with recorder.step("root", tenant_id="acme"):
                await asyncio.gather(branch("x"), branch("y"))
            await connection.rollback()

    asyncio.run(run())
    assert story(database) == [
        "root invoked x",
        "root invoked y",
        "x invoked x-tool",
        "y invoked y-tool",
    ]


def test_the_sql_function_does_the_same_with_the_callers_privileges(database, postgres):
    def record(outcome, *causes):
        query = "SELECT lineage.record(%s, %s)"
        return postgres.execute(query, [Jsonb(outcome), Jsonb(causes)]).fetchone()[0]

    outcome = {
        "outcome_id": "b",
        "tenant_id": "acme",
        "correlation_id": "f",
        "payload": {"n": None},
    }
    rule = {"outcome_id": "rule", "relation": "governed-by", "context": {"n": 2}}
    assert [record(outcome, "a", rule) for _ in range(2)] == [True, False]
    assert database.sql("SELECT payload FROM outcomes WHERE created_at IS NOT NULL") == [
        {"payload": '{"n": null}'}
    ]
    links = database.sql("SELECT source_id, relation, context FROM agent_lineage_links ORDER BY 1")
    assert [tuple(link.values()) for link in links] == [
        ("a", "invoked", '{"correlation_id": "f"}'),
        ("rule", "governed-by", '{"n": 2, "correlation_id": "f"}'),
    ]
    new = outcome | {"outcome_id": "c"}
    for arguments, why in [
        ([outcome | {"tenant_id": "globex"}, "x"], "taken"),
        ([{"outcome_id": "c"}], "tenant_id"),
        ([new | {'x") --': 1}], "does not exist"),
        ([new, rule | {"relaton": "x"}], "A cause is"),
        ([new, rule | {"relation": "caused"}], "relation_is_known"),
    ]:
        with pytest.raises(psycopg.Error, match=why):
            record(*arguments)
    with postgres.transaction(force_rollback=True):
        postgres.execute(
            """CREATE ROLE app; GRANT USAGE ON SCHEMA lineage TO app;
            GRANT EXECUTE ON FUNCTION lineage.record TO app; SET LOCAL ROLE app"""
        )
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="table outcomes"):
            record(new)
    assert counts(database) == [1, 2]


def test_the_readmes_example_runs_with_postgres_alone(database, postgres):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    example = readme.partition("```python\n")[2].partition("```")[0]
    assert len(example.splitlines()) <= 10
    clean = "import sys; assert not {'neo4j', 'confluent_kafka'} & sys.modules.keys()"
    env = {"LINEAGE_POSTGRES_URL": database.url}
    subprocess.run([sys.executable, "-c", example + clean], env=env, check=True)
    assert story(database) == ["refunds invoked order-lookup"]


def test_a_subclass_fills_further_columns_also_in_pipeline_mode(database, postgres):
    @dataclass(frozen=True)
    class Costed(Outcome):
        cost: int | None = None

    postgres.execute("ALTER TABLE lineage.outcomes ADD cost integer")
    with postgres.pipeline():
        for _ in range(2):
            Recorder(postgres).record(Costed("b", "acme", cost=5), [Cause("a")])
    assert (database.sql("SELECT cost FROM outcomes"), counts(database)) == ([{"cost": 5}], [1, 1])
