"""A pipeline with the memory tier, and something for it to remember."""

import hashlib
import re
import uuid
from datetime import UTC, datetime
from types import SimpleNamespace

from pipeline.projections.memory import FAMILY

MARCH, JUNE = datetime(2026, 3, 1, 9, 30, 0, 123456, UTC), datetime(2026, 6, 1, tzinfo=UTC)
_SYNONYMS = {"automobile": "car", "physician": "doctor"}


class WordCounts:
    """An embedder whose vectors are near if their texts share words or synonyms."""

    dimensions = 384

    def embed(self, text):
        vector = [0.0] * self.dimensions
        for word in re.findall(r"\w+", text.lower()):
            digest = hashlib.sha256(_SYNONYMS.get(word, word).encode()).digest()
            vector[int.from_bytes(digest[:4]) % self.dimensions] += 1
        return vector


def new_tenant():
    return f"t{uuid.uuid4().hex[:8]}"


def drop_schema(rig):
    """Otherwise it stays in the shared Neo4j, which plans every query anew when it changes."""
    for one in FAMILY.indexes:
        kind = "CONSTRAINT" if one.type == "UNIQUE" else "INDEX"
        rig.cypher(f"DROP {kind} {one.name} IF EXISTS")


def tell(curator, mark=""):
    """At least one row in every table. `mark` goes into the free texts."""
    user = f"{curator.tenant}:mira"
    story = SimpleNamespace(tenant=curator.tenant, user=user)

    def entity(type_, name, step=None, **properties):
        return curator.upsert_entity(
            user_identifier=user,
            entity_type=type_,
            properties={"name": name, **properties},
            source_step_id=step,
        ).id

    curator.upsert_user(user_identifier=user, attributes={"plan": "pro"})
    story.conversation = curator.upsert_conversation(
        session_id="s1", user_identifier=user, title=f"Loan{mark}"
    ).id
    story.messages = [
        curator.add_message(session_id="s1", role=role, content=f"{content}{mark}").id
        for role, content in [
            ("user", "Who approves the harbour loan?"),
            ("assistant", "Sarah Kim does."),
            ("user", "Thanks"),
        ]
    ]
    trace = curator.add_trace(
        session_id="s1",
        task=f"Find the approver{mark}",
        user_identifier=user,
        message_id=story.messages[0],
        steps=[{"thought": f"Ask the directory{mark}", "outcome_id": "o1"}],
    )
    story.trace, story.step = trace.id, trace.step_ids[0]
    story.second_step = curator.add_step(trace_id=trace.id, action=f"reply{mark}").id
    for status, duration in ("success", 30), ("error", 10):
        curator.record_tool_call(
            step_id=story.step,
            tool_name="directory",
            arguments={"q": "approver"},
            result=["Sarah Kim"],
            status=status,
            duration_ms=duration,
            message_id=story.messages[0],
        )
    curator.complete_trace(trace_id=trace.id, success=True, outcome=f"Found her{mark}")
    story.sarah = entity(
        "Person", "Sarah Kim", story.step, aliases=["SK"], description=f"Approver{mark}", desk=7
    )
    story.sara = entity("Person", "Sara Kim", story.step)
    story.acme = entity("Organization", "Acme Corp", story.step, subtype="company")
    story.oslo = entity("Location", "Oslo", latitude=59.91, longitude=10.75)
    curator.relate(
        source_id=story.sarah,
        target_id=story.acme,
        type="works at",
        valid_from=MARCH,
        user_identifier=user,
    )
    curator.mention(message_id=story.messages[1], entity_id=story.sarah, start_pos=0, end_pos=9)
    story.twins = entity("Object", "Ledger"), entity("Object", "Ledgers")
    curator.accept_duplicate(first_id=story.twins[0], second_id=story.twins[1])
    story.fact = curator.add_fact(
        subject="Sarah Kim",
        predicate="drives",
        object=f"a red car{mark}",
        valid_from=MARCH,
        user_identifier=user,
    ).id
    prefers = {"user_identifier": user, "category": "contact", "applies_to": story.sarah}
    story.old = curator.add_preference(preference=f"phone{mark}", valid_from=MARCH, **prefers).id
    story.new = curator.add_preference(
        preference=f"email{mark}", valid_from=JUNE, supersedes=story.old, **prefers
    ).id
    curator.record_run(kind="dedupe", started_at=MARCH, completed_at=JUNE, stats={"pairs": 1})
    curator.record_read(kind="recall", query=f"approver{mark}", user_identifier=user)
    return story


def answers(memory, story):
    """What every read says of a story, apart from how fresh it is."""
    reader = memory.reader(story.tenant)
    given = [
        reader.entity(name="sarah kim", user_identifier=story.user),
        reader.item(id=story.fact),
        reader.entities(all_users=True),
        reader.provenance(entity_id=story.sarah),
        reader.conversation(session_id="s1"),
        reader.preferences(user_identifier=story.user),
        reader.preferences(user_identifier=story.user, as_of=MARCH),
        reader.recall(
            query="Sarah Kim approver email",
            kinds=["entity", "trace", "preference"],
            user_identifier=story.user,
        ),
        reader.context(message="Sarah Kim", session_id="s1", user_identifier=story.user),
        reader.duplicates(all_users=True),
    ]
    return [one.model_dump(mode="json", exclude={"complete_through"}) for one in given]
