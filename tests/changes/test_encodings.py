import json
import uuid

import pytest
from confluent_kafka import Message
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.bookkeeping.checkpoints import Checkpoint
from pipeline.changes.avro_records import SchemaId, locate
from pipeline.changes.envelope import Decoder, Passed
from pipeline.changes.mapping import REFERENCE
from pipeline.changes.sent import Wire
from pipeline.errors import BadRecord, CannotRun, TryLater
from pipeline.projections.configuration import mapping_of
from pipeline.projections.lineage import OUTCOMES
from pipeline.settings import Settings
from pipeline.stream.schema_registry import schema_source
from pipeline.worker.fold.batch import Batch
from tests.support.events import event
from tests.support.registry import Registry
from tests.support.rig import free_port
from tests.support.samples import SCHEMAS, SHAPES, records_of

ROW = {"outcome_id": "x", "tenant_id": "a"}
TOPIC = "app.public.outcomes"


def known(schema_id):
    if str(schema_id.value) not in SCHEMAS:
        raise BadRecord("unknown-schema", "No such schema.")
    return [SCHEMAS[str(schema_id.value)]]


def decode(value, key=None, topic=TOPIC):
    data = value if value is None or type(value) is bytes else json.dumps(value).encode()
    return Decoder(REFERENCE, known, ours=False).decode(data, key, (), topic)


@pytest.mark.parametrize(
    ("value", "topic", "kind"),
    [
        ({"ts_ms": 1}, "__debezium-heartbeat.app", "heartbeat"),
        ({"status": "END", "id": "1", "event_count": 2}, "app.transaction", "transaction"),
        (event(None, "m"), "app.message", "message"),
        (event("invoices", "c", after={}), "app.changes", "unmapped"),
        ({"id": 1}, "app.public.invoices", "unmapped"),
        (None, "app.changes", "tombstone"),
    ],
)
def test_what_holds_nothing_for_us_is_passed_over_by_kind(value, topic, kind):
    assert decode(value, topic=topic).kind == kind


@pytest.mark.parametrize(
    ("source", "committed"),
    [({"table": "outcomes", "ts_ms": 5}, 5999), ({"ts_usec": 5, "snapshot": False}, 5)],
)
def test_older_envelopes_are_read(source, committed):
    change = decode({"op": "c", "after": ROW, "source": source})
    assert (change.table, change.after, change.committed_at) == ("outcomes", ROW, committed)


def test_a_flattened_row_may_have_columns_named_like_an_envelopes():
    row = ROW | {"op": "c", "source": "web", "schema": None, "payload": "{}", "status": "END"}
    assert decode(row).after == row


@pytest.mark.parametrize(
    ("value", "topic", "reason"),
    [
        (ROW, "renamed", "no table has topic = 'renamed'"),
        (ROW | {"__table": "outcomes"}, "all", "deletes are lost"),
        (event("outcomes", "d", ROW, schema="archive"), "all", "which schema's table is meant"),
        (None, TOPIC, "key does not name its columns"),
        (records_of("routed-avro")[0]["value"] + b"\0", TOPIC, "does not fit the schema 2"),
    ],
)
def test_what_cannot_be_read_safely_says_why(value, topic, reason):
    with pytest.raises(BadRecord, match=reason):
        decode(value, b'"x"', topic)


def test_a_table_of_the_same_name_in_another_schema_is_not_ours():
    decoder = Decoder(mapping_of(Settings(tables={"outcomes": {"schema": "app"}})), ours=False)
    assert decoder.decode(event("outcomes", "c", after=ROW, schema="app")).after == ROW
    other = decoder.decode(event("outcomes", "c", after=ROW, schema="staging"))
    assert other == Passed("unmapped", "outcomes")


def test_the_schemas_id_is_found_in_each_framing_and_headers_come_first():
    guid, framed = uuid.uuid4(), b"\0\0\0\0\x07 and so on"
    assert locate(framed, [], "value") == (SchemaId("framed", 7), 5)
    assert locate(bytes(8) + b"\x07.", [], "value") == (SchemaId("framed", 7), 9)
    for name, value, wanted in [
        ("apicurio.value.globalId", bytes(7) + b"\x02", ("globalId", 2)),
        ("apicurio.value.contentId", bytes(3) + b"\x02", ("contentId", 2)),
        ("__value_schema_id", b"\x01" + guid.bytes, ("guid", str(guid))),
    ]:
        assert locate(framed, [(name, value)], "value") == (SchemaId(*wanted), 0)
        assert locate(b"{}", [(name, value)], "key") is None


