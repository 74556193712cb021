import tomllib

import pytest

from pipeline.changes.envelope import Change
from pipeline.changes.mapping import ColumnMapping
from pipeline.changes.sent import UNKNOWN, Sent, Wire
from pipeline.changes.values import UNAVAILABLE
from pipeline.errors import BadRecord, CannotRun
from pipeline.projections.configuration import mapping_of
from pipeline.projections.edits import Edits
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.settings import Settings
from pipeline.worker.fold.keyed import KeyedRows

ROW = {"outcome_id": "x", "tenant_id": "a"}


def mapping(toml):
    return mapping_of(Settings(tables=tomllib.loads(toml)))


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('outcome.table = "x"', "Did you mean 'outcomes'"),
        ('outcomes = "x"', r"must be a table, written as \[tables.outcomes]"),
        ('outcomes.columns.tenant = "x"', "Did you mean 'tenant_id'"),
        ('outcomes.columns.status.colum = "x"', "Did you mean 'column'"),
        ("outcomes.columns.status = true", "a name or a list of names"),
        ("outcomes.columns.tenant_id = false", "is required"),
        ('outcomes.columns.tenant_id.path = "a"', "Kafka routes by it"),
        ('outcomes.columns.outcome_id.value = "a"', "primary key"),
        ('outcomes.columns.created_at.value = "a"', "is text"),
        ('outcomes.columns.status.sent_as = "seconds"', "is not a time"),
        ('outcomes.properties.placeholder = "x"', "cannot be a property's name"),
        ('outcomes.properties._lock = "x"', "cannot be a property's name"),
        ('outcomes.properties.cost.type = "money"', "'decimal'"),
        ('outcomes.properties.cost = {type = "decimal", scale = 2}', "needs both"),
        ('links.columns.relation.aliases.a = "invokes"', "Did you mean 'invoked'"),
        ('links.topic = "a"\noutcomes.topic = "a"', "two tables one topic"),
        ('links.table = "outcomes"', "one table twice"),
    ],
)
def test_a_mapping_that_cannot_work_says_where(toml, message):
    with pytest.raises(CannotRun, match=f"lineage.toml: tables.*{message}"):
        mapping(toml)


def extra(spec, value, wire=UNKNOWN):
    table = mapping(f"outcomes.properties.x = {{ {spec} }}").by_name["outcomes"]
    try:
        return OUTCOMES.element(table.read(ROW | {"x": value}, wire)).properties.get("x")
    except BadRecord as bad:
        return bad.code


@pytest.mark.parametrize(
    ("spec", "value", "wanted"),
    [
        ('type = "decimal"', "1234", "needs-schema"),  # which is base64 as well
        ('type = "integer"', "1234", "needs-schema"),
        ('type = "decimal", sent_as = "string"', "1200", "1200"),
        ('type = "decimal", sent_as = "bytes", scale = 2', "1234", "-26588.24"),
        ('type = "decimal"', {"scale": 1, "value": "fQ=="}, "12.5"),
        ('type = "decimal"', 12.5, "bad-value"),
        ('type = "decimal", sent_as = "string"', "1e99999", "too-large"),
        ('type = "integer"', 2**63, "bad-value"),
        ('type = "time"', 1, "needs-schema"),
        (
            'type = "time", path = "t", sent_as = "seconds"',
            '{"t": 60}',
            "1970-01-01T00:01:00.000000Z",
        ),
        ('path = "$.a[1]"', '{"a": [0, 1.10]}', "1.10"),
        ('path = ["a.b"]', '{"a.b": true}', "true"),
        ('path = "a.b"', '{"a": 1}', None),
        ('path = "a"', '{"a": {}}', "bad-value"),
        ('path = "a"', '{"a": "\\ud800"}', "bad-value"),
        ('path = "a"', "[" * 100_000, "too-deep"),
        ('path = "a", type = "json"', '{"a": {"n": 1e400}}', '{"n":1e400}'),
        ('type = "list"', [[1], [2]], "bad-value"),
    ],
    ids=lambda given: str(given)[:30],
)
def test_a_value_without_a_schema_is_read_or_refused_and_never_guessed(spec, value, wanted):
    assert extra(spec, value) == wanted


def test_bytes_or_a_decimal_are_not_taken_for_text():
    wire = Wire({"outcome_id": Sent("bytes", 0), "cost": Sent("bytes", 2)})
    table = mapping("").by_name["outcomes"]
    with pytest.raises(BadRecord, match="outcome_id is not text"):
        OUTCOMES.element(table.read(ROW, wire))
    assert extra('type = "text"', "BOI=", Wire({"x": Sent("bytes", 2)})) == "bad-value"


def test_kept_values_are_folded_per_column_from_the_batch_and_from_the_graph():
    table = mapping('links.properties.counts.type = "list"').by_name[LINKS.name]
    ends = {"source_type": "agent", "source_id": "a:1", "target_type": "tool", "target_id": "t"}
    first = ends | {
        "id": "1",
        "tenant_id": "a",
        "relation": "depends-on",
        "context": "{}",
        "counts": [1],
    }
    kept = first | {"source_id": UNAVAILABLE, "counts": list(UNAVAILABLE.encode())}
    rows = [kept | {"context": "[]"}, kept | {"context": UNAVAILABLE, "target_id": "u"}]
    changes = [Change(LINKS.name, "update", None, table.read(row), None, None) for row in rows]
    edits, held = Edits("key"), {(LINKS.name, "1"): LINKS.element(table.read(first))}
    keyed = KeyedRows(edits, changes, lambda _: held, ColumnMapping(table))
    for change in changes:
        keyed.take(change, None)
    wanted = first | {"context": "[]", "target_id": "u"}
    assert edits.puts[LINKS] == {"1": LINKS.element(table.read(wanted))}
