import base64
import gzip
import json
import re

import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from pipeline.errors import BadInput
from pipeline.local.story import SPANS
from pipeline.spans import decoded, files
from tests.support.spans import Story, as_request

PLAIN = SPANS.read_text()
MESSAGE = json_format.Parse(
    re.sub(r'(?<=Id":")\w+', lambda id_: base64.b64encode(bytes.fromhex(id_[0])).decode(), PLAIN),
    ExportTraceServiceRequest(),
)
NAMED = json_format.MessageToJson(MESSAGE)  # ids in base64, and enums by name


def halves():
    both = json.loads(PLAIN), json.loads(PLAIN)
    for request, part in zip(both, (slice(5, None), slice(5)), strict=True):
        del request["resourceSpans"][0]["scopeSpans"][0]["spans"][part]
    return both


LINES = "".join(json.dumps(half) + "\n" for half in halves())
OLD_TEMPO = NAMED.replace("resourceSpans", "batches").replace('"scope"', '"instrumentationLibrary"')
FORMS = {
    "protobuf": MESSAGE.SerializeToString(),
    "gzipped protobuf": gzip.compress(MESSAGE.SerializeToString()),
    "protobuf's JSON": NAMED.encode(),
    "protobuf's names": json_format.MessageToJson(
        MESSAGE, preserving_proto_field_name=True
    ).encode(),
    "an array": json.dumps(halves(), indent=2).encode(),
    "lines": LINES.encode(),
    "lines among logs": ('{"resourceLogs": [{}]}\n' + LINES).encode(),
    "lines from Windows": ("\ufeff" + LINES + "\n").replace("\n", "\r\n").encode(),
    "gzipped lines": gzip.compress(LINES.encode()),
    "one after another": "\n".join(json.dumps(half, indent=1) for half in halves()).encode(),
    "PowerShell's UTF-16": PLAIN.encode("utf-16"),
    "after a blank line": f"\n{PLAIN}".encode(),
    "the Collector's protobuf": MESSAGE.ByteSize().to_bytes(4) + MESSAGE.SerializeToString(),
    "Jaeger's third API": f'{{"result": {PLAIN.strip()}}}'.encode(),
    "Tempo": OLD_TEMPO.replace("scopeSpans", "instrumentationLibrarySpans").encode(),
    "Tempo's second API": f'{{"trace": {NAMED}, "metrics": {{}}}}'.encode(),
}


@pytest.fixture
def read(tmp_path):
    def reading(data):
        (tmp_path / "spans").write_bytes(data)
        return [*files.read(tmp_path / "spans")]

    return reading


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_spans(read, form):
    assert read(FORMS[form]) == [*files.read(SPANS)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "empty"),
        (b"trace_id,span_id\n", "neither OTLP's protobuf nor JSON"),
        (NAMED[:-40].encode(), r"line [\d,]+, column"),
        (b'{"data": [{"traceID": "1"}]}', "no resourceSpans"),
        (b"[" * 100_000, "nested too deeply"),
        (MESSAGE.SerializeToString()[:-5], "not an ExportTraceServiceRequest"),
        (MESSAGE.ByteSize().to_bytes(4) + MESSAGE.SerializeToString()[:-5], "ends within"),
        (gzip.compress(PLAIN.encode())[:-20], "cannot be read"),
        (PLAIN.replace("ada", "adä").encode("cp1252"), "not UTF-8"),
    ],
    ids=range(9),
)
def test_a_file_that_cannot_be_read_says_why(read, data, cause):
    with pytest.raises(BadInput, match=cause):
        read(data)


def test_an_array_goes_on_after_a_bad_request(read):
    bad, *rest = read(f'[{{"resourceSpans": 5}}, {PLAIN}]'.encode())
    assert (str(bad)[:10], rest) == ("Request 1:", [*files.read(SPANS)])


def test_a_file_may_hold_more_than_a_request(read):
    story = Story()
    for _ in range(decoded.SPANS + 2):
        story.span("n")
    assert len(read(json.dumps(as_request(story.spans)).encode())) == decoded.SPANS + 2


def test_import_stores_what_it_can_and_names_the_rest(fresh, tmp_path):
    good, torn = tmp_path / "good.pb", tmp_path / "torn.jsonl"
    good.write_bytes(FORMS["protobuf"])
    torn.write_text(json.dumps(as_request(Story().refund().spans)) + "\n" + PLAIN[:99])
    done = fresh.cli("import", good, torn, tmp_path / "none", "--tenant", "a", "--json")
    assert (done.code, done.json["rejected"], done.json["flows"]) == (1, 2, 2)
    assert len(fresh.sql("SELECT * FROM outcomes")) == done.json["stored"] == 27
    assert re.search("torn.jsonl: Line 2: .*none: .*No such file", str(done.json["problems"]))
    assert "Stored 19 spans of 1 flow" in fresh.ok("import", good, "--tenant", "a").out
    assert len(fresh.sql("SELECT * FROM outcomes")) == 27