@pytest.mark.parametrize(
    ("means", "postgres", "status", "repairs"),
    [
        (None, None, None, 0),
        (None, "x", "pending", 1),
        ("null", "x", None, 0),
        ("default", None, "pending", 0),
    ],
)
def test_a_default_that_may_stand_for_null(means, postgres, status, repairs):
    tables = {"outcomes": {"columns": {"status": {"default_means": means}}}}
    given_settings = Settings(topics={TOPIC}, postgres_url=postgres, tables=tables)
    mapping = mapping_of(given_settings)
    messages = [Message(**r) for r in records_of("routed-avro") if b"pending" in r["value"]]
    decoder = Decoder(mapping, known, ours=False)
    batch = Batch(messages, Checkpoint(0), given_settings, mapping, decoder=decoder)
    assert batch.edits.puts[OUTCOMES]["quote"].properties.get("status") == status
    assert len(batch.repairs) == repairs


def test_a_tables_name_beats_another_tables_pattern():
    tables = {
        "outcomes": {"table": "runs", "also_named": "runs_*"},
        "links": {"table": "runs_edges"},
    }
    mapping = mapping_of(Settings(tables=tables))
    for table, ours in ("runs_edges", "agent_lineage_links"), ("runs_2026", "outcomes"):
        assert mapping.find("public", table).name == mapping.of_topic(f"a.b.{table}").name == ours


def test_a_default_is_doubted_under_the_name_that_avro_gives_its_column():
    tables = {"outcomes": {"columns": {"status": "Run Status"}}}
    table = mapping_of(Settings(tables=tables)).by_name["outcomes"]
    assert "status" in table.doubtful({"Run_Status": "ok"}, Wire(defaults={"Run_Status": "ok"}))


def fold(*pairs, **settings):
    messages = [
        Message(
            topic=TOPIC,
            partition=0,
            offset=at,
            key=json.dumps(key).encode(),
            value=json.dumps(value).encode(),
        )
        for at, (key, value) in enumerate(pairs)
    ]
    return Batch(messages, Checkpoint(0), Settings(topics={TOPIC}, **settings), REFERENCE)


def test_a_delete_under_a_wider_key_may_be_a_move_and_is_checked():
    deleted, key = ROW | {"__deleted": "true"}, {"outcome_id": "x"}
    assert fold((key, deleted), postgres_url="x").repairs == []
    wide = key | {"created_at": 1}
    assert [r.keys for r, _ in fold((wide, deleted), postgres_url="x").repairs] == [("x",)]
    assert "can be lost" in fold((wide, deleted)).warnings.pop()[0]


def test_a_second_snapshot_of_flattened_rows_is_noticed():
    batch = fold(*[(None, ROW | {"__op": "r", "__lsn": lsn}) for lsn in (1, 1, 2)])
    assert [repair.reason for repair, _ in batch.repairs] == ["the connector took another snapshot"]


def test_a_tenant_that_may_be_null_is_nobodys():
    field = {"field": "tenant_id", "type": "string", "optional": True, "default": "a"}
    batch = fold((None, {"schema": {"fields": [field]}, "payload": ROW}))
    assert (batch.edits.puts[OUTCOMES], batch.failures[0][1].code) == ({}, "needs-schema")


def source_at(url, **more):
    return schema_source(Settings(schema_registry_url=url, **more))


