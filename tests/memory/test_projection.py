"""Memory gets set-up, verify, repair, rebuild and dead letters as lineage does."""

import pytest

from pipeline.errors import NotFound
from pipeline.memory import Memory
from pipeline.projections.memory.indexes import NAMS
from tests.support.memory import WordCounts, answers, drop_schema, new_tenant, tell
from tests.support.rig import Rig

pytestmark = pytest.mark.extra


@pytest.fixture(scope="module")
def rig(stack):
    """Memory is added to a pipeline that runs, and that had none of it."""
    with Rig(stack) as rig:
        drop_schema(rig)
        rig.create_loose_tables()
        rig.setup()
        rig.start_worker()
        rig.fill(20)
        rig.wait()
        rig.before = {
            "tables": rig.sql("SELECT FROM pg_tables WHERE tablename LIKE 'memory%'"),
            "indexes": schema_names(rig) & {one.name for one in NAMS},
            "markers": rig.cypher("MATCH (m:SchemaMigration) RETURN m"),
            "captured": "memory" in rig.connect("GET", "/config").text,
        }
        with Memory.open(rig.settings) as memory, pytest.raises(NotFound, match="setup --memory"):
            memory.curator("a").upsert_user(user_identifier="a:mira")
        rig.setup("--memory")
        yield rig


@pytest.fixture
def story(rig, hybrid):
    told = tell(hybrid.curator(new_tenant()))
    rig.wait()
    return told


def schema_names(rig):
    return {name for (name,) in rig.cypher("SHOW INDEXES YIELD name")}


def test_only_the_flag_adds_memory_and_a_later_setup_keeps_it(rig, story):
    assert not any(rig.before.values())
    assert len(schema_names(rig) & {one.name for one in NAMS}) == 40
    assert rig.cypher("MATCH (m:SchemaMigration) RETURN count(m)") == [(2,)]
    config = rig.connect("GET", "/config").json()
    rig.setup()
    assert rig.connect("GET", "/config").json() == config
    assert "384 dimensions" in rig.cli("setup", "--memory", "--dimensions", "8").err
    rig.ok("doctor")
    rig.assert_graph_equals_rows()


def test_rebuild_and_replay_give_the_same_digests_and_answers(rig, hybrid, story):
    curator = hybrid.curator(story.tenant)
    curator.forget_entity(entity_id=story.oslo)
    curator.upsert_entity(entity_type="Organization", properties={"name": "Acme Corp", "size": 9})
    rig.wait()
    live = rig.digests(), answers(hybrid, story)

    rig.ok("replay", "--from", "earliest", "--wipe", "--yes")
    rig.wait()
    assert (rig.digests(), answers(hybrid, story)) == live

    rig.processes[0].stop()
    rig.wipe_neo4j()
    drop_schema(rig)
    assert (rig.digests("rebuild"), answers(hybrid, story)) == live
    assert len(schema_names(rig) & {one.name for one in NAMS}) == 40
    assert rig.cypher("MATCH (m:SchemaMigration) RETURN count(m)") == [(2,)]
    rig.start_worker()


def test_verify_finds_each_kind_of_damage_and_repairs_it(rig, story):
    own = {"t": story.tenant}
    clean = rig.ok("verify", "--json", "--tenant", story.tenant).json["tenants"]
    for damage in (
        "MATCH (n:Message {tenant_id: $t}) SET n.content = 'forged'",
        "MATCH (n:Fact {tenant_id: $t}) SET n.embedding = [1.0] + n.embedding[1..]",
        "MATCH (n:Location {tenant_id: $t}) SET n.location = point({latitude: 1, longitude: 1})",
        "MATCH (n:Person {tenant_id: $t}) REMOVE n:Person",
        "MATCH (n:Tool {tenant_id: $t}) SET n.total_calls = 9",
        "MATCH (n:ReasoningStep {tenant_id: $t}) DETACH DELETE n",
        "MATCH ()-[r:NEXT_MESSAGE|RELATED_TO {tenant_id: $t}]->() DELETE r",
        "MATCH (a)-[r:TOUCHED {tenant_id: $t}]->(b) CREATE (a)-[c:TOUCHED]->(b) SET c = r",
        """CREATE (:LineageMemory:Entity
            {memory_key: 'entity:' + $t + ':x', tenant_id: $t, name: 'Ghost', _lineage: true})""",
    ):
        rig.cypher(damage, **own)
        assert rig.cli("verify", "--tenant", story.tenant).code == 1, damage
        repaired = rig.ok("verify", "--repair", "--json", "--tenant", story.tenant)
        assert repaired.json["tenants"] == clean, damage


def test_what_nams_wrote_by_itself_is_left_alone(rig, story):
    theirs = "(n:Entity {id: 'theirs', name: 'Sarah Kim', name_key: 'sarah kim', tenant_id: $t})"
    rig.cypher(f"CREATE {theirs}", t=story.tenant)
    rig.ok("rebuild", "--tenant", story.tenant)
    with Memory.open(rig.settings, WordCounts()) as memory:
        reader = memory.reader(story.tenant)
        assert reader.entity(name="Sarah Kim", all_users=True).entity.id == story.sarah
        assert reader.recall(query="Sarah Kim", all_users=True).hits[0].item.id == story.sarah
    assert rig.cypher(f"MATCH {theirs} DELETE n RETURN count(*)", t=story.tenant) == [(1,)]


def test_a_bad_row_becomes_a_dead_letter_until_it_is_mended(rig, memory, story):
    change = "UPDATE lineage.memory_entities SET embedding = %s WHERE id = %s"
    rig.sql(change, "AAAAAAAA", story.sarah)
    rig.wait()
    (letter,) = rig.letters()
    assert (letter["table"], "embedding" in letter["reason"]) == ("memory_entities", True)
    reader = memory.reader(story.tenant, wait=60)
    with pytest.raises(NotFound):
        reader.entity(id=story.sarah)
    assert reader.entity(id=story.acme).neighbours == []

    rig.sql(change, None, story.sarah)
    assert reader.entity(id=story.acme).neighbours[0].entity.id == story.sarah
    assert rig.letters() == []
    rig.ok("verify")


def test_a_truncate_empties_the_graph_of_memory(rig, story):
    rig.sql("TRUNCATE lineage.memory_users, lineage.memory_runs CASCADE")
    rig.wait()
    assert rig.cypher("MATCH (n:LineageMemory) RETURN n.memory_key") == []
    rig.assert_graph_equals_rows()
