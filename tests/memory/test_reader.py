import itertools
import json
import random
import string
import time

import pytest
from rapidfuzz.distance import JaroWinkler

from pipeline.errors import BadInput, NotFound
from pipeline.memory.reader import READS, recall
from pipeline.memory.reader.similar import similar_pairs
from tests.support.memory import JUNE, MARCH, answers, new_tenant, tell
from tests.support.queries import deprecations, queries_sent


@pytest.fixture
def story(curator):
    return tell(curator)


def add(curator, name, type_="Object", step=None, **properties):
    return curator.upsert_entity(
        entity_type=type_, properties={"name": name, **properties}, source_step_id=step
    ).id


def names(recalled):
    return [hit.item.name for hit in recalled.hits]


def test_an_entity_comes_with_its_neighbours_and_facts(story, reader):
    answer = reader.entity(name="SARAH KIM", user_identifier=story.user)
    assert (answer.entity.id, answer.entity.attributes) == (story.sarah, {"desk": 7})
    assert [(n.relation, n.outward, n.entity.name) for n in answer.neighbours] == [
        ("WORKS_AT", True, "Acme Corp")
    ]
    assert [(fact.object, fact.valid_from) for fact in answer.facts] == [("a red car", MARCH)]
    assert answer.caught_up
    assert answer.complete_through >= answer.entity.created_at


def test_provenance_names_the_step_its_outcome_and_what_else_it_touched(story, reader):
    (assertion,) = reader.provenance(entity_id=story.sarah).assertions
    assert (assertion.step.id, assertion.step.outcome_id) == (story.step, "o1")
    assert (assertion.trace.task, assertion.trace.session_id) == ("Find the approver", "s1")
    assert [other.name for other in assertion.also_touched] == ["Acme Corp", "Sara Kim"]


def test_a_cut_conversation_keeps_its_end_and_says_so(story, reader):
    whole, cut = (reader.conversation(session_id="s1", limit=limit) for limit in (3, 2))
    assert ([m.id for m in whole.messages], whole.truncated) == (story.messages, False)
    assert ([m.id for m in cut.messages], cut.truncated) == (story.messages[1:], True)


def test_preferences_are_those_that_held_at_the_time(story, reader):
    def held(moment):
        found = reader.preferences(user_identifier=story.user, as_of=moment).preferences
        return [one.preference for one in found]

    moments = ["2026-01-01", MARCH, "2026-06-01T01:59:59+02:00", JUNE, None]
    assert list(map(held, moments)) == [[], ["phone"], ["phone"], ["email"], ["email"]]
    assert reader.recall(query="phone", user_identifier=story.user).hits == []


def test_context_keeps_to_any_budget(story, memory, reader):
    asked = {"message": "Is Sarah Kim the approver?", "session_id": "s1"}
    whole = reader.context(user_identifier=story.user, **asked)
    for part in "contact: email", "WORKS_AT Acme Corp", "a red car", "user: Thanks", "Found her":
        assert part in whole.context
    assert not whole.truncated
    for budget in 1, 10, 40, whole.token_estimate - 5:
        cut = memory.reader(story.tenant).context(
            max_tokens=budget, user_identifier=story.user, **asked
        )
        assert (len(cut.context) <= 4 * budget, cut.truncated) == (True, True)


def test_recall_takes_words_as_people_type_them(memory, curator, reader):
    add(curator, "Café Zürich", description="Hosts the quarterly meetings")
    add(curator, "東京タワー", description="電波塔の観光名所")
    add(curator, "C++ build", owner={"team": "tool_chain"})
    add(curator, "Budget", description="12,500 dollars for env:production")
    add(curator, "Books", description="हिन्दी किताबें, தமிழ்")
    assert reader.recall(query="the of and").hits == []
    for query, name in {
        "cafe zurich": "Café Zürich",
        "Where is the MEETING?": "Café Zürich",
        "観光": "東京タワー",
        "chain": "C++ build",
        **dict.fromkeys(["12,500", "12500", "env:production", "production"], "Budget"),
        **dict.fromkeys(["किताबें", "தமிழ்"], "Books"),
        'build" OR _scope:* AND (x~ /y/ \\': "C++ build",
    }.items():
        assert names(memory.reader(curator.tenant).recall(query=query)) == [name], query
    assert reader.recall(query="*").hits == []


