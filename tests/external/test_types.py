"""Whatever real Debezium makes of a value, it is read as Postgres's own text is."""

from contextlib import ExitStack

import pytest

from pipeline.changes.envelope import Decoder
from pipeline.errors import BadRecord
from pipeline.postgres import catalog, rows
from pipeline.postgres.connection import connect
from pipeline.projections.configuration import mapping_of
from pipeline.projections.lineage import OUTCOMES
from pipeline.stream.schema_registry import schema_source
from tests.support.registry import Registry
from tests.support.theirs import FLATTENED, NO_SCHEMA, drain, start_connector

pytestmark = pytest.mark.extra

TABLE = """CREATE TABLE outcomes (
    outcome_id text PRIMARY KEY, tenant_id text, status text DEFAULT 'pending',
    created_at timestamp, ended_at timestamptz, coarse timestamp(3), day date,
    cost numeric(8, 2), exact numeric, ratio real, "is done" boolean, tries bigint,
    plain json, data jsonb, tags text[], ids uuid[], counts int[], ignored bytea)"""
INSERT = """INSERT INTO outcomes SELECT %s || at, 'a', NULL, at::timestamp, at::timestamptz,
    date_trunc('milliseconds', at::timestamp), at::date, -12.50, 1234.5600, 0.1, true,
    9007199254740993, '{"b" : 1.10}', '{"n": {"deep": [1.50, "x"]}}', '{a,NULL,"é,"}',
    '{00000000-0000-4000-8000-000000000001}', '{1,NULL}', 'bytes' FROM unnest(%s::text[]) at"""
USUAL = ["2026-08-01 12:00:00.123", "1969-12-31 23:59:59.5"]
FINE = ["2026-08-01 12:00:00.123456"]
ENDLESS = ["infinity", "-infinity"]
FAR = ["9999-12-31 23:59:59.999", "0001-01-01"]
MAPPING = """
[tables.outcomes.columns]
status.default_means = "null"
created_at = { %(created)s }
[tables.outcomes.properties]
coarse = { type = "time", %(coarse)s }
day.type = "date"
cost = { type = "%(decimal)s", %(cost)s }
exact = { type = "%(decimal)s", %(exact)s }
ratio.type = "float"
done = { column = "is done", type = "boolean" }
tries.type = "integer"
plain.type = "json"
deep = { column = "data", path = "n.deep[0]", type = "decimal" }
tags.type = "list"
ids.type = "list"
counts.type = "list"
"""
SERDE = "io.apicurio.registry.serde"
AVRO = {
    "value.converter": "io.apicurio.registry.utils.converter.AvroConverter",
    "value.converter.apicurio.registry.auto-register": "true",
    "value.converter.apicurio.registry.dereference-schema": "true",
    "field.name.adjustment.mode": "avro",
}
# As Apicurio 3 by default: a content id of four bytes in front, and inner records as references.
AVRO_3 = AVRO | {
    "value.converter.apicurio.registry.dereference-schema": "false",
    "value.converter.apicurio.registry.headers.enabled": "false",
    "value.converter.apicurio.registry.use-id": "contentId",
    "value.converter.apicurio.registry.id-handler": f"{SERDE}.Legacy4ByteIdHandler",
}
WITHOUT_SCHEMA = {
    "created": 'sent_as = "microseconds"',
    "coarse": 'sent_as = "milliseconds"',
    "cost": 'sent_as = "bytes", scale = 2',
}


@pytest.mark.parametrize(
    ("times", "decimals", "shape", "values"),
    [
        ("adaptive", "precise", NO_SCHEMA, USUAL + FINE + ENDLESS + FAR),
        ("adaptive", "precise", AVRO, USUAL + FINE + ENDLESS + FAR),
        ("adaptive_time_microseconds", "precise", {}, USUAL + FINE + ENDLESS + FAR),
        ("microseconds", "string", FLATTENED, USUAL + FINE + ENDLESS + FAR),
        ("isostring", "double", {}, USUAL + FINE + ENDLESS + FAR),
        ("structured", "string", {}, USUAL + FINE + ENDLESS + FAR),
        # Debezium cannot send finer times in the one mode, or farther ones in the other.
        ("connect", "precise", {}, USUAL + ENDLESS + FAR),
        ("nanoseconds", "double", AVRO_3, USUAL + FINE + ENDLESS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_mode_gives_the_properties_that_postgres_gives(bare, times, decimals, shape, values):
    said = dict.fromkeys(("created", "coarse", "cost", "exact"), "formerly = []")
    said |= {"decimal": "float" if decimals == "double" else "decimal"}
    bare.use(MAPPING % (said | (WITHOUT_SCHEMA if shape is NO_SCHEMA else {})))
    bare.sql(TABLE)
    bare.sql(INSERT, "snapshot ", values)
    with ExitStack() as stack:
        config = {"time.precision.mode": times, "decimal.handling.mode": decimals} | shape
        if shape in (AVRO, AVRO_3):
            bare.stack.add_avro_converter()
            registry = stack.enter_context(Registry())
            config["value.converter.apicurio.registry.url"] = registry.apicurio
            url = registry.apicurio3 if shape is AVRO_3 else registry.apicurio
            bare.use(LINEAGE_SCHEMA_REGISTRY_URL=url)
        (topic,) = start_connector(bare, config, ["outcomes"], partitions=1)
        bare.sql(INSERT, "stream ", values)
        drain(bare)
        mapping = mapping_of(bare.settings)
        decoder = Decoder(mapping, schema_source(bare.settings), ours=False)
        streamed = projected(decoder.read(record).after for record in bare.consume(topic))
        assert shape is not AVRO_3 or any(registry.references.values())
    with connect(bare.settings) as postgres:
        source = catalog.external_tables(postgres, mapping, [topic])["outcomes"]
        assert streamed == projected(rows.scan(postgres, source))

    assert len(streamed) == 2 * len(values)
    numbers = (-12.5, 1234.56) if decimals == "double" else ("-12.5", "1234.56")
    assert streamed["stream infinity"] == {
        "outcome_id": "stream infinity",
        "tenant_id": "a",
        "created_at": 253402300799999999,
        "ended_at": 253402300799999999,
        "coarse": "9999-12-31T23:59:59.999999Z",
        "day": "9999-12-31",
        "cost": numbers[0],
        "exact": numbers[1],
        "ratio": 0.1,
        "done": True,
        "tries": 9007199254740993,
        "plain": '{"b" : 1.10}',
        "deep": "1.5",
        "tags": ["a", "é,"],
        "ids": ["00000000-0000-4000-8000-000000000001"],
        "counts": [1],
    }


def projected(found):
    def properties(row):
        try:
            return OUTCOMES.element(row).properties
        except BadRecord as bad:
            return str(bad)

    return {row["outcome_id"]: properties(row) for row in found}
