"""`sent_as` says what a record's schema leaves open, and no more."""

import base64
import io
import json

import fastavro
import pytest

from pipeline.changes.envelope import Decoder
from pipeline.errors import BadRecord
from pipeline.projections.configuration import mapping_of
from pipeline.projections.lineage import OUTCOMES
from pipeline.settings import Settings

NOON, AS_TEXT = 1_785_585_600, "2026-08-01T12:00:00.000000Z"
CENTS = (1250).to_bytes(2)
MILLISECONDS = {"type": "time", "sent_as": "milliseconds"}
SCALED = {"type": "decimal", "sent_as": "bytes", "scale": 2}
ROW = {"outcome_id": "x", "tenant_id": "a"}


def avro(type_, value, name=None, **more):
    given = {"type": type_} | ({"connect.name": name} if name else {})
    fields = [{"name": column, "type": "string"} for column in ROW]

    def schema(**more):
        column = {"name": "given", "type": ["null", given | more]}
        return {"type": "record", "name": "Value", "fields": [*fields, column]}

    data = io.BytesIO()
    fastavro.schemaless_writer(data, schema(), ROW | {"given": value})
    return b"\0\0\0\0\x01" + data.getvalue(), schema(**more)


def with_schema(type_, value, name=None):
    field = {"field": "given", "type": {"long": "int64", "int": "int32"}.get(type_, type_)}
    value = base64.b64encode(value).decode() if type(value) is bytes else value
    schema = {"fields": [field | ({"name": name} if name else {})]}
    return json.dumps({"schema": schema, "payload": ROW | {"given": value}}).encode(), None


def projected(record, **table):
    data, schema = record
    mapping = mapping_of(Settings(tables={"outcomes": table}))
    decoder = Decoder(mapping, lambda _: [schema], ours=False)
    return OUTCOMES.element(decoder.decode(data, topic="app.public.outcomes").after).properties


def as_property(record, said):
    return projected(record, properties={"given": said})["given"]


@pytest.mark.parametrize("encoded", [avro, with_schema])
class TestEitherSchema:
    def test_one_of_our_times_in_a_plain_long(self, encoded):
        columns = {"created_at": {"column": "given", "sent_as": "milliseconds"}}
        assert projected(encoded("long", NOON * 1000), columns=columns)["created_at"] == NOON * 1e6

    @pytest.mark.parametrize(
        ("type_", "value", "said", "wanted"),
        [
            ("long", NOON * 1000, MILLISECONDS, AS_TEXT),
            ("int", NOON, {"type": "time", "sent_as": "seconds"}, AS_TEXT),
            ("string", str(NOON * 1000), MILLISECONDS, AS_TEXT),
            ("bytes", CENTS, SCALED, "12.5"),
        ],
    )
    def test_a_plain_type_is_read_as_said(self, encoded, type_, value, said, wanted):
        assert as_property(encoded(type_, value), said) == wanted

    def test_what_the_schema_does_say_stands(self, encoded):
        finer = encoded("long", NOON * 10**6, "io.debezium.time.MicroTimestamp")
        assert as_property(finer, MILLISECONDS) == AS_TEXT
        assert as_property(encoded("string", "1234"), SCALED) == "1234"
        with pytest.raises(BadRecord, match="is not a time"):
            as_property(encoded("long", 5, "io.debezium.time.MicroTime"), MILLISECONDS)

    def test_nothing_is_guessed(self, encoded):
        with pytest.raises(BadRecord, match="needs sent_as"):
            as_property(encoded("long", NOON), {"type": "time"})
        with pytest.raises(BadRecord, match="is not a number"):
            as_property(encoded("bytes", CENTS), {"type": "decimal"})


@pytest.mark.parametrize(
    ("record", "said", "wanted"),
    [
        (avro("long", NOON * 1000, logicalType="timestamp-millis"), {"type": "time"}, AS_TEXT),
        (avro("long", NOON * 10**6, logicalType="local-timestamp-micros"), MILLISECONDS, AS_TEXT),
        (avro("bytes", CENTS, logicalType="decimal", precision=8, scale=1), SCALED, "125"),
    ],
    ids=["unsaid", "time", "decimal"],
)
def test_avros_own_logical_types_say_it_too(record, said, wanted):
    assert as_property(record, said) == wanted
