import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pipeline.errors import BadInput, Forbidden, NotFound
from pipeline.memory import AsyncCurator
from pipeline.memory.curator import WRITES
from pipeline.projections.memory import MEMORY_TABLES
from tests.support.memory import JUNE, MARCH, new_tenant, tell


def person(curator, name, user=None, **properties):
    return curator.upsert_entity(
        entity_type="Person",
        properties={"name": name, **properties},
        user_identifier=user and f"{curator.tenant}:{user}",
    )


def test_the_story_fills_every_table_and_the_graph_equals_them(rig, curator, rows):
    tell(curator)
    assert {f"memory_{name}" for name in rows()} == {t for t in MEMORY_TABLES if "journal" not in t}
    rig.wait()
    assert rig.letters() == []
    rig.ok("verify", "--tenant", curator.tenant)
    untenanted = """MATCH (n:LineageMemory) OPTIONAL MATCH (n)-[r]->(m)
        WITH * WHERE n.tenant_id IS NULL OR r IS NOT NULL
            AND NOT coalesce(r.tenant_id = n.tenant_id = m.tenant_id, false) RETURN n, r"""
    assert rig.cypher(untenanted) == []


def test_a_repeated_call_writes_nothing(curator, rows):
    user = f"{curator.tenant}:mira"
    story = tell(curator)
    calls = {
        "upsert_user": {"user_identifier": user, "attributes": {"plan": "free"}},
        "upsert_conversation": {"session_id": "s2", "title": "Two", "archive": True},
        "add_message": {"session_id": "s1", "role": "user", "content": "Again"},
        "mention": {"message_id": story.messages[0], "entity_id": story.acme},
        "upsert_entity": {
            "entity_type": "Event",
            "properties": {"name": "Kick-off", "seats": 4},
            "source_step_id": story.step,
            "relationships": [{"type": "AT", "target_type": "Location", "target": {"name": "Rio"}}],
        },
        "relate": {"source_id": story.acme, "target_id": story.oslo, "type": "LOCATED_IN"},
        "touch": {"step_id": story.second_step, "entity_id": story.oslo},
        "accept_duplicate": {"first_id": story.sarah, "second_id": story.sara},
        "add_fact": {"subject": "Oslo", "predicate": "is", "object": "cold"},
        "add_preference": {
            "user_identifier": user,
            "category": "contact",
            "preference": "chat",
            "supersedes": story.new,
        },
        "add_trace": {
            "session_id": "s1",
            "task": "More",
            "steps": [{"tool_calls": [{"tool_name": "x"}]}],
        },
        "add_step": {"trace_id": story.trace, "thought": "One more"},
        "record_tool_call": {"step_id": story.second_step, "tool_name": "x", "status": "pending"},
        "finish_tool_call": {"status": "timeout", "duration_ms": 5},
        "complete_trace": {"trace_id": story.trace, "success": False},
        "record_run": {"kind": "decay", "started_at": MARCH, "completed_at": JUNE},
        "record_read": {"kind": "get", "query": "Oslo"},
        "forget_entity": {"entity_id": story.oslo},
        "forget_subject": {"user_identifier": user},
    }
    assert set(calls) == set(WRITES) <= set(vars(AsyncCurator))
    for name, arguments in calls.items():
        before = rows()
        first = getattr(curator, name)(**arguments)
        after = rows()
        again = getattr(curator, name)(**arguments)
        assert before != after == rows(), name
        if name.startswith("forget"):
            assert (first.found, again.found) == (True, False)
        else:
            assert (again.id, again.merged) == (first.id, True), name
        if name == "record_tool_call":
            calls["finish_tool_call"]["call_id"] = first.id


def test_words_that_are_said_again_later_are_kept_unless_a_key_says_it_is_a_retry(curator, reader):
    def say(content, **more):
        return curator.add_message(session_id="s", role="user", content=content, **more)

    assert [say(text).merged for text in ("yes", "yes", "no", "yes")] == [False, True, False, False]
    assert [say("yes", key=key).merged for key in "aba"] == [False, False, True]
    with pytest.raises(BadInput, match=r"^key: was used before"):
        say("other", key="a")
    said = [message.content for message in reader.conversation(session_id="s").messages]
    assert said == ["yes", "no", "yes", "yes", "yes"]


