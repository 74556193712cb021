"""What a user gave is theirs alone."""

import random
import re
from contextlib import suppress
from itertools import count

import pytest

from pipeline.changes.mapping import REFERENCE
from pipeline.errors import BadInput, NotFound
from pipeline.memory.reader import READS
from pipeline.worker.fold.unsent import Unsent
from tests.support.memory import JUNE


@pytest.fixture
def ana(tenant):
    return {"user_identifier": f"{tenant}:ana"}


@pytest.fixture
def ben(tenant):
    return {"user_identifier": f"{tenant}:ben"}


@pytest.mark.parametrize("claimed", ["before", "after", "by a trace"])
def test_a_trace_without_a_user_is_its_sessions_users(curator, reader, rows, ana, ben, claimed):
    if claimed == "before":
        curator.upsert_conversation(session_id="s1", **ana)
    curator.add_trace(session_id="s1", task="Explain the diabetes result")
    if claimed == "after":
        curator.add_message(session_id="s1", role="user", content="Hello", **ana)
    if claimed == "by a trace":
        curator.add_trace(session_id="s1", task="Say hello", **ana)
    told = [reader.context(message="diabetes", **user).context for user in (ana, ben, {})]
    assert ["diabetes" in one for one in told] == [True, False, False]
    curator.forget_subject(**ana)
    assert rows() == {}


@pytest.mark.parametrize("order", [1, -1])
def test_a_trace_that_names_a_user_gives_them_the_whole_session(
    curator, reader, rows, ana, ben, order
):
    for call in [
        lambda: curator.add_trace(session_id="s1", task="Say hello", **ana),
        lambda: curator.add_message(session_id="s1", role="user", content="My diabetes"),
    ][::order]:
        call()
    curator.add_trace(session_id="s1", task="Explain diabetes")
    assert [
        len(reader.recall(query="diabetes", kinds=["message", "trace"], **user).hits)
        for user in (ana, ben)
    ] == [2, 0]
    with pytest.raises(BadInput, match="another user's"):
        curator.add_message(session_id="s1", role="user", content="Hello", **ben)
    curator.forget_subject(**ana)
    assert rows() == {}


def test_a_trace_elsewhere_goes_with_the_message_that_it_answers(curator, rows, ana):
    message = curator.add_message(session_id="s1", role="user", content="My diabetes")
    curator.add_trace(session_id="work", task="Explain diabetes", message_id=message.id)
    curator.upsert_conversation(session_id="s1", **ana)
    curator.forget_subject(**ana)
    assert rows() == {}


def test_one_users_key_does_not_stop_anothers(curator, ana, ben):
    def say(session, user):
        return curator.add_message(session_id=session, role="user", content="Hi", key="1", **user)

    first, other, again = say("s1", ana), say("s2", ben), say("s1", ana)
    assert again.id == first.id != other.id


def test_a_users_part_of_a_shared_entity_is_theirs_and_goes_with_them(
    curator, reader, rows, ana, ben
):
    def clinic(user, shared=False, **said):
        properties = {"name": "Clinic", "entity_ref": 1, **said}
        return curator.upsert_entity(
            entity_type="Organization", properties=properties, shared=shared, **user
        )

    def seen(user):
        found = reader.entity(name="clinic", **user)
        return found.entity.description, found.entity.attributes, [f.object for f in found.facts]

    clinic(ana, shared=True, city="Oslo")
    clinic(ana, description="Treats my diabetes", ward=4)
    clinic(ben, ward=9)
    curator.add_fact(subject="Clinic", predicate="prescribed", object="insulin", **ana)
    curator.add_fact(subject="Clinic", predicate="opens", object="early", shared=True, **ana)
    assert seen(ana) == ("Treats my diabetes", {"city": "Oslo", "ward": 4}, ["early", "insulin"])
    assert seen(ben) == (None, {"city": "Oslo", "ward": 9}, ["early"])
    curator.forget_subject(**ana)
    assert not re.search("diabetes|insulin", str(rows()))
    assert seen({}) == (None, {"city": "Oslo"}, ["early"])
    curator.forget_entity(entity_id=clinic({}).id)
    assert rows().keys() == {"users"}


def test_two_users_who_say_the_same_each_keep_it(curator, reader, ana, ben):
    fact = {"subject": "Tea", "predicate": "is", "object": "good"}
    ids = [curator.add_fact(**fact, **user).id for user in (ana, ben, {}, ana)]
    assert (len({*ids}), ids[0]) == (3, ids[3])
    curator.forget_subject(**ana)
    assert {hit.item.id for hit in reader.recall(query="tea", all_users=True).hits} == {*ids[1:3]}


def test_a_fact_that_was_stored_with_a_user_keeps_its_id(rig, curator, tenant, ana):
    fact = {"subject": "Tea", "predicate": "is", "object": "good"}
    curator.upsert_user(**ana)
    stored = curator.add_fact(**fact).id
    rig.sql("UPDATE lineage.memory_facts SET user_id = 'ana' WHERE id = %s", stored)
    assert curator.add_fact(**fact, **ana).id == stored != curator.add_fact(**fact).id


def test_a_record_from_before_users_were_sent_is_read_from_postgres():
    lacks = Unsent(REFERENCE).lacks
    assert [lacks("memory_facts", row) for row in ({"id": 1}, {"user_id": None})] == [True, False]


