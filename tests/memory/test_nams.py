"""The real neo4j-agent-memory client reads our graph."""

import asyncio

import pytest
from neo4j_agent_memory import BoltSettings, MemoryClient

from tests.support.memory import JUNE, MARCH, WordCounts, tell

pytestmark = pytest.mark.filterwarnings("ignore:Passing EmbeddingConfig")


class Embedder(WordCounts):
    async def embed(self, text):
        return super().embed(text)

    async def embed_batch(self, texts):
        return [await self.embed(text) for text in texts]


@pytest.fixture(scope="module")
def story(rig, hybrid):
    told = tell(hybrid.curator("a"))
    first, second = sorted((told.sarah, told.sara))
    pending = {"source_id": first, "target_id": second, "match_type": "fuzzy", "status": "pending"}
    rig.insert("lineage.memory_same_as", "id", tenant_id="a", **pending)
    # The registry has a Tool too.
    rig.link("planner", "search", "depends-on", source_type="agent", target_type="tool")
    rig.wait()
    return told


def everything(rig):
    return [
        sorted(map(repr, rig.cypher(query)))
        for query in (
            "MATCH (n) WHERE NOT n:LineageCheckpoint RETURN elementId(n), labels(n), n {.*}",
            "MATCH ()-[r]->() RETURN elementId(r), r {.*}",
            "SHOW INDEXES YIELD id, name",
            "SHOW CONSTRAINTS YIELD id, name",
        )
    ]


@pytest.fixture
def ask(rig, story):
    """Runs the client's calls. Neither they nor connecting may write anything."""
    before = everything(rig)
    settings = BoltSettings(
        neo4j={name: rig.env[f"NEO4J_{name.upper()}"] for name in ("uri", "username", "password")},
        embedding={"provider": "custom", "dimensions": 384},
        extraction={"extractor_type": "none"},
        resolution={"strategy": "none"},
        llm=None,
        _env_file=None,
    )
    with asyncio.Runner() as runner:
        client = MemoryClient(settings, embedder=Embedder())
        runner.run(client.connect())
        yield lambda call: runner.run(call(client))
        runner.run(client.close())
    assert everything(rig) == before


@pytest.fixture
def time_of(rig):
    def read(table, id_, column="created_at"):
        return rig.sql(f"SELECT * FROM lineage.memory_{table} WHERE id = %s", id_)[0][column]

    return read


def test_short_term(ask, story, time_of):
    conversation = ask(lambda c: c.short_term.get_conversation("a:s1"))
    assert (conversation.id, conversation.title) == (story.conversation, "Loan")
    assert conversation.created_at == time_of("conversations", story.conversation)
    assert [(m.id, m.created_at) for m in conversation.messages] == [
        (id_, time_of("messages", id_)) for id_ in story.messages
    ]
    assert [(m.role.value, m.content) for m in conversation.messages[1:]] == [
        ("assistant", "Sarah Kim does."),
        ("user", "Thanks"),
    ]
    (listed,) = ask(lambda c: c.short_term.list_conversations(user_identifier="a:mira"))
    assert (listed.id, listed.created_at) == (story.conversation, conversation.created_at)
    (session,) = ask(lambda c: c.short_term.list_sessions(prefix="a:"))
    assert (session.session_id, session.message_count) == ("a:s1", 3)
    assert session.updated_at == time_of("conversations", story.conversation, "updated_at")
    found = ask(lambda c: c.short_term.search_messages("who approves the harbour loan"))[0]
    assert (found.id, found.created_at) == (story.messages[0], conversation.messages[0].created_at)


def test_entities(ask, story, time_of):
    for name in "Sarah Kim", "SK":
        sarah = ask(lambda c, name=name: c.long_term.get_entity_by_name(name))
        assert (sarah.id, sarah.type, sarah.description) == (story.sarah, "PERSON", "Approver")
        assert (sarah.aliases, sarah.attributes) == (["SK"], {"desk": 7})
        assert sarah.created_at == time_of("entities", story.sarah)
    ((acme, relation),) = ask(lambda c: c.long_term.get_related_entities(story.sarah))
    assert (acme.name, acme.subtype) == ("Acme Corp", "COMPANY")
    assert (relation.type, relation.valid_from) == ("WORKS_AT", MARCH)
    ((first, second, _),) = ask(lambda c: c.long_term.find_potential_duplicates())
    assert {first.id, second.id} == {story.sarah, story.sara}
    cluster = ask(lambda c: c.long_term.get_same_as_cluster(story.twins[0]))
    assert {one.id for one in cluster} == set(story.twins)
    for radius, near in (5, [story.oslo]), (0.5, []):
        found = ask(
            lambda c, km=radius: c.long_term.search_locations_near(59.9, 10.7, radius_km=km)
        )
        assert [one.id for one in found] == near
    assert ask(lambda c: c.long_term.search_entities("acme corp"))[0].id == story.acme