def test_spellings_of_a_name_are_one_entity_and_properties_add_up(curator, reader):
    first = person(curator, "Zoë Ray", role="lead", desk=1, aliases=["Z"])
    again = curator.upsert_entity(
        entity_type=" person",
        properties={"name": " zoe\u0308  RAY", "desk": None, "floor": 2, "aliases": ["ZR"]},
    )
    assert (first.merged, again.merged, again.id) == (False, True, first.id)
    found = reader.entity(name="zr").entity
    assert (found.name, found.aliases) == ("Zoë Ray", ["Z", "ZR"])
    assert found.attributes == {"role": "lead", "floor": 2}
    strauss = person(curator, "Hans  Strauß").id
    assert reader.entity(name="HANS STRAUSS").entity.id == strauss


def test_facts_whose_objects_differ_in_case_are_two(curator):
    stored = [curator.add_fact(subject="a", predicate="is", object=link) for link in ("aB", "Ab")]
    assert [one.merged for one in stored] == [False, False]


def test_facts_about_an_alias_stay_while_another_entity_has_it(curator, rows):
    one, other = (person(curator, name, aliases=["Bob"]).id for name in ("Rob A", "Rob B"))
    curator.add_fact(subject="bob", predicate="likes", object="tea")
    curator.forget_entity(entity_id=one)
    assert "facts" in rows()
    curator.forget_entity(entity_id=other)
    assert rows() == {}


def test_a_reference_keeps_namesakes_apart_and_follows_a_new_name(curator, reader):
    one, other = (person(curator, "Lee", entity_ref=ref).id for ref in (1, "2"))
    assert one != other
    assert person(curator, "Lee Park", entity_ref="1").id == one
    assert reader.entity(id=one).entity.name == "Lee Park"


def test_concurrent_writers_make_one_entity_one_chain_and_true_counters(rig, curator, reader):
    trace = curator.add_trace(session_id="s", task="t").id

    def write(number):
        curator.add_message(session_id="s", role="user", content=f"m{number}")
        step = curator.add_step(trace_id=trace, thought=f"t{number}").id
        curator.record_tool_call(step_id=step, tool_name="tool", duration_ms=2)
        return person(curator, "Ana", **{f"k{number}": number})

    with ThreadPoolExecutor(6) as pool:
        stored = list(pool.map(write, range(24)))
    assert len({one.id for one in stored}) == 1
    assert [one.merged for one in stored].count(False) == 1
    assert len(reader.entity(name="Ana").entity.attributes) == 24
    assert rig.cypher(
        """MATCH (:Conversation {tenant_id: $t})-[:FIRST_MESSAGE]->()-[n:NEXT_MESSAGE*0..]->()
        MATCH (tool:Tool {tenant_id: $t}), (:ReasoningTrace {tenant_id: $t})-[s:HAS_STEP]->()
        RETURN max(size(n)), count(DISTINCT s.order), tool.total_calls, tool.total_duration_ms""",
        t=curator.tenant,
    ) == [(23, 24, 24, 48)]


def test_a_call_can_wait_until_it_is_readable(memory, tenant):
    stored = asyncio.run(
        memory.async_curator(tenant, wait=60).upsert_entity(
            user_identifier=f"{tenant}:mira", entity_type="Person", properties={"name": "Ana"}
        )
    )
    assert stored.readable
    assert memory.reader(tenant).entity(id=stored.id).entity.name == "Ana"


def test_a_forgotten_subject_leaves_only_what_others_gave(rig, curator, rows):
    story = tell(curator)
    person(curator, "Sara Kim", user="omar")
    rig.wait()
    curator.forget_subject(user_identifier=story.user)
    assert {table: len(left) for table, left in rows().items()} == {
        "users": 1,
        "entities": 1,
        "runs": 1,
    }
    rig.wait()
    left = """MATCH (n {tenant_id: $t})
        RETURN coalesce(n.name, n.identifier, n.kind), size([(n)--() | 1])"""
    assert set(rig.cypher(left, t=story.tenant)) == {
        ("Sara Kim", 0),
        (f"{story.tenant}:omar", 0),
        ("dedupe", 0),
    }
    rig.ok("verify", "--tenant", story.tenant)


def test_a_forgotten_entity_takes_its_edges_facts_and_preferences(rig, curator, reader, rows):
    story = tell(curator)
    rig.wait()
    curator.forget_entity(entity_id=story.sarah)
    assert not rows().keys() & {"facts", "preferences", "relations", "mentions"}
    assert reader.entity(id=story.acme).neighbours == []
    assert (
        rig.cypher("MATCH (n) WHERE n.memory_key ENDS WITH $id RETURN n", id=str(story.sarah)) == []
    )
    rig.ok("verify", "--tenant", story.tenant)


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


