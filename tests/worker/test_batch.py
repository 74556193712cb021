"""What a batch claims and asks for, from its records alone."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.admin.dead_letters import ADVICE
from pipeline.bookkeeping.checkpoints import Checkpoint
from pipeline.changes.mapping import REFERENCE
from pipeline.changes.marks import repairs_of
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.settings import Settings
from pipeline.worker.fold.batch import Batch
from pipeline.worker.partition import Partition
from tests.support.events import event, records

SETTINGS = Settings(name="t", batch_records=3, batch_bytes=100, linger_ms=1000)
STREAMING = Checkpoint(0, next_offset=10, complete_through=500, mark=500, snapshot=7)
ROW = {"outcome_id": "x", "tenant_id": "a"}


def fold(*values, start=STREAMING):
    return Batch(records(values, start.next_offset), start, SETTINGS, REFERENCE)


def mark(previous, stamp, op="u", **columns):
    row = {"pipeline": "t", "partition": 0, "source": "s"} | columns
    return event("marks", op, row | {"stamped_at": previous}, row | {"stamped_at": stamp}, lsn=7)


def reasons(batch):
    return [repair.reason for repair, _ in batch.repairs]


def test_a_mark_raises_the_claim():
    batch = fold(mark(500, 600))
    assert (batch.checkpoint.complete_through, batch.checkpoint.next_offset) == (600, 11)
    assert reasons(batch) == []


@pytest.mark.parametrize("columns", [{"pipeline": "other"}, {"partition": 1}])
def test_a_mark_for_something_else_shows_nothing(columns):
    assert fold(mark(500, 600, **columns)).checkpoint.complete_through == 500


def test_a_mark_from_a_snapshot_shows_nothing():
    assert fold(mark(500, 600, op="r")).checkpoint.complete_through == 0


def test_a_redelivered_event_or_mark_lowers_the_claim_and_needs_no_repair():
    assert fold(event("outcomes", "c", None, ROW, ts_us=300)).checkpoint.complete_through == 300
    batch = fold(mark(100, 200), mark(200, 400))
    assert (batch.checkpoint.complete_through, reasons(batch)) == (400, [])


def test_a_missing_mark_shows_a_gap_in_the_log():
    assert reasons(fold(mark(550, 600))) == ["the log has a gap, or Postgres was restored"]


def test_only_a_second_snapshot_needs_a_repair():
    first, second = (event("outcomes", "r", None, ROW, lsn=lsn) for lsn in (1, 2))
    assert reasons(fold(first, first, start=Checkpoint(0))) == []
    assert reasons(fold(first, second, second, start=Checkpoint(0))) == [
        "the connector took another snapshot"
    ]


def test_an_incremental_snapshots_row_has_no_lsn_and_is_applied_like_any_other():
    batch = fold(event("outcomes", "r", None, ROW, snapshot="incremental", lsn=None))
    assert list(batch.edits.puts[OUTCOMES]) == ["x"]
    assert (reasons(batch), batch.checkpoint.complete_through) == ([], 500)


def test_a_log_that_begins_without_a_snapshot_needs_a_repair():
    batch = fold(mark(1, 2), mark(2, 3), start=Checkpoint(0))
    assert reasons(batch) == ["the log does not begin with a snapshot"]


def test_a_delete_spares_another_tenants_row_in_the_same_batch():
    theirs = ROW | {"tenant_id": "b"}
    batch = fold(event("outcomes", "c", None, theirs), event("outcomes", "d", ROW))
    assert batch.edits.puts[OUTCOMES]["x"].properties == theirs


def test_a_row_that_keeps_changing_does_not_put_off_its_own_repair():
    cut = event("outcomes", "u", ROW, ROW | {"summary": "x" * 524_287})
    first = fold(cut)
    second = fold(cut, start=first.checkpoint)
    ((one, _),), ((other, _),) = first.repairs, second.repairs
    assert (one.keys, other.keys, first.edits.puts[OUTCOMES]) == (("x",), ("x",), {})
    assert one.id != other.id


def test_long_keys_are_spread_over_marks_that_need_no_cut():
    keys = [f"{number:04}" + "\x01" * 1020 for number in range(500)]
    repairs = repairs_of("outcomes", keys, "a reason")
    assert [key for repair in repairs for key in repair.keys] == keys
    assert max(len(repair.model_dump_json()) for repair in repairs) < 32_749


def test_a_batch_closes_on_size_on_bytes_or_on_linger():
    def holding(*sizes):
        partition = Partition(0)
        for record in records([b"x" * size for size in sizes]):
            partition.add(record, now=0)
        return partition

    assert not holding(1, 1).ready(SETTINGS, now=0.9, backlog=False)
    assert holding(1, 1).ready(SETTINGS, now=1.0, backlog=False)
    for partition, taken in (holding(1, 1, 1, 1), 3), (holding(60, 60, 1), 2):
        assert partition.ready(SETTINGS, now=0, backlog=False)
        assert len(partition.take(SETTINGS)) == taken


junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)
columns = st.sampled_from([*OUTCOMES.columns, *LINKS.columns, "stamped_at", "repair", "partition"])
good = ROW | {"id": "1", "source_id": "x", "target_id": "y", "relation": "invoked"}
rows = junk | st.dictionaries(columns, junk, max_size=3).map(lambda damage: good | damage)
envelopes = st.fixed_dictionaries(
    {
        "op": st.sampled_from("rcudt") | junk,
        "before": rows,
        "after": rows,
        "source": st.fixed_dictionaries(
            {"table": st.sampled_from(list(REFERENCE.by_name)) | junk, "lsn": junk, "ts_us": junk}
        ),
    }
)


@given(st.lists(st.binary() | envelopes.map(lambda e: json.dumps(e).encode()), max_size=10))
def test_any_record_is_applied_passed_over_or_dead_lettered(values):
    batch = fold(*values)
    assert batch.counts.total() == len(values) == batch.checkpoint.next_offset - 10
    lettered = sum(
        count for (*_, result), count in batch.counts.items() if result == "dead-lettered"
    )
    assert len({record.offset() for record, _ in batch.failures}) == lettered
    assert all(rejection.code in ADVICE and rejection.reason for _, rejection in batch.failures)
