"""What a step leaves on record when things go wrong around it."""

import asyncio
import signal
import subprocess
import sys
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from decimal import Decimal

import psycopg
import pytest

from pipeline import limits
from pipeline.record import AsyncRecorder, Outcome, Recorder, storable
from pipeline.record.statuses import result_of


def recorded(rig, column="status"):
    rows = rig.sql(f"SELECT source_id, {column} AS value FROM lineage.outcomes")
    assert len({row["source_id"] for row in rows}) == len(rows)
    return {row["source_id"]: row["value"] for row in rows}


@pytest.fixture
def default(database, postgres):
    """psycopg's default connection, which is not in autocommit, and a table to work on."""
    database.sql("CREATE TABLE public.payments (cents integer)")
    with psycopg.connect(database.url) as connection:
        yield connection


@pytest.mark.parametrize(
    ("said", "stored"),
    [("approved", "failed"), ("paid", "failed"), ("denied", "denied"), ("timeout", "timeout")],
)
def test_a_step_that_raises_is_no_success(database, postgres, said, stored):
    with suppress(KeyError), Recorder(postgres).step("pay", tenant_id="acme") as step:
        step.status = said
        raise KeyError
    assert recorded(database) == {"pay": stored}


def test_a_policy_that_says_nothing_has_no_verdict(database, postgres):
    with Recorder(postgres).step("limit", tenant_id="acme", source_type="policy"):
        pass
    assert recorded(database) == {"limit": None}
    assert recorded(database, "ended_at")["limit"]


def test_steps_outlive_the_transaction_and_what_it_rolled_back_is_no_success(database, default):
    recorder = Recorder(default)
    with suppress(psycopg.errors.DivisionByZero), recorder.step("agent", tenant_id="acme"):
        with recorder.step("lookup"):
            default.execute("SELECT FROM payments")
        with recorder.step("pay") as pay:
            default.execute("INSERT INTO payments VALUES (1)")
            pay.summary = "Paid"
            pay.caused_by("limit", "governed-by")
        with recorder.step("limit", source_type="policy") as limit:
            limit.status = "denied"
        recorder.record(Outcome("own", "acme", source_id="record"))
        with recorder.step("book"):
            default.execute("SELECT 1 / 0")
    default.rollback()
    assert recorded(database) == {
        "agent": "failed",
        "lookup": "success",
        "pay": "uncommitted",
        "limit": "denied",
        "book": "failed",
    }
    assert recorded(database, "summary")["pay"] == "Paid"
    assert len(database.sql("SELECT * FROM lineage.agent_lineage_links")) == 5


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_a_success_commits_with_its_work_and_not_without(database, default, level):
    recorder = Recorder(default)
    with default.transaction():
        default.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
        for name in "undone", "kept":
            with (
                default.transaction(force_rollback=name == "undone"),
                recorder.step(name, outcome_id=name, tenant_id="acme"),
            ):
                default.execute("INSERT INTO payments VALUES (1)")
        assert not database.sql("SELECT FROM lineage.outcomes WHERE status = 'success'")
    rows = database.sql("SELECT outcome_id, source_id, status FROM lineage.outcomes")
    assert [row["outcome_id"] for row in rows if row["status"] == "success"] == ["kept"]
    assert {row["source_id"] for row in rows} == {"undone", "kept"}


@pytest.mark.parametrize("chosen", ["for the connection", "within the step"])
def test_steps_make_no_serializable_transactions_collide(database, default, chosen):
    with psycopg.connect(database.url) as other:
        for connection in default, other:
            if chosen == "for the connection":
                connection.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
            else:
                connection.execute("SAVEPOINT begun; RELEASE begun")
            with Recorder(connection).step("pay", tenant_id="acme"):
                connection.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
                connection.execute("INSERT INTO payments VALUES (1)")
        default.commit()
    assert len(database.sql("SELECT FROM payments")) == 2
    assert len(database.sql("SELECT FROM lineage.outcomes WHERE status = 'success'")) == 2


def test_a_cause_that_is_no_id_costs_only_its_own_link(database, postgres):
    with Recorder(postgres).step("pay", tenant_id="acme") as step:
        for cause in None, "x" * 2000, "limit":
            step.caused_by(cause, "governed-by")
    assert recorded(database) == {"pay": "success"}
    assert database.sql("SELECT source_id FROM lineage.agent_lineage_links") == [
        {"source_id": "limit"}
    ]


def test_a_step_that_ends_as_an_earlier_attempt_did_has_the_last_word(database, postgres):
    for status in "denied", "allowed", "denied", "denied":
        with Recorder(postgres).step("limit", tenant_id="acme", outcome_id="limit") as step:
            step.status = status
    rows = database.sql("SELECT status FROM lineage.outcomes ORDER BY created_at")
    assert [row["status"] for row in rows] == ["denied", "allowed", "denied"]


