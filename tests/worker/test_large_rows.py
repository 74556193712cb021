"""No row that Postgres accepts stops the connector. It arrives whole, or as a dead letter."""

import os
import subprocess
from unittest import mock

import pytest

from pipeline.limits import ID_CHARACTERS, TEXT_CHARACTERS
from pipeline.local import connect, kafka
from pipeline.local.jvm import Jvm
from tests.support.restarting import restarted
from tests.support.waiting import until

MIB = 1024 * 1024
EMOJI = "🙂" * 750_000
TEXTS = [f"text{n}" for n in range(20)]
WIDE = """[tables.outcomes.properties]
tags.type = "list"
counts.type = "list"
hundreds.type = "decimal"
inner = { column = "payload", path = "a" }
""" + "".join(
    [*(f'{name} = "{name}"\n' for name in TEXTS), *(f'n{n}.type = "decimal"\n' for n in range(4))]
)
CAP = """
import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;

public class Cap implements org.apache.kafka.server.policy.CreateTopicPolicy {
    public void validate(RequestMetadata topic) {
        if (Integer.parseInt(topic.configs().getOrDefault("max.message.bytes", "0")) > 8388608)
            throw new PolicyViolationException("max.message.bytes is over 8388608");
    }
    public void configure(Map<String, ?> given) {}
    public void close() {}
}"""


def state(rig):
    return [task["state"] for task in rig.connect("GET", "/status").json()["tasks"]]


def record_emoji(rig, table="lineage.outcomes"):
    rig.insert(table, "outcome_id", outcome_id="emoji", tenant_id="a", summary=EMOJI)
    rig.sql(f"UPDATE {table} SET status = 'done' WHERE outcome_id = 'emoji'")
    rig.insert(table, "outcome_id", outcome_id="after", tenant_id="b")


def assert_emoji_arrives(rig):
    until(lambda: rig.node("after") or state(rig) == ["FAILED"])
    assert state(rig) == ["RUNNING"]
    rig.wait()
    node = rig.node("emoji")
    assert (node["status"], node["summary"] == EMOJI) == ("done", True)


def test_the_largest_rows_of_our_own_tables_arrive_whole(bare):
    bare.setup("--memory")
    bare.start_worker()
    record_emoji(bare)
    assert_emoji_arrives(bare)

    names = ["🙂" * 256] * 1000
    lists = dict.fromkeys(
        ("tools_allowed", "systems_allowed", "graph_scope"), "{" + ",".join(names) + "}"
    )
    bare.insert("lineage.agents", "agent_id", tenant_id="a", agent_id="x", **lists)
    bare.sql("UPDATE lineage.agents SET name = 'X'")
    attributes = {"a": "🙂" * 1_000_000}
    entity = {"tenant_id": "a", "type": "T", "name": "n", "folded_name": "n"}
    bare.insert("lineage.memory_entities", "id", **entity, attributes=attributes)
    bare.sql("UPDATE lineage.memory_entities SET aliases = '{m}'")
    for aliases in "ARRAY[repeat('x', 20000000)]", "'{{x,y},{z,w}}'":
        with pytest.raises(Exception, match="aliases_are_flat_and_within_limits"):
            bare.sql(f"UPDATE lineage.memory_entities SET aliases = {aliases}")
    bare.wait()
    assert bare.cypher("MATCH (n:Agent) RETURN n.name, n.graph_scope") == [("X", names)]
    assert bare.ok("verify", "--json").json["findings"] == bare.letters() == []


def test_a_wide_table_fits_into_an_adopted_topic_of_one_mebibyte(bare):
    bare.create_loose_tables()
    columns = [
        *(f"{name} {'varchar' if n % 2 else 'text'}" for n, name in enumerate(TEXTS)),
        *(f"n{n} numeric" for n in range(4)),
        *("tags text[]", "counts int[]", "hundreds numeric(5, -2)", "unmapped bytea DEFAULT ''"),
    ]
    bare.sql("ALTER TABLE outcomes " + ", ".join(f"ADD {column}" for column in columns))
    bare.on_server(f"ALTER DATABASE {bare.name} SET bytea_output = escape")
    bare.use(WIDE)
    bare.create_topics(bare.topic)
    assert int(bare.topic_config(bare.topic)["max.message.bytes"]) < MIB + 100
    wide = dict.fromkeys(TEXTS, "\x01" * 20_000) | {"payload": {"b": "x" * 900_000, "a": "last"}}

    long_list = "{" + ",".join(["x" * 600_000] * 2) + "}"

    def write(when):
        bare.outcome(f"{when} wide", **wide, hundreds=12_300, tags=long_list)
        bare.outcome(f"{when} texts", tags="{{x,y},{z,w}}")
        bare.outcome(f"{when} integers", counts="{{1,2},{3,4}}")
        bare.outcome(f"{when} nulls", counts="{NULL,NULL}")
        bare.outcome(f"{when} digits", **{f"n{n}": "1e131071" for n in range(4)})
        bare.agent(f"{when} agent", tools_allowed="{{x,y},{z,w}}")

    write("snapshot")
    bare.setup()
    bare.start_worker()
    write("stream")
    bare.sql("UPDATE outcomes SET status = 'done'")
    bare.wait()
    codes = {"texts": "bad-value", "integers": "bad-value", "digits": "too-large"}
    expected = {}
    for when in "snapshot", "stream":
        node = bare.node(f"{when} wide")
        assert [node[name] for name in TEXTS] == [wide[name] for name in TEXTS]
        assert (node["status"], node["inner"], node["hundreds"]) == ("done", "last", "12300")
        assert node["tags"] == ["x" * 600_000] * 2
        assert bare.node(f"{when} nulls")["counts"] == []
        expected |= {f"{when} {name}": code for name, code in codes.items()}
        expected[f"agent:a:{when} agent"] = "bad-value"
    assert {letter["key"]: letter["code"] for letter in bare.letters()} == expected
    assert (len(bare.graph()[0]), bare.cypher("MATCH (n:Agent) RETURN n")) == (4, [])
    assert "does not capture" not in bare.cli("doctor").out


