"""DDL, for which Postgres sends no event. The self-check is off, so it can hide nothing here."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import psycopg
import pytest

from pipeline.changes.mapping import REFERENCE
from pipeline.postgres import catalog, pages
from pipeline.postgres.connection import connect
from pipeline.projections.lineage import OUTCOMES
from tests.support.rig import Rig
from tests.support.waiting import until

RUNS = """
CREATE TYPE result AS ENUM ('success', 'failed');
CREATE TABLE outcomes (
    outcome_id text PRIMARY KEY, status result, summary text, note text,
    words int GENERATED ALWAYS AS (length(summary)) STORED,
    tenant_id text, source_id text, correlation_id text, workflow_id text
) PARTITION BY RANGE (outcome_id)
"""
PROJECTED = "outcome_id, tenant_id, status, summary, source_id, correlation_id, workflow_id::text"


@pytest.fixture(scope="module")
def altered(stack):
    with Rig(stack) as rig:
        rig.sql(RUNS)
        rig.projected = PROJECTED
        add_partition(rig, "a")
        rig.setup()
        rig.start_worker()
        rig.wait()
        yield rig


def add_partition(rig, letter):
    rig.sql(f"CREATE TABLE part_{letter} PARTITION OF outcomes {bounds(letter)}")


def bounds(letter):
    return f"FOR VALUES FROM ('{letter}') TO ('{chr(ord(letter) + 1)}')"


def record(rig, outcome_id, status="success", **more):
    columns = {"summary": "paid", "source_id": "billing", "correlation_id": "flow-1"}
    rig.outcome(outcome_id, "acme", status=status, **columns | more)


def place(rig, outcome_id):
    node = rig.node(outcome_id)
    return [node.get(name) for name in ("tenant_id", "source_id", "correlation_id", "status")]


def test_a_new_enum_label_moves_no_value_into_another_column(altered):
    record(altered, "a1")
    altered.wait()
    altered.sql("ALTER TYPE result ADD VALUE 'denied'")
    altered.wait()  # so that no repair follows these rows
    record(altered, "a2", "denied")
    record(altered, "a3")
    altered.wait()
    assert place(altered, "a2") == ["acme", "billing", "flow-1", "denied"]
    assert place(altered, "a3") == ["acme", "billing", "flow-1", "success"]


def test_a_connector_that_is_behind_reads_rows_by_the_table_as_it_was(altered):
    altered.sql("ALTER TYPE result ADD VALUE 'late'")
    altered.stop_connector()
    record(altered, "a4", "late", workflow_id="no number")
    record(altered, "a5")
    altered.sql(
        """ALTER TYPE result RENAME VALUE 'late' TO 'timeout';
        ALTER TABLE outcomes DROP note, ADD remark text, ALTER workflow_id TYPE int USING 7"""
    )
    altered.connect("PUT", "/resume")
    altered.converges()
    assert place(altered, "a4") == ["acme", "billing", "flow-1", "timeout"]
    sent = [r.value() for p in range(4) for r in altered.consume(altered.topic, p)]
    assert not [value for value in sent if b'"tenant_id":"billing"' in value]


@pytest.mark.parametrize(
    ("letter", "ddl", "status"),
    [
        ("b", "ALTER TABLE outcomes ALTER status TYPE result USING 'failed'", "failed"),
        ("c", "ALTER TABLE outcomes DETACH PARTITION part_c", None),
        ("d", "DROP TABLE part_d", None),
        ("e", "TRUNCATE part_e", None),
        (
            "f",
            f"""ALTER TABLE outcomes DETACH PARTITION part_f; UPDATE part_f SET status = 'failed';
            ALTER TABLE outcomes ATTACH PARTITION part_f {bounds("f")}""",
            "failed",
        ),
        ("g", "ALTER TABLE outcomes DROP status, ADD status result DEFAULT 'failed'", "failed"),
    ],
)
def test_rows_that_ddl_changes_are_repaired_before_a_wait_ends(altered, letter, ddl, status):
    record(altered, f"a-{letter}")
    add_partition(altered, letter)
    record(altered, letter)
    altered.wait()
    assert altered.node(letter)["status"] == "success"
    altered.sql(ddl)
    altered.wait()
    assert (altered.node(letter) or {}).get("status") == status
    altered.assert_graph_equals_rows()


def test_an_empty_partition_or_an_unmapped_column_takes_no_repair(altered):
    altered.wait()
    (worker,) = altered.processes
    before = worker.log.count('"repairing"')
    add_partition(altered, "h")
    altered.sql("ALTER TABLE outcomes ADD unmapped text")
    altered.wait()
    record(altered, "h")
    altered.converges()
    assert worker.log.count('"repairing"') == before > 0


def test_a_stamp_waits_for_no_lock_on_a_new_partition(altered):
    add_partition(altered, "j")
    with psycopg.connect(altered.url) as other:
        other.execute("LOCK part_j")
        altered.sql(f"SET LOCAL lock_timeout = '5s'; SELECT lineage.stamp('{altered.name}')")
    altered.converges()


def test_sizing_the_partitions_holds_no_lock_that_an_alter_table_needs(altered):
    def ends():
        with connect(altered.settings) as postgres:
            return pages.ends(postgres, catalog.find(postgres, OUTCOMES, REFERENCE))

    record(altered, "a-sized")
    waiting = "SELECT 1 FROM pg_locks WHERE relation = 'outcomes'::regclass AND NOT granted"
    with ThreadPoolExecutor(1) as pool, psycopg.connect(altered.url) as altering:
        altering.execute("LOCK ONLY outcomes")  # an ALTER TABLE begins so
        sizing = pool.submit(ends)
        until(lambda: altered.sql(waiting))
        altering.execute("LOCK part_a NOWAIT")
    assert sizing.result()


def test_a_sweep_of_most_rows_is_refused_and_no_answer_is_complete_until_a_person_agrees(altered):
    record(altered, "a-stays")
    add_partition(altered, "i")
    altered.sql(
        """INSERT INTO outcomes (outcome_id, tenant_id)
        SELECT 'i' || i, 'acme' FROM generate_series(1, 1100) i"""
    )
    altered.wait()
    altered.sql("DROP TABLE part_i")
    dropped_at = altered.sql("SELECT now()")[0]["now"]
    altered.sql("SELECT lineage.stamp(%s)", altered.name)

    until(lambda: "looks like the wrong database" in altered.cli("status").out)
    assert altered.cli("wait", "--timeout", "1").code == 1
    answer = altered.cli("trace", "i1", "--tenant", "acme", "--json").json
    assert datetime.fromisoformat(answer["complete_through"]) < dropped_at

    altered.ok("verify", "--repair", "--force")
    altered.converges()
    altered.ok("replay", "--from", "earliest", "--wipe", "--yes")
    altered.converges()


def test_a_table_that_left_the_publication_holds_freshness_back_until_setup(altered):
    altered.sql(f"ALTER PUBLICATION {altered.name} DROP TABLE outcomes")
    record(altered, "a-unpublished")
    altered.sql("SELECT lineage.stamp(%s)", altered.name)
    until(lambda: "A repair fails: A table's changes are not" in altered.cli("status").out)
    assert altered.cli("wait", "--timeout", "1").code == 1
    altered.setup()
    altered.converges()