def test_the_client_cuts_where_the_pipeline_does():
    assert storable.ID_CHARACTERS == limits.ID_CHARACTERS
    assert storable.TEXT_CHARACTERS == limits.TEXT_CHARACTERS


def test_a_step_leaves_an_idle_connection_idle_and_notices_a_swallowed_error(database, default):
    recorder = Recorder(default)
    with recorder.step("think", tenant_id="acme"):
        pass
    assert default.info.transaction_status.name == "IDLE"
    with recorder.step("pay", tenant_id="acme"), suppress(psycopg.Error):
        default.execute("SELECT 1 / 0")
    default.rollback()
    assert recorded(database) == {"think": "success", "pay": "rolled_back"}


def test_its_own_connection_has_the_role_and_settings_of_the_applications(database, default):
    role = f"app_{database.name}"
    database.sql(
        f"""CREATE ROLE {role}; GRANT USAGE ON SCHEMA lineage TO {role};
        GRANT SELECT, INSERT ON lineage.outcomes, lineage.agent_lineage_links TO {role};
        ALTER TABLE lineage.outcomes ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON lineage.outcomes USING (tenant_id = current_setting('app.tenant'))"""
    )
    recorder = Recorder(default)
    default.execute(f"SET LOCAL ROLE {role}; SET LOCAL app.tenant = 'acme'")
    with suppress(KeyError), recorder.step("ours", tenant_id="acme"):
        raise KeyError
    with pytest.raises(psycopg.errors.InsufficientPrivilege), recorder.step("x", tenant_id="b"):
        pytest.fail("The body ran.")
    default.rollback()
    assert recorded(database) == {"ours": "failed"}
    database.sql(f"DROP OWNED BY {role}; DROP ROLE {role}")


def test_a_step_does_not_wait_forever_for_its_own_applications_lock(database, default):
    recorder = Recorder(default)
    recorder.record(Outcome("pay", "acme", source_id="pay", status="running"))
    with recorder.step("pay", outcome_id="pay", tenant_id="acme"):
        pass
    default.commit()
    assert recorded(database) == {"pay": "success"}


def test_a_process_that_is_killed_leaves_its_steps_begun(database, postgres):
    program = f"""import os, psycopg
from pipeline.record import Recorder
recorder = Recorder(psycopg.connect({database.url!r}))
with recorder.step("agent", tenant_id="acme"), recorder.step("pay"):
    os.kill(os.getpid(), 9)"""
    assert (
        subprocess.run([sys.executable, "-c", program], check=False).returncode == -signal.SIGKILL
    )
    assert recorded(database) == {"agent": "started", "pay": "started"}
    assert recorded(database, "ended_at") == {"agent": None, "pay": None}
    assert len(database.sql("SELECT * FROM lineage.agent_lineage_links")) == 1


def test_any_payload_and_summary_is_stored(database, postgres):
    loop = []
    loop.append(loop)
    with Recorder(postgres).step("pay", tenant_id="acme") as step:
        step.summary = "a\0b\ud800" + "x" * 2_000_000
        step.payload = {
            "at": datetime(2026, 1, 2, tzinfo=UTC),
            "sum": Decimal("1.10"),
            "odd": (float("nan"), float("-inf"), b"\0", {2, 1}, "\0", loop),
            (1, 2): None,
        }
    summary, payload = postgres.execute("SELECT summary, payload FROM lineage.outcomes").fetchone()
    assert (summary[:5], len(summary)) == ("a\ufffdb\ufffdx", 1_048_576)
    assert payload == {
        "at": "2026-01-02T00:00:00+00:00",
        "sum": "1.10",
        "odd": ["nan", "-inf", "AA==", [1, 2], "\ufffd", ["…"]],
        "(1, 2)": None,
    }


def test_recording_never_breaks_work_that_succeeded(database, postgres, caplog):
    class Unprintable:
        def __str__(self):
            raise RuntimeError

    recorder = Recorder(postgres)
    with recorder.step("odd", tenant_id="acme") as step:
        step.payload = Unprintable()
    with recorder.step("cut-off", tenant_id="acme"):
        database.sql("SELECT pg_terminate_backend(%s, 5000)", postgres.info.backend_pid)
    assert recorded(database) == {"odd": "success", "cut-off": "success"}
    with recorder.step("lost", tenant_id="acme"):
        database.sql("ALTER TABLE lineage.outcomes RENAME TO away")
    assert "The end of lost" in caplog.text