def test_recall_finds_a_word_within_scripts_that_join_words_and_without_special_letters(
    memory, curator, reader
):
    found_in = {
        "서울": "서울에서 만나요",
        "プロジェクト": "プロジェクトマネージャー",
        "猫": "黒猫が好き",
        "กรุงเทพ": "ฉันอยู่ที่กรุงเทพมหานคร",
        "ວຽງຈັນ": "ຂ້ອຍຢູ່ວຽງຈັນເດີ",
        "ភ្នំពេញ": "ខ្ញុំនៅភ្នំពេញថ្ងៃនេះ",
        "ရန်ကုန်": "ရန်ကုန်မြို့မှာ",
        "كتاب": "والكِتَاب",
        "ירושלים": "וּבִירוּשָׁלַיִם",
        "சென்னை": "சென்னையில்",
        "istanbul": "İstanbul'da",
        "avion": "l\u2019avion",
        "Lodz": "Łódź",
        "Tromso": "Tromsø",
        "Dakovo": "Đakovo",
        "Diyarbakir": "DİYARBAKIR ı",  # noqa: RUF001
        "Ærø": "Aero",
        "Hawaii": "Hawai\u02bbi",
    }
    for number, text in enumerate(found_in.values()):
        add(curator, f"n{number}", description=text)
    reader.entities()
    for number, query in enumerate(found_in):
        assert names(memory.reader(curator.tenant).recall(query=query)) == [f"n{number}"], query


def test_recall_for_a_user_leaves_out_other_users_messages(curator, reader):
    for user in "mira", "omar":
        curator.add_message(
            session_id=user,
            role="user",
            content=f"salary of {user}",
            user_identifier=f"{curator.tenant}:{user}",
        )
    assert reader.recall(query="salary").hits == []
    hits = reader.recall(query="salary", user_identifier=f"{curator.tenant}:mira").hits
    assert [hit.item.content for hit in hits] == ["salary of mira"]
    with pytest.raises(BadInput, match=r"^session_id: "):
        reader.context(message="x", session_id="omar", user_identifier=f"{curator.tenant}:mira")
    assert [reader.recall(query="salary", limit=n, all_users=True).truncated for n in (1, 2)] == [
        True,
        False,
    ]


def test_only_what_holds_now_is_recalled_and_an_ended_relation_can_begin_anew(curator, reader):
    job = {"source_id": add(curator, "Tom"), "target_id": add(curator, "Oldcorp"), "type": "AT"}
    curator.relate(valid_from=MARCH, valid_until=JUNE, **job)
    fact = {"subject": "Tom", "predicate": "lives in"}
    curator.add_fact(object="Lisbon", valid_until=JUNE, **fact)
    curator.add_fact(object="Mars", valid_from="2990-01-01", **fact)
    assert [(h.item.kind, h.neighbours) for h in reader.recall(query="Tom").hits] == [
        ("entity", [])
    ]
    with pytest.raises(BadInput, match=r"^valid_from: "):
        curator.add_fact(object="Lisbon", **fact)
    curator.relate(**job)
    assert [one.entity.name for one in reader.entity(name="Tom").neighbours] == ["Oldcorp"]


def test_with_an_embedder_recall_also_finds_by_meaning(hybrid, reader, tenant):
    add(hybrid.curator(tenant), "car")
    add(hybrid.curator(tenant), "boat", description="Carries an automobile")
    assert names(reader.recall(query="automobile")) == ["boat"]
    found = hybrid.reader(tenant).recall(query="automobile")
    assert (found.method, sorted(names(found))) == ("hybrid", ["boat", "car"])


@pytest.mark.parametrize("exact_up_to", [recall.EXACT_VECTORS, 0])
def test_a_large_tenant_does_not_crowd_out_a_small_one(
    rig, hybrid, tenant, monkeypatch, exact_up_to
):
    monkeypatch.setattr(recall, "EXACT_VECTORS", exact_up_to)
    large = new_tenant()
    add(hybrid.curator(large), "doctor")
    rig.sql(
        """INSERT INTO lineage.memory_entities (tenant_id, type, name, folded_name, embedding)
        SELECT tenant_id, 'T' || i, name, folded_name, embedding
        FROM lineage.memory_entities, generate_series(1, 250) i WHERE tenant_id = %s""",
        large,
    )
    add(hybrid.curator(tenant), "village doctor")
    for query in "doctor", "physician":
        assert names(hybrid.reader(tenant, wait=60).recall(query=query)) == ["village doctor"]


