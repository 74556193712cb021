import json

import pytest

from tests.support.oracle import expected_graph
from tests.support.registry import Registry
from tests.support.samples import SCHEMAS, SHAPES, final_rows, records_of

COST = '[tables.outcomes.properties]\ncost = { type = "float", sent_as = "bytes", scale = 2 }'


def produce(rig, shape):
    """To topics of the rig's own, which it then reads with no access to Postgres or Connect."""
    records = records_of(shape)
    for record in records:
        record["topic"] = f"{rig.name}.app.{record['topic'].partition('.')[2]}"
        del record["offset"]
    topics = {record["topic"] for record in records}
    rig.create_topics(*topics)
    for record in records:
        rig.produce(record.pop("value"), **record)
    rig.use(COST, LINEAGE_TOPICS=",".join(topics), LINEAGE_POSTGRES_URL="", LINEAGE_CONNECT_URL="")


def test_there_are_six_shapes():
    assert len(SHAPES) == 6


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_graph_of_the_final_rows(bare, shape, tmp_path):
    produce(bare, shape)
    for number, schema in SCHEMAS.items():
        (tmp_path / f"{number}.avsc").write_text(json.dumps(schema))
    # A kept value comes from the same batch, or with batches of one from the graph.
    records = 1 if shape in ("per-table-flattened", "per-table-avro-headers") else 100
    bare.use(LINEAGE_SCHEMA_REGISTRY_URL=str(tmp_path), LINEAGE_BATCH_RECORDS=str(records))
    bare.setup()
    log = bare.catch_up().log
    assert bare.graph() == expected_graph(*final_rows())
    # Apicurio's converter has written 'pending' for a NULL.
    assert ("Where status is its column's default" in log) == ("avro" in shape)
    assert ("null-default" in bare.cli("doctor").out) == ("avro" in shape)
    assert bare.letters("--state", "all") == []


def test_a_registry_outage_is_waited_out_and_a_missing_schema_is_mended_by_a_replay(bare):
    produce(bare, "routed-avro")
    with Registry(SCHEMAS, login="user:secret") as registry:
        bare.use(LINEAGE_SCHEMA_REGISTRY_URL=registry.url)
        bare.setup()
        newest, registry.failure = registry.schemas.pop(5), 503
        worker = bare.start_worker()
        worker.says("registry answered 503")
        assert (bare.letters(), bare.graph()) == ([], ([], []))

        registry.failure = None
        bare.wait()
        assert {letter["code"] for letter in bare.letters()} == {"unknown-schema"}
        registry.schemas[5] = newest
        bare.ok("replay", "--from", "earliest")
        bare.wait()
    assert (bare.letters(), bare.graph()) == ([], expected_graph(*final_rows()))
    assert "secret" not in worker.log
