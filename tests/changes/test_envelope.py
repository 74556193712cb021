import pytest

from pipeline.changes.envelope import Decoder, Passed
from pipeline.changes.mapping import REFERENCE, ColumnMapping, Field, TableMapping
from pipeline.errors import BadRecord
from pipeline.limits import RECORD_BYTES
from tests.support.events import event

ROW = {"outcome_id": "x", "tenant_id": "a"}


@pytest.mark.parametrize(
    ("value", "code"),
    [
        (b"", "not-json"),
        (b"{", "not-json"),
        (b"[" * 100_000, "not-json"),
        (b"[]", "not-a-change"),
        (b'{"op": "c", "source": 1}', "not-a-change"),
        (event("outcomes", "x", after=ROW), "not-a-change"),
        (event("outcomes", "c"), "not-a-change"),
        (event("outcomes", "d", after=ROW), "not-a-change"),
        (b" " * (RECORD_BYTES + 1), "too-large"),
    ],
    ids=range(9),
)
def test_what_is_no_change_event_is_a_bad_record(value, code):
    with pytest.raises(BadRecord) as raised:
        Decoder(REFERENCE).decode(value)
    assert raised.value.code == code


@pytest.mark.parametrize("value", [None, event("other", "c", after=ROW), event(None, "m")])
def test_tombstones_messages_and_other_tables_are_passed_over(value):
    assert isinstance(Decoder(REFERENCE).decode(value), Passed)


def test_columns_are_read_through_the_mapping():
    mapping = ColumnMapping(TableMapping("outcomes", "Results", {"tenant_id": Field(("Org",))}))
    change = Decoder(mapping).decode(event("Results", "c", after={"outcome_id": "x", "Org": "a"}))
    assert (change.table, change.after["tenant_id"]) == ("outcomes", "a")