def test_the_vector_index_is_asked_in_no_deprecated_way(rig, hybrid, monkeypatch):
    """Only `make test-latest` has a Neo4j that deprecates the procedure."""
    monkeypatch.setattr(recall, "EXACT_VECTORS", 0)
    tenant = new_tenant()
    add(hybrid.curator(tenant, wait=60), "car")
    with queries_sent() as sent:
        assert names(hybrid.reader(tenant).recall(query="automobile")) == ["car"]
    assert any("$nearest" in query for query in sent)
    assert deprecations(rig, sent) == set()


def test_after_a_wait_the_indexes_have_the_whole_of_a_large_commit(rig, memory, tenant):
    for word in "ash", "birch", "cedar":
        rig.sql(
            """INSERT INTO lineage.memory_facts (tenant_id, subject, predicate, object)
            SELECT %s, 's', %s, (SELECT string_agg(md5(i || ' ' || j), ' ')
                FROM generate_series(1, 300) j) FROM generate_series(1, 100) i""",
            tenant,
            word,
        )
        assert len(memory.reader(tenant, wait=60).recall(query=word, limit=100).hits) == 100


def test_a_very_common_word_only_ranks_if_the_query_has_a_rarer_one(rig, curator, reader):
    rig.sql(
        """INSERT INTO lineage.memory_entities (tenant_id, type, name, folded_name, description)
        SELECT %s, 'OBJECT', 'n' || i, 'n' || i, 'report' FROM generate_series(1, 1100) i""",
        curator.tenant,
    )
    add(curator, "both", description="A long report on the yearly tides")
    add(curator, "rare", description="tides")
    assert names(reader.recall(query="report tides")) == ["both", "rare"]
    assert len(reader.recall(query="report").hits) == 10


def test_tenants_with_the_same_names_see_nothing_of_each_other(rig, hybrid):
    one = tell(hybrid.curator(new_tenant()), " alpha")
    rig.wait()
    alone = answers(hybrid, one)
    # Joined with a colon, this tenant's names could pass for the other's.
    other = tell(hybrid.curator(f"{one.tenant}:s1"), " omega")
    rig.wait()
    assert answers(hybrid, one) == alone
    assert len(alone) == len(READS) + 1
    theirs = json.dumps(answers(hybrid, other))
    assert ("omega" in theirs, "alpha" in theirs, str(one.sarah) in theirs) == (True, False, False)
    reader = hybrid.reader(other.tenant)
    for read, field in (reader.entity, "id"), (reader.item, "id"), (reader.provenance, "entity_id"):
        with pytest.raises(NotFound):
            read(**{field: one.sarah})


def test_duplicates_are_ranked_with_their_evidence_and_can_be_accepted(story, curator, reader):
    add(curator, "Jonathan Smith", "Person"), add(curator, "Jonathan Smithe", "Person")
    add(curator, "Sarah Kim", "Event"), add(curator, "Samuel King", "Person")
    touched, untouched = reader.duplicates(user_identifier=story.user).pairs
    assert {touched.first.name, touched.second.name} == {"Sarah Kim", "Sara Kim"}
    assert touched.similarity < untouched.similarity
    assert (touched.overlap, untouched.overlap) == (1, 0)
    assert touched.shared_steps == [story.step]
    assert [one.name for one in touched.shared_entities] == ["Acme Corp"]

    curator.accept_duplicate(first_id=story.sarah, second_id=story.sara)
    assert reader.duplicates(user_identifier=story.user).pairs == [untouched]
    assert [n.relation for n in reader.entity(id=story.sara).neighbours] == ["SAME_AS"]


@pytest.mark.parametrize("letters", ["abc", string.ascii_lowercase, string.printable])
@pytest.mark.parametrize("most", [50, 10**6])
def test_the_search_for_alike_names_equals_comparing_every_pair(most, letters):
    chance = random.Random(1)
    stems = ["".join(chance.choices(letters, k=chance.randint(1, 14))) for _ in range(300)]
    listed = [
        "".join(one if chance.random() > 0.1 else chance.choice(["", *letters[:3]]) for one in stem)
        or "a"
        for stem in stems * 3
    ]
    every = [
        (round(JaroWinkler.similarity(listed[a], listed[b]), 9), a, b)
        for a, b in itertools.combinations(range(len(listed)), 2)
    ]
    wanted = sorted((one for one in every if one[0] > 0.92), key=lambda one: (-one[0], one[1:]))
    assert len(wanted) > 200
    assert similar_pairs(listed, most, time.monotonic() + 600) == wanted[:most]
