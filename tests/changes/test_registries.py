"""Where registries differ. The stand-in answers as their sources do."""

import copy
import uuid

import pytest

from pipeline.changes.avro_records import locate
from pipeline.changes.envelope import Decoder
from pipeline.changes.mapping import REFERENCE
from pipeline.errors import BadRecord, TryLater
from pipeline.settings import Settings
from pipeline.stream.definition import definition
from pipeline.stream.schema_registry import schema_source
from tests.support.registry import Registry
from tests.support.samples import SCHEMAS, records_of

TOPIC = "app.public.outcomes"
RECORD = records_of("routed-avro")[0]["value"]
BODY = RECORD[locate(RECORD, [], "value")[1] :]
OTHER = {"type": "record", "name": "Other", "fields": [{"name": "n", "type": "int"}]}


def in_parts():
    """Schema 2 refers to 50 for its source block, and 50 to 51 for a type of its own."""
    envelope = copy.deepcopy(SCHEMAS["2"])
    source = envelope["fields"][2]["type"]
    envelope["fields"][2]["type"] = "io.debezium.connector.postgresql.Source"
    empty = {"type": "record", "namespace": "far", "name": "Empty", "fields": []}
    source["fields"].append({"name": "takes_no_bytes", "type": "far.Empty"})
    return {2: envelope, 50: source, 51: empty}


@pytest.fixture
def registry():
    with Registry(in_parts(), login="user:secret") as running:
        running.references = {2: [50], 50: [51]}
        yield running


def read(url, number=2, ids=None):
    source = schema_source(Settings(schema_registry_url=url, schema_registry_ids=ids))
    framed = b"\0" + number.to_bytes(4) + BODY
    return Decoder(REFERENCE, source, ours=False).decode(framed, topic=TOPIC).after["source_id"]


@pytest.mark.parametrize(
    ("version", "ids", "number"),
    [(3, None, 2), (3, "global", 102), (2, "content", 2), (2, None, 102)],
)
def test_apicurios_references_are_followed_by_either_id(registry, version, ids, number):
    assert read(f"{registry.url}/apis/registry/v{version}", number, ids) == "plan"


def test_a_reference_that_was_deleted_softly_is_read(registry):
    registry.deleted = {50, 51}
    assert read(registry.url) == "plan"


def test_an_id_and_its_references_are_those_of_the_subjects_context(registry):
    registry.staging, registry.schemas = registry.schemas, dict.fromkeys((2, 50, 51), OTHER)
    assert read(registry.url) == "plan"
    assert registry.asked[0] == f"/schemas/ids/2?subject={TOPIC}-value"


def test_one_id_may_be_two_schemas_in_two_topics():
    def source(wanted):
        return [SCHEMAS["2"] if wanted.subject == f"{TOPIC}-value" else OTHER]

    decoder = Decoder(REFERENCE, source, ours=False)
    assert decoder.decode(b"\0\0\0\0\x02\x02", topic="app.public.other").kind == "unmapped"
    assert decoder.decode(b"\0\0\0\0\x02" + BODY, topic=TOPIC).after["source_id"] == "plan"


def test_the_last_id_header_counts():
    old, new = uuid.uuid4(), uuid.uuid4()
    first, last = (("__value_schema_id", b"\x01" + guid.bytes) for guid in (old, new))
    apicurios = [("apicurio.value.contentId", number.to_bytes(8)) for number in (1, 2)]
    for headers, wanted, start in [
        ([first, last, ("other", b"x")], str(new), 0),
        ([first, *apicurios], 2, 0),
        ([first, ("__value_schema_id", b"\0\0\0\0\x09")], 9, 0),
        ([first, ("__value_schema_id", None)], 7, 5),
    ]:
        found, at = locate(b"\0\0\0\0\x07.", headers, "value")
        assert (found.value, at) == (wanted, start)


def test_a_missing_right_in_karapace_is_an_outage_and_an_unknown_id_is_not(registry):
    registry.readable = {}
    with pytest.raises(TryLater, match=f"subject {TOPIC}-value. Give our login the right"):
        read(registry.url)
    registry.readable[f"{TOPIC}-value"] = [2]
    with pytest.raises(TryLater, match="needs /subjects/s/versions/50"):
        read(registry.url)
    registry.readable["s"] = [50, 51]
    assert read(registry.url) == "plan"
    registry.deleted = {2}
    assert read(registry.url) == "plan"
    with pytest.raises(BadRecord, match="has no schema 99"):
        read(registry.url, 99)


@pytest.mark.parametrize("path", ["", "/apis/registry/v3"])
def test_a_missing_reference_is_not_the_records_fault(registry, path):
    del registry.schemas[51]
    with pytest.raises(TryLater, match=r"needs .*/versions/51"):
        read(registry.url + path)


@pytest.mark.parametrize("login", ["user:p%40ss@", ""])
def test_our_connector_has_the_login_where_either_converter_looks_for_it(login):
    settings = Settings(encoding="avro", schema_registry_url=f"http://{login}r/apis/registry/v3")
    postgres = dict.fromkeys(("host", "port", "user", "password", "database", "sslmode"), "x")
    config = definition(settings, postgres, [], 1)
    wanted = {
        f"value.converter.{prefix}.auth.{name}": value
        for prefix in ("apicurio", "apicurio.registry")
        for name, value in (("username", "user"), ("password", "p@ss"))
    }
    assert {k: v for k, v in config.items() if ".auth." in k} == (wanted if login else {})
