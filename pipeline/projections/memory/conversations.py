"""Users, and what was said."""

import uuid

from pipeline.projections.memory.building import Reference, Values, node_table, scoped

_USER_IDS = uuid.UUID("0b7c6a52-93d1-4f0e-8a37-6e2f1c9d54b8")


def user_uuid(identifier: str) -> uuid.UUID:
    return uuid.uuid5(_USER_IDS, identifier)


def _user(values: Values) -> Values:
    identifier = scoped(values, "user_id") or ""
    return {"identifier": identifier, "id": str(user_uuid(identifier))}


USERS = node_table(
    "memory_users",
    "user",
    {"attributes": "json", "created_at": "time"},
    key="user_id",
    required=(),
    renamed={"user_id": None, "attributes": "attributes_json"},
    derived=_user,
)
CONVERSATIONS = node_table(
    "memory_conversations",
    "conversation",
    {
        "session_id": "id",
        "title": "text",
        "archived_at": "time",
        "created_at": "time",
        "updated_at": "time",
    },
    required=("session_id", "created_at"),
    references=[Reference("user_id", "user", "HAS_CONVERSATION")],
    derived=lambda values: {
        "session_id": scoped(values, "session_id"),
        "user_identifier": scoped(values, "user_id"),
        "archived": "archived_at" in values,
    },
)
MESSAGES = node_table(
    "memory_messages",
    "message",
    {
        "role": "id",
        "content": "text",
        "metadata": "json",
        "embedding": "text",
        "created_at": "time",
    },
    required=("conversation_id", "role", "content", "created_at"),
    renamed={"created_at": "timestamp"},
    references=[
        Reference("conversation_id", "conversation", "HAS_MESSAGE"),
        Reference(
            "conversation_id",
            "conversation",
            "FIRST_MESSAGE",
            only_if=lambda values: "previous_id" not in values,
        ),
        Reference("previous_id", "message", "NEXT_MESSAGE"),
    ],
    searched=lambda values: [values["content"]],
)
TABLES = (USERS, CONVERSATIONS, MESSAGES)
