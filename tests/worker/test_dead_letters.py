"""Bad input becomes a dead letter, the rest goes through, and `lineage dlq` deals with it."""

import base64
import secrets

import pytest

from pipeline.limits import ID_CHARACTERS, JSON_DEPTH, RECORD_BYTES, TEXT_CHARACTERS
from tests.support.events import event


def nested(depth):
    return "[" * depth + "]" * depth


def copies(rig, letter):
    return [
        record
        for record in rig.consume(rig.letter_topic)
        if dict(record.headers())["lineage.id"] == letter["id"].encode()
    ]


@pytest.fixture
def summary_index(live):
    """With this, Neo4j refuses a summary that is within our own limit."""
    live.cypher("CREATE INDEX theirs IF NOT EXISTS FOR (n:Outcome) ON (n.summary)")
    live.cypher("CALL db.awaitIndexes()")
    yield
    live.cypher("DROP INDEX theirs IF EXISTS")


def test_a_record_that_is_not_json_keeps_its_bytes_its_origin_and_a_reason(live):
    live.produce(b"\xff not json", partition=1, key=b"its key", headers={"theirs": "kept"})
    live.outcome("after")
    live.converges()
    (letter,) = live.letters()
    (copy,) = copies(live, letter)
    headers = {name: value.decode() for name, value in copy.headers()}
    assert (copy.key(), copy.value()) == (b"its key", b"\xff not json")
    assert headers.pop("lineage.reason").startswith("The record is not JSON")
    offset = int(headers.pop("lineage.origin.offset"))
    assert live.consume(live.topic, 1)[offset].value() == b"\xff not json"
    assert headers == {
        "theirs": "kept",
        "lineage.format": "1",
        "lineage.id": letter["id"],
        "lineage.code": "not-json",
        "lineage.origin.topic": live.topic,
        "lineage.origin.partition": "1",
    }
    shown = live.ok("dlq", "show", letter["id"], "--json").json
    assert base64.b64decode(shown["record"]["value_base64"]) == b"\xff not json"
    assert "names no row" in live.cli("dlq", "retry", letter["id"]).out


def test_each_kind_of_bad_row_is_named_and_the_good_ones_go_through(live):
    live.sql("BEGIN")
    live.outcome("good")
    live.outcome("no tenant", None)
    live.outcome("empty tenant", "")
    live.outcome("k" * 9000)
    live.outcome("long flow", correlation_id="f" * 9000)
    live.outcome("far future", created_at="12000-01-01Z")
    live.outcome("huge", summary=secrets.token_urlsafe(20_000_000))
    fifth = live.link("good", "x", "caused")
    endless = live.link("good", None)
    agent = live.link("good", "x", source_type="agent")
    deep = live.link("good", "x", context=nested(JSON_DEPTH + 1))
    wide = live.link("good", "x", context={"blob": "x" * 20_000_000})
    live.outcome("good too")
    live.sql("COMMIT")
    live.wait()
    assert [node["outcome_id"] for node in live.graph()[0]] == ["good", "good too"]
    letters = live.letters()
    assert {letter["key"]: letter["code"] for letter in letters} == {
        "no tenant": "no-tenant",
        "empty tenant": "no-tenant",
        "k" * 9000: "too-large",
        "long flow": "too-large",
        "far future": "bad-value",
        "huge": "too-large",
        fifth: "unknown-relation",
        endless: "missing-value",
        agent: "bad-ends",
        deep: "too-deep",
        wide: "too-large",
    }
    # Read straight from Postgres, the same rows fail for the same reasons.
    findings = live.cli("verify", "--json").json["findings"]
    assert {(f["dead_letter"], f["reason"]) for f in findings} == {
        (letter["id"], letter["reason"]) for letter in letters
    }


def test_values_at_the_limits_go_through(live):
    key = "🙂" * ID_CHARACTERS
    live.outcome("x", correlation_id=key, summary="🙂" * TEXT_CHARACTERS)
    live.link(key, "x", context=f'{{"a": {nested(JSON_DEPTH - 1)}}}')
    live.converges()
    assert live.letters() == []


