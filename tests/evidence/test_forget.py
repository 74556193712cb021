"""`lineage forget` where the log or the schema has a past."""

import pytest
from psycopg.conninfo import make_conninfo

from pipeline.changes.envelope import Change
from pipeline.changes.marks import MARKS, Repair
from pipeline.evidence.erasure.erased import Erased
from pipeline.evidence.scopes import Scope
from pipeline.projections.edits import short_id
from tests.support.erasure import in_topic, places, replay_slowly, starts
from tests.support.rig import free_port
from tests.support.waiting import until

pytestmark = pytest.mark.extra


def test_a_mark_that_was_cut_short_still_names_its_keys():
    erased = Erased(Scope("a", "f"))
    erased.keys["outcomes"].add("x")

    def is_in(*keys):
        text = Repair(reason="r", table="outcomes", keys=(*keys, "z" * 500)).model_dump_json()
        return erased.is_in(Change(MARKS, "update", {"repair": text[:200]}, {}, 1, None))

    assert (is_in("w", "x"), is_in("w")) == (True, False)


def test_new_records_do_not_wait_for_postgres_to_say_what_was_erased(fresh):
    fresh.sql("SELECT lineage.note_erasure()")
    fresh.catch_up()
    fresh.outcome("new")
    worker = fresh.start_worker(LINEAGE_POSTGRES_URL=make_conninfo(fresh.url, port=free_port()))
    worker.says("starting without Postgres")
    until(lambda: fresh.node("new"))


def test_after_a_grow_both_of_a_tenants_partitions_are_cut_and_no_further(fresh):
    fresh.start_worker()
    fresh.outcome("x", "a", correlation_id="f", summary="marker")
    fresh.outcome("later", "e")  # in the same partition
    fresh.wait()
    fresh.ok("grow", "--partitions", "5")
    fresh.sql("UPDATE outcomes SET status = 'done' WHERE outcome_id = 'x'")
    fresh.wait()
    until(fresh.members)
    last = in_topic(fresh, fresh.topic, "marker")
    assert last.keys() == {1, 2}

    fresh.ok("forget", "--tenant", "a", "--flow", "f", "--yes")
    assert places(fresh, "marker") == set()
    begins = starts(fresh)
    assert (begins[1], [p for p in begins if begins[p]]) == (last[1] + 1, [1, 2])
    assert in_topic(fresh, fresh.topic, "later")


def test_what_was_forgotten_under_the_older_schema_stays_out_of_a_replay(fresh):
    fresh.sql(
        "DROP TABLE lineage.erasures; DROP FUNCTION lineage.note_erasure; "
        "DELETE FROM lineage.migrations WHERE name = 'erasures'"
    )
    fresh.outcome("marker")
    fresh.sql("DELETE FROM outcomes")
    hidden = f"gone:{short_id('all', 'a', None)}"
    fresh.insert("lineage.dismissals", "reason", pipeline=fresh.name, letter_id=hidden, reason="1")
    fresh.catch_up()
    refused = fresh.cli("forget", "--tenant", "a", "--yes")
    assert (refused.code, "lineage setup" in refused.err) == (2, True)
    assert replay_slowly(fresh, "marker")  # as nothing says yet that it was erased

    fresh.setup()
    assert replay_slowly(fresh, "marker") == []