def test_a_corrected_fact_is_told_only_as_it_is_now(curator, reader, ana, ben):
    def lives(city, **more):
        return curator.add_fact(subject="Ana", predicate="lives in", object=city, **ana | more).id

    def told():
        return re.findall("Oslo|Rome", reader.context(message="Ana lives", **ana).context)

    oslo = lives("Oslo")
    rome = lives("Rome", supersedes=oslo)
    assert (told(), lives("Rome", supersedes=oslo)) == (["Rome"], rome)
    for wrong in {"supersedes": oslo}, {"supersedes": rome, **ben}:
        with pytest.raises(BadInput, match=r"^supersedes: "):
            lives("Paris", **wrong)
    back = lives("Oslo", supersedes=rome)
    assert (told(), back != oslo) == (["Oslo"], True)
    lives("Rome", supersedes=back, valid_from=JUNE)
    assert told() == ["Rome"]


def test_no_answer_holds_a_word_that_only_another_user_gave(rig, hybrid, tenant):
    chance, numbers = random.Random(4), count(1000)
    curator, reader = hybrid.curator(tenant), hybrid.reader(tenant)
    users = ["ana", "ben", "cy", None]
    made = {kind: [] for kind in ("entity", "step", "message", "fact", "trace")}

    def act(user):
        """Each text is marked with who gave it. A session's calls often name no user."""
        named = {"user_identifier": f"{tenant}:{user}"} if user else {}
        in_session = {"session_id": f"s-{user}", **chance.choice([named, {}])}
        shared = chance.random() < 0.2

        def word(shared=False):
            return f"topic {'all' if shared or not user else user}{next(numbers)}x"

        def some(kind):
            return chance.choice(made[kind])

        def entity():
            name = chance.choice(["Acme Corp", "Acme Corps", word(shared)])
            said = {"name": name, "description": word(shared), word(shared): word(shared)}
            said |= {"aliases": [word(shared)], "entity_ref": chance.choice([None, None, "1"])}
            return curator.upsert_entity(
                entity_type="Object", properties=said, shared=shared, **named
            ).id

        def trace():
            stored = curator.add_trace(task=word(), steps=[{"thought": word()}], **in_session)
            made["step"] += stored.step_ids
            return stored.id

        kind, call = chance.choice(
            [
                *[("entity", entity)] * 3,
                ("trace", trace),
                (
                    "message",
                    lambda: curator.add_message(role="user", content=word(), **in_session).id,
                ),
                (
                    "fact",
                    lambda: (
                        curator.add_fact(
                            subject="Acme Corp",
                            predicate="has",
                            object=word(shared),
                            shared=shared,
                            **named,
                        ).id
                    ),
                ),
                (
                    None,
                    lambda: curator.relate(
                        source_id=some("entity"), target_id=some("entity"), type=word(), **named
                    ),
                ),
                (None, lambda: curator.touch(step_id=some("step"), entity_id=some("entity"))),
                (
                    None,
                    lambda: curator.accept_duplicate(
                        first_id=some("entity"), second_id=some("entity")
                    ),
                ),
                (
                    None,
                    lambda: curator.add_preference(
                        category="c", preference=word(), applies_to=some("entity"), **named
                    ),
                ),
            ]
        )
        with suppress(BadInput, IndexError):
            made.get(kind, []).append(call())

    def read(user):
        named = {"user_identifier": f"{tenant}:{user}"} if user else {}
        asked = [
            (
                "recall",
                {
                    "query": "topic Acme",
                    "kinds": [*made.keys() - {"step"}, "preference"],
                    "limit": 100,
                },
            ),
            ("context", {"message": "topic Acme Corp", "max_tokens": 100_000}),
            ("entities", {"limit": 1_000}),
            ("entity", {"name": "Acme Corp"}),
            ("duplicates", {}),
        ]
        if user:
            asked += [("preferences", {})]
            asked += [("conversation", {"session_id": f"s-{one}"}) for one in users]
            asked += [("context", {"message": "x", "session_id": f"s-{one}"}) for one in users]
            asked += [("item", {"id": id_}) for ids in made.values() for id_ in ids[:5]]
            for id_ in sorted({*made["entity"]}, key=made["entity"].index)[:12]:
                asked += [("entity", {"id": id_}), ("provenance", {"entity_id": id_})]
            assert {name for name, _ in asked} == {*READS}
        for name, arguments in asked:
            with suppress(NotFound, BadInput):
                yield getattr(reader, name)(**arguments, **named).model_dump_json()

    for user in users[:-1]:
        curator.upsert_conversation(session_id=f"s-{user}", user_identifier=f"{tenant}:{user}")
    for _ in range(300):
        act(chance.choice(users))
    rig.wait()
    for user in users:
        givers = {*re.findall(r"(?i)([a-z]+)\d{4}x", " ".join(read(user)).lower())}
        assert givers == {"all", user or "all"}
    rig.ok("verify", "--tenant", tenant)
    curator.forget_subject(user_identifier=f"{tenant}:ana")
    rig.wait()
    held = rig.cypher(
        "MATCH (n {tenant_id: $t}) RETURN properties(n), [(n)-[r]->() | properties(r)]", t=tenant
    )
    assert {*re.findall(r"([a-z]+)\d{4}x", str(held).lower())} == {"all", "ben", "cy"}