def test_each_registry_is_asked_in_its_own_way_and_each_schema_once():
    with Registry(SCHEMAS, login="secret") as registry:
        address = registry.url.replace("secret@", "")
        for path, wanted, ids in [
            ("", SchemaId("framed", 2), None),
            ("/apis/registry/v2/", SchemaId("framed", 102), None),
            ("/apis/registry/v2", SchemaId("framed", 2), "content"),
            ("/apis/registry/v3", SchemaId("framed", 2), None),
            ("/apis/registry/v3", SchemaId("globalId", 102), None),
            ("/apis/ccompat/v7", SchemaId("globalId", 102), None),
        ]:
            source = source_at(
                address + path, schema_registry_token="secret", schema_registry_ids=ids
            )
            assert source(wanted) == [SCHEMAS["2"]]

        # The same schema, with its source block as a reference.
        envelope = json.loads(json.dumps(SCHEMAS["2"]))
        registry.schemas[50] = envelope["fields"][2]["type"]
        envelope["fields"][2]["type"] = "io.debezium.connector.postgresql.Source"
        registry.schemas[2], registry.references[2], registry.asked = envelope, [50], []
        decoder = Decoder(REFERENCE, source_at(address, schema_registry_token="secret"))
        for _ in range(2):
            assert (
                decoder.decode(records_of("routed-avro")[0]["value"]).after["source_id"] == "plan"
            )
        assert registry.asked == ["/schemas/ids/2", "/subjects/s/versions/50?deleted=true"]


def test_only_a_schema_that_the_registry_lacks_is_the_records_fault():
    wanted = SchemaId("framed", 99)
    with Registry(login="user:secret/[#]@") as registry:
        for url, error, words in [
            (registry.url, BadRecord, "has no schema 99"),
            (registry.url.replace("secret", "wrong"), CannotRun, "refused us"),
            (f"{registry.url}/elsewhere", CannotRun, "not as a schema registry does"),
            (f"http://user:secret@127.0.0.1:{free_port()}", TryLater, "does not answer"),
            ("no/such/folder", CannotRun, "a folder that exists"),
        ]:
            with pytest.raises(error, match=words) as raised:
                source_at(url)(wanted)
            assert "secret" not in str(raised.value)
    record = records_of("per-table-avro-headers")[0]
    with pytest.raises(CannotRun, match="LINEAGE_SCHEMA_REGISTRY_URL is not set"):
        Decoder(REFERENCE).decode(record["value"], None, record["headers"])


TYPES = ("text", "integer", "float", "decimal", "boolean", "time", "date", "json", "list")
EVERY_TYPE = {
    "columns": {"status": {"column": "payload", "path": "a.0"}, "workflow_id": ["cost", "status"]},
    "properties": {f"as_{type_}": {"column": "cost", "type": type_} for type_ in TYPES},
}
REAL = [record for shape in SHAPES for record in records_of(shape)]
junk = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text("019.-+eTZ:=[]{}a", max_size=12),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["scale", "value", "year", "specialValue", "fields"]), inner
        )
    ),
    max_leaves=4,
)


@st.composite
def damaged(draw):
    """A real record with some bytes changed, any bytes, or a row with any values."""
    record = dict(draw(st.sampled_from(REAL)))
    part = draw(st.sampled_from(["value", "value", "key"]))
    data = record[part] or b""
    start = draw(st.integers(0, len(data)))
    changed = data[:start] + draw(st.binary(max_size=12)) + data[start + draw(st.integers(0, 4)) :]
    columns = st.sampled_from(["cost", "payload", "created_at", "__table", "__deleted", "__op"])
    rows = st.dictionaries(columns, junk).map(lambda more: json.dumps(ROW | more).encode())
    record[part] = draw(st.just(changed) | st.binary() | rows)
    return record


@settings(max_examples=300)
@given(
    st.lists(damaged(), min_size=1, max_size=8), st.sampled_from([{}, EVERY_TYPE]), st.booleans()
)
def test_any_bytes_give_a_change_or_a_dead_letter(records, outcomes, external):
    given_settings = Settings(
        topics={TOPIC} if external else set(), postgres_url="x", tables={"outcomes": outcomes}
    )
    mapping = mapping_of(given_settings)
    messages = [Message(**record | {"offset": at}) for at, record in enumerate(records)]
    decoder = Decoder(mapping, known, ours=not external)
    batch = Batch(messages, Checkpoint(0), given_settings, mapping, decoder=decoder)
    assert batch.counts.total() == batch.checkpoint.next_offset == len(records)
    assert all(rejection.row_id for _, rejection in batch.failures)