def test_a_row_that_turns_bad_leaves_the_graph_and_a_good_version_resolves_its_letter(live):
    live.link("x", "y")
    live.wait()
    live.sql("UPDATE agent_lineage_links SET relation = 'caused'")
    live.wait()
    assert live.graph() == ([], [])
    assert len(live.letters()) == 1
    live.sql("UPDATE agent_lineage_links SET relation = 'invoked'")
    live.converges()
    assert live.letters() == []
    assert [letter["state"] for letter in live.letters("--state", "all")] == ["resolved"]


def test_a_value_that_neo4j_refuses_is_found_by_halving_and_can_be_retried(live, summary_index):
    live.sql(
        """INSERT INTO outcomes (outcome_id, tenant_id, summary) SELECT 'o' || i, 'a',
        CASE i WHEN 333 THEN repeat('x', 9000) END FROM generate_series(1, 500) i"""
    )
    live.wait()
    (letter,) = live.letters()
    assert (letter["key"], letter["code"]) == ("o333", "refused")
    assert len(copies(live, letter)) == 1
    assert len(live.graph()[0]) == 499
    printed = live.cli("verify").out
    assert "unprojectable row o333 of a in outcomes: Neo4j refused it" in printed
    assert "Findings: 1 unprojectable.\n" in printed
    assert live.cli("dlq", "retry", "--all").code == 1

    live.cypher("DROP INDEX theirs")
    assert "Resolved 1 of 1" in live.ok("dlq", "retry", letter["id"]).out
    live.converges()


def test_retry_reads_postgres_so_an_old_record_cannot_overwrite_a_newer_row(live):
    live.outcome("x", status="newer")
    live.wait()
    (row,) = live.sql("SELECT * FROM outcomes")
    stale = row | {"status": "older", "created_at": "nonsense"}
    live.produce(event("outcomes", "u", stale, stale), partition=1)
    live.wait()
    assert live.node("x") is None
    live.ok("dlq", "retry", "--tenant", "a")
    assert live.node("x")["status"] == "newer"


def test_a_record_too_large_to_copy_leaves_a_pointer(live):
    live.configure_topic(live.letter_topic, "max.message.bytes", 10_000)
    try:
        live.produce(b"x" * 50_000, b"small", partition=2)
        live.wait()
    finally:
        live.configure_topic(live.letter_topic, "max.message.bytes", RECORD_BYTES + 65_536)
    large, small = (
        live.ok("dlq", "show", letter["id"], "--json").json
        for letter in sorted(live.letters(), key=lambda letter: letter["offset"])
    )
    assert (large["record"]["status"], small["record"]["text"]) == ("pointer", "small")
    assert len(live.consume(live.topic, large["partition"])[large["offset"]].value()) == 50_000


def test_letters_are_grouped_by_reason_and_filtered(live):
    live.outcome("orphan", None)
    live.link("x", "y", "caused", tenant="a")
    live.link("x", "y", "\x1b[31mred", tenant="b")
    live.wait()
    text = live.ok("dlq", "list").out
    assert "unknown-relation: 2 dead letters\nWhat to do: Use one of the four relations" in text
    assert "\x1b" not in text
    assert [letter["tenant"] for letter in live.letters("--tenant", "b")] == ["b"]
    assert [letter["key"] for letter in live.letters("--table", "outcomes")] == ["orphan"]
    assert len(live.letters("--reason", "unknown-relation", "--since", "1h")) == 2
    assert live.letters("--until", "1h") == live.letters("--since", "2999-01-01") == []
    assert live.cli("dlq", "show", "nothing").code == 1
    assert live.cli("dlq", "dismiss").code == 2


def test_a_bad_row_is_a_finding_until_dismissed_and_again_if_it_fails_otherwise(live):
    live.link("x", "y", "caused")
    live.wait()
    (finding,) = live.cli("verify", "--json").json["findings"]
    live.ok("dlq", "dismiss", finding["dead_letter"], "--note", "test data")
    assert live.ok("verify", "--json").json["dismissed"] == 1
    assert live.letters() == []
    assert len(live.letters("--state", "dismissed")) == 1
    assert live.sql("SELECT note FROM lineage.dismissals") == [{"note": "test data"}]

    live.sql("UPDATE agent_lineage_links SET source_id = NULL")
    live.wait()
    assert live.cli("verify").code == 1
    assert len(live.letters()) == 1