def test_an_id_that_another_tenant_has_is_refused_before_the_body_runs(database, postgres):
    recorder = Recorder(postgres)
    recorder.record(Outcome("run-1", "globex", source_id="theirs", status="running"))
    with pytest.raises(ValueError, match="taken"):  # noqa: SIM117
        with recorder.step("ours", outcome_id="run-1", tenant_id="acme"):
            pytest.fail("The body ran.")
    assert recorded(database) == {"theirs": "running"}


def test_a_step_that_times_out_is_a_failure(database, postgres):
    async def run():
        async with await psycopg.AsyncConnection.connect(database.url) as connection:
            recorder = AsyncRecorder(connection)
            for name, seconds in ("at once", 0), ("later", 0.2):
                with pytest.raises(TimeoutError):
                    async with asyncio.timeout(seconds), recorder.step(name, tenant_id="acme"):
                        await asyncio.Event().wait()

    asyncio.run(run())
    assert [result_of(status) for status in recorded(database).values()] == ["failure"] * 2


@pytest.mark.parametrize("closed_first", [True, False])
@pytest.mark.parametrize("nested", [True, False])
def test_an_abandoned_generator_passes_on_neither_flow_nor_tenant(
    database, postgres, closed_first, nested
):
    recorder = Recorder(postgres)

    def stream():
        with recorder.step("stream", tenant_id="acme"):
            with recorder.step("chunk"):
                pass
            yield

    abandoned = stream()
    with recorder.step("first", tenant_id="acme") if nested else nullcontext():
        next(abandoned)
    if closed_first:
        abandoned.close()
    with pytest.raises(ValueError, match="tenant_id"), recorder.step("nobody's"):
        pass
    with recorder.step("second", tenant_id="acme"):
        abandoned.close()
        with recorder.step("child"):
            pass
    flows = recorded(database, "correlation_id")
    assert flows["chunk"] == flows["stream"] != flows["second"] == flows["child"]


def test_a_context_manager_and_an_async_generators_tasks_do_nest_and_a_late_task_does_not(
    database, postgres
):
    async def run():
        async with await psycopg.AsyncConnection.connect(database.url) as connection:
            recorder, ended = AsyncRecorder(connection), asyncio.Event()

            async def child(name, after=None):
                await (after.wait() if after else asyncio.sleep(0))
                async with recorder.step(name):
                    pass

            async def stream():
                async with recorder.step("stream", tenant_id="acme"):
                    await asyncio.gather(child("task"))
                    yield asyncio.create_task(child("late", ended))

            [late] = [task async for task in stream()]
            ended.set()
            with pytest.raises(ValueError, match="tenant_id"):
                await late

    @contextmanager
    def request():
        with Recorder(postgres).step("request", tenant_id="acme"):
            yield

    asyncio.run(run())
    with request(), Recorder(postgres).step("inner"):
        pass
    flows = recorded(database, "correlation_id")
    assert flows["task"] == flows["stream"] != flows["request"] == flows["inner"]


def test_a_steps_arguments_link_it_to_the_result_that_held_them_and_neither_is_stored(postgres):
    recorder = Recorder(postgres)
    with recorder.step("desk", tenant_id="a"):
        with recorder.step("elsewhere"), recorder.step("hidden", source_type="tool") as hidden:
            hidden.result = {"card": "X-555"}
        with recorder.step("lookup", source_type="tool", arguments={"id": "7731"}) as lookup:
            lookup.result = {"id": "7731", "customer": "C-4711"}
        with recorder.step("check", source_type="tool", arguments={"id": "7731"}) as check:
            check.result = {"allowed": False}
        with recorder.step("pay", arguments={"to": "C-4711", "card": "X-555"}) as pay:
            pass
    query = (
        "SELECT source_id, target_id FROM lineage.agent_lineage_links WHERE context ? 'evidence'"
    )
    assert postgres.execute(query).fetchall() == [(lookup.outcome_id, pay.outcome_id)]
    stored = str(postgres.execute("SELECT * FROM lineage.outcomes").fetchall())
    assert ("'denied'" in stored, "C-4711" in stored) == (True, False)


def test_each_value_is_looked_for_among_the_nearest_steps_that_gave_it(postgres):
    recorder = Recorder(postgres)
    with recorder.step("desk", tenant_id="a"):
        with recorder.step("lookup") as lookup:
            lookup.result = {"customer": "C-4711"}
        with recorder.step("billing"):
            with recorder.step("card") as card:
                card.result = {"card": "X-555"}
            with recorder.step("pay", arguments={"to": "C-4711", "card": "X-555"}) as pay:
                pass
    by_value = {one.outcome_id for one in pay.causes if one.relation == "contributed-to"}
    assert by_value == {lookup.outcome_id, card.outcome_id}