def test_facts_and_preferences(ask, story, time_of):
    (fact,) = ask(lambda c: c.long_term.get_facts_about("Sarah Kim"))
    assert (fact.predicate, fact.object, fact.valid_from) == ("drives", "a red car", MARCH)
    assert fact.created_at == time_of("facts", story.fact)
    assert ask(lambda c: c.long_term.search_facts("sarah kim drives a car"))[0].id == story.fact
    (now,) = ask(lambda c: c.long_term.get_preferences_for("a:mira"))
    assert (now.preference, now.created_at) == ("email", time_of("preferences", story.new))
    for moment, id_ in (MARCH, story.old), (JUNE, story.new):
        then = ask(
            lambda c, at=moment: c.long_term.get_preferences_for(
                "a:mira", active_only=False, as_of=at
            )
        )
        assert [one.id for one in then] == [id_]
    listed = ask(lambda c: c.long_term.get_preferences_by_category("contact"))
    assert {one.preference for one in listed} == {"phone", "email"}
    assert ask(lambda c: c.long_term.search_preferences("contact email"))[0].id == story.new


def test_reasoning(ask, story, time_of):
    trace = ask(lambda c: c.reasoning.get_trace(story.trace))
    assert (trace.task, trace.outcome, trace.success) == ("Find the approver", "Found her", True)
    assert trace.started_at == time_of("traces", story.trace)
    assert trace.completed_at == time_of("traces", story.trace, "completed_at")
    assert [(s.id, s.step_number) for s in trace.steps] == [(story.step, 1), (story.second_step, 2)]
    assert sorted(
        (call.tool_name, call.arguments, call.result, call.status.value, call.duration_ms)
        for call in trace.steps[0].tool_calls
    ) == [
        ("directory", {"q": "approver"}, ["Sarah Kim"], "error", 10),
        ("directory", {"q": "approver"}, ["Sarah Kim"], "success", 30),
    ]
    (listed,) = ask(lambda c: c.reasoning.list_traces(session_id="a:s1"))
    assert (listed.id, listed.started_at) == (story.trace, trace.started_at)
    tools = {one.name: one for one in ask(lambda c: c.reasoning.get_tool_stats())}
    used = tools["a:directory"]
    assert (used.total_calls, used.successful_calls, used.failed_calls) == (2, 1, 1)
    assert used.avg_duration_ms == 20
    assert ask(lambda c: c.reasoning.get_similar_traces("find the approver"))[0].id == story.trace
    assert ask(lambda c: c.reasoning.search_steps("ask the directory"))[0].step.id == story.step


def test_the_rest(ask, story):
    user = ask(lambda c: c.users.get_user("a:mira"))
    assert (user.identifier, user.attributes) == ("a:mira", {"plan": "pro"})
    counts = {"conversations": 1, "messages": 3, "entities": 6, "preferences": 2, "facts": 1}
    assert ask(lambda c: c.get_stats()) == counts | {"traces": 1}
    graph = ask(lambda c: c.get_graph())
    assert {str(story.sarah), str(story.trace), str(story.messages[0])} <= {
        node.id for node in graph.nodes
    }
    touched = "MATCH (:ReasoningStep {id: $id})-[:TOUCHED]->(e) RETURN e.name AS name ORDER BY name"
    rows = ask(lambda c: c.query.cypher(touched, {"id": str(story.step)}))
    assert [row["name"] for row in rows] == ["Acme Corp", "Sara Kim", "Sarah Kim"]


def test_its_consolidation_finds_duplicates_by_our_vectors(rig, hybrid, request):
    ids = {
        str(hybrid.curator("a").upsert_entity(entity_type="Object", properties={"name": name}).id)
        for name in ("car", "automobile")
    }
    rig.wait()
    ask = request.getfixturevalue("ask")
    (candidate,) = ask(lambda c: c.consolidation.dedupe_entities()).candidates
    assert ids <= set(map(str, candidate.payload.values()))