@pytest.mark.parametrize(
    ("limit", "compression", "length"),
    [(MIB, "pglz", 200_000), pytest.param(8 * MIB, "lz4", 680_000, marks=pytest.mark.extra)],
)
def test_cuts_through_keys_and_emoji_leave_the_right_letters(fresh, limit, compression, length):
    fresh.sql(f"SET default_toast_compression = {compression}")
    fresh.configure_topic(fresh.topic, "max.message.bytes", limit)
    fresh.setup()
    fresh.start_worker()
    fresh.outcome("halved", status="good")
    fresh.wait()
    fresh.sql("UPDATE outcomes SET status = %s", "x" + "🙂" * 2 * ID_CHARACTERS)
    fresh.outcome("over", summary="x" * (TEXT_CHARACTERS + 1))
    key = "\x01" * length  # the index holds it compressed
    fresh.outcome("renamed")
    fresh.sql("UPDATE outcomes SET outcome_id = %s WHERE outcome_id = 'renamed'", key)
    fresh.sql("UPDATE outcomes SET tenant_id = 'b' WHERE outcome_id = %s", key)
    fresh.wait()
    assert fresh.graph() == ([], [])
    assert {(one["key"], one["tenant"], one["code"]) for one in fresh.letters()} == {
        ("halved", "a", "too-large"),
        ("over", "a", "too-large"),
        (key, "b", "too-large"),
    }
    fresh.cli("dlq", "retry", "--tenant", "b")  # whose mark holds the key
    fresh.sql("DELETE FROM outcomes")
    fresh.wait()
    assert fresh.letters() == []


def test_setup_revives_a_connector_that_a_row_has_stopped_and_claims_no_more(fresh):
    config = fresh.connect("GET", "/config").json()
    uncut = {key: value for key, value in config.items() if not key.startswith("column.truncate")}
    fresh.start_worker()
    fresh.wait()
    fresh.stop_connector()
    fresh.connect("PUT", "/config", uncut)
    record_emoji(fresh, "outcomes")
    fresh.connect("PUT", "/resume")
    until(lambda: state(fresh) == ["FAILED"])

    too_small = '{"producer.override.buffer.memory": 300000}'
    again = fresh.cli("setup", LINEAGE_CONNECTOR_OPTIONS=too_small)
    assert (again.code, "running" in again.out, "RecordTooLarge" in again.err) == (2, False, True)
    assert "running" in fresh.setup().out
    assert_emoji_arrives(fresh)

    fresh.configure_topic(fresh.topic, "max.message.bytes", 100_000)
    assert "Raise the topic's max.message.bytes" in fresh.cli("setup").err
    fresh.configure_topic(fresh.topic, "cleanup.policy", "compact")
    assert "is compacted" in fresh.cli("setup").err


@pytest.mark.extra
def test_a_connect_that_allows_no_overrides(bare):
    with restarted(bare.stack, connect, {"connector.client.config.override.policy": "None"}):
        config = bare.setup("--memory", "--json").json["connector"]
        assert not [key for key in config if key.startswith("producer.")]
        bare.start_worker()
        record_emoji(bare)
        assert_emoji_arrives(bare)
        assert bare.setup("--json").json["connector"] == config


@pytest.mark.extra
def test_a_broker_that_caps_a_topics_limit(bare, tmp_path):
    usual = Jvm.command

    def with_policy(jvm, *arguments):
        argv = usual(jvm, *arguments)
        at = argv.index("-cp") + 1
        (tmp_path / "Cap.java").write_text(CAP)
        javac = jvm.java_home / "bin" / "javac"
        subprocess.run([javac, "-cp", argv[at], tmp_path / "Cap.java"], check=True)
        return [*argv[:at], f"{argv[at]}{os.pathsep}{tmp_path}", *argv[at + 1 :]]

    with (
        mock.patch.object(Jvm, "command", with_policy),
        restarted(bare.stack, kafka, {"create.topic.policy.class.name": "Cap"}),
    ):
        bare.setup()
        for topic in bare.topic, bare.letter_topic:
            assert bare.topic_config(topic)["max.message.bytes"] == str(8 * MIB)
        bare.start_worker()
        record_emoji(bare)
        assert_emoji_arrives(bare)