ENTITY = {"entity_type": "Person", "properties": {"name": "Ana"}}
MESSAGE = {"session_id": "s", "role": "user", "content": "Hi"}
FACT = {"subject": "a", "predicate": "b", "object": "c"}


@pytest.mark.parametrize(
    ("call", "arguments", "field"),
    [
        ("upsert_entity", ENTITY | {"properties": {}}, "properties.name"),
        ("upsert_entity", ENTITY | {"properties": {"name": "  "}}, "properties.name"),
        ("upsert_entity", ENTITY | {"properties": {"name": "x" * 257}}, "properties.name"),
        ("upsert_entity", ENTITY | {"properties": {"name": "a\0"}}, "properties.name"),
        ("upsert_entity", ENTITY | {"properties": {"name": "a", "x": "\ud800"}}, "properties"),
        ("upsert_entity", ENTITY | {"properties": {"name": "a", "x": nested(40)}}, "properties"),
        ("upsert_entity", ENTITY | {"properties": {"name": "a", "latitude": 1}}, "properties"),
        ("upsert_entity", ENTITY | {"user_identifier": "mira"}, "user_identifier"),
        ("upsert_entity", ENTITY | {"source_step_id": "one"}, "source_step_id"),
        ("upsert_entity", ENTITY | {"colour": "red"}, "colour"),
        ("add_message", MESSAGE | {"role": "robot"}, "role"),
        ("add_message", MESSAGE | {"content": "x" * 100_001}, "content"),
        ("add_message", MESSAGE | {"metadata": {"x": float("nan")}}, "metadata"),
        ("add_message", MESSAGE | {"metadata": {"x": "y" * 300_000}}, "metadata"),
        ("add_fact", FACT | {"confidence": 1.5}, "confidence"),
        ("add_fact", FACT | {"valid_from": JUNE, "valid_until": MARCH}, "valid_until"),
        ("add_trace", {"session_id": "s", "task": "t", "steps": [{}] * 101}, "steps"),
    ],
)
def test_bad_input_is_refused_by_name_and_stores_nothing(curator, rows, call, arguments, field):
    with pytest.raises(BadInput, match=f"^{field}: "):
        getattr(curator, call)(**arguments)
    assert rows() == {}


def test_a_call_that_fails_midway_stores_nothing(curator, rows):
    with pytest.raises(NotFound, match=r"^source_step_id: "):
        curator.upsert_entity(
            user_identifier=f"{curator.tenant}:mira", source_step_id=uuid.uuid4(), **ENTITY
        )
    assert rows() == {}


def test_no_row_can_name_another_tenants(rig, memory, curator):
    other = memory.curator(new_tenant())
    ours, theirs = person(curator, "Ana").id, person(other, "Ana").id
    with pytest.raises(NotFound, match=r"^target_id: "):
        curator.relate(source_id=ours, target_id=theirs, type="KNOWS")
    with pytest.raises(Forbidden, match=r"^user_identifier: "):
        curator.forget_subject(user_identifier=f"{other.tenant}:mira")
    assert not curator.forget_entity(entity_id=theirs).found
    with pytest.raises(psycopg.errors.ForeignKeyViolation):
        rig.insert(
            "lineage.memory_relations",
            "id",
            tenant_id=curator.tenant,
            source_id=ours,
            target_id=theirs,
            type="KNOWS",
        )


def test_the_largest_values_and_hostile_text_reach_the_graph_unchanged(rig, hybrid, tenant):
    name = "'}) DETACH DELETE n //`\"$x\\ \U0001f600"
    curator, text = hybrid.curator(tenant), "\U0001f600" * 100_000
    big = {"k": "\U0001f600" * 262_000}
    ids = [
        curator.upsert_entity(
            entity_type=type_, properties={"name": name, "description": text, **big}
        ).id
        for type_ in ("Outcome", name)
    ]
    step = {"thought": text, "action": text, "observation": text, "metadata": big}
    curator.add_trace(session_id=name, task=text, outcome=text, steps=[step])
    for id_ in ids:
        found = hybrid.reader(tenant, wait=60).entity(id=id_).entity
        assert (found.name, found.description, found.attributes) == (name, text, big)
    labels = rig.cypher("MATCH (n:Entity {tenant_id: $t}) RETURN labels(n)", t=tenant)
    assert [set(own) for (own,) in labels] == [{"Entity", "LineageMemory"}] * 2
    assert rig.letters() == []
    rig.ok("verify", "--tenant", tenant)
