"""What an older release stored opens whole, and what a newer one stored is refused."""

import json
import uuid

from psycopg import sql

from pipeline.changes.routing import routing_values
from pipeline.memory import Memory
from pipeline.postgres import migrations
from tests.support.waiting import until

# As the first release wrote them. Never bring these up to date: users' graphs hold them.
CHECKPOINT = (
    "_lineage complete_through format id mark next_offset partition partitions pipeline snapshot "
    "source streaks topic topic_id"
)
LETTER = {
    "_lineage": True,
    "format": 1,
    "id": "0123456789abcdef",
    "code": "unknown-relation",
    "reason": "The relation 'x' is not one of invoked, contributed-to, escalated-to, governed-by.",
    "failed_at": 1785542400000000,
    "table": "agent_lineage_links",
    "key": "7",
    "row": "agent_lineage_links/7",
    "tenant": "a",
    "outcomes": ["o1"],
    "state": "open",
    "topic_id": "gone",
    "partition": 1,
    "offset": 5,
    "copy_partition": 0,
    "copy_offset": 0,
}
REPAIR = {
    "_lineage": True,
    "format": 1,
    "id": "fedcba9876543210",
    "repair": json.dumps({"reason": "old", "table": "outcomes", "keys": ["o1"], "tenant": None}),
    "requests": 1,
    "held_at": 0,
    "due": 0,
    "unstamped": 0,
    "lease_until": 0,
}


def marks_as_they_were(pipeline, partitions, *_):
    insert = sql.SQL("INSERT INTO lineage.marks VALUES ({}, {}, {}, {});")
    source = str(uuid.uuid4())
    return [insert.format(pipeline, *row, source) for row in enumerate(routing_values(partitions))]


def test_an_older_schema_checkpoints_and_dead_letters_open_whole(bare, monkeypatch):
    bare.create_loose_tables()
    older = {version: file for version, file in migrations._files().items() if version < 5}
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "_files", lambda: older)
        patch.setattr(migrations.marks, "layout_statements", marks_as_they_were)
        bare.setup()
    bare.fill(40)
    bare.link("planner", "search", "depends-on", source_type="agent", target_type="tool")
    bare.catch_up()  # workers are upgraded before the schema is
    at = bare.checkpoints()
    bare.cypher("MATCH (tool:Tool) REMOVE tool.name")
    bare.cypher(
        """MATCH (c:LineageCheckpoint) UNWIND [key IN keys(c) WHERE NOT key IN $kept] AS key
        REMOVE c[key]""",
        kept=CHECKPOINT.split(),
    )
    bare.cypher("CREATE (l:LineageDeadLetter) SET l = $letter", letter=LETTER)
    headers = {"lineage.format": "1", "lineage.id": LETTER["id"]}
    bare.produce(b"as it was", topic=bare.letter_topic, headers=headers)

    assert "lineage.tokens" in " ".join(bare.setup("--json").json["sql"])
    assert [(letter["id"], letter["key"]) for letter in bare.letters()] == [(LETTER["id"], "7")]
    assert "as it was" in bare.ok("dlq", "show", LETTER["id"]).out
    bare.outcome("new")
    lines = [json.loads(line) for line in bare.catch_up().log.splitlines()]
    assert {one["partition"]: one["offset"] for one in lines if one["event"] == "projecting"} == at
    bare.assert_graph_equals_rows()

    bare.cypher("CREATE (r:LineageRepair) SET r = $repair", repair=REPAIR)
    assert bare.idle_status()["repairs"][0]["scope"] == "1 row(s) of outcomes"
    for label, what, command in [
        ("LineageDeadLetter", "dead letters", ["dlq", "show", LETTER["id"]]),
        ("LineageRepair", "queued repairs", ["status"]),
        ("LineageCheckpoint", "checkpoints", ["run"]),
    ]:
        bare.cypher(f"MATCH (n:{label}) SET n.format = 2")
        refused = bare.cli(*command)
        assert refused.code == 2
        assert f"{what} have format 2" in refused.out + refused.err
    bare.sql("INSERT INTO lineage.migrations (version, name) VALUES (999, 'future')")
    for command in "run", "verify", "serve":
        assert "SQL schema has version 999" in bare.cli(command).err


def test_memory_that_was_stored_with_a_user_becomes_private_and_keeps_its_ids(bare, monkeypatch):
    older = {version: file for version, file in migrations._files().items() if version != 13}
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "_files", lambda: older)
        bare.setup("--memory")
    bare.sql(
        """INSERT INTO lineage.memory_users VALUES ('a', 'ana');
        INSERT INTO lineage.memory_conversations (tenant_id, session_id, user_id)
        VALUES ('a', 's1', 'ana')"""
    )
    fact = {"tenant_id": "a", "subject": "Ana", "predicate": "takes"}
    hers = bare.insert("lineage.memory_facts", "id", **fact, object="insulin", user_id="ana")
    anyones = bare.insert("lineage.memory_facts", "id", **fact, object="the insulin order")
    trace = bare.insert(
        "lineage.memory_traces", "id", tenant_id="a", session_id="s1", task="insulin"
    )
    assert "Run `lineage setup`" in bare.cli("verify").err
    bare.start_worker()  # before setup, as the changelog has it
    bare.insert("lineage.outcomes", "outcome_id", outcome_id="meanwhile", tenant_id="a")
    until(lambda: bare.node("meanwhile"))
    bare.setup()
    with Memory.open(bare.settings) as memory:
        recall = memory.reader("a", wait=120).recall
        found = {
            user: {
                str(hit.item.id)
                for hit in recall(
                    query="insulin", kinds=["fact", "trace"], user_identifier=f"a:{user}"
                ).hits
            }
            for user in ("ana", "ben")
        }
    assert found == {"ana": {hers, anyones, trace}, "ben": {anyones}}
