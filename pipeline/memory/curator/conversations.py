"""Users, conversations and messages."""

from datetime import timedelta
from typing import Annotated, Literal
from uuid import UUID

from pydantic import BeforeValidator

from pipeline.changes import keys
from pipeline.errors import BadInput
from pipeline.memory.arguments import (
    Confidence,
    Count,
    JsonObject,
    Name,
    Text,
    UserIdentifier,
    Words,
    lower,
    subject_of,
)
from pipeline.memory.curator.base import Calls, Stored, write
from pipeline.memory.curator.rows import Row, Rows, fingerprint
from pipeline.memory.traits import Traits
from pipeline.projections.memory.conversations import user_uuid

Speaker = Annotated[Literal["user", "assistant", "system", "tool"], BeforeValidator(lower)]


class ConversationCalls(Calls):
    @write
    @Traits(destroys=True)
    def upsert_user(
        self, *, user_identifier: UserIdentifier, attributes: JsonObject | None = None
    ) -> Stored:
        """A subject. `attributes` replaces those that it had."""
        subject = subject_of(self.tenant, user_identifier)
        with self._rows() as rows:
            if found := rows.find("users", user_id=subject):
                rows.change("users", found, attributes=attributes)
            else:
                rows.insert("users", user_id=subject, attributes=attributes)
        return Stored(id=user_uuid(keys.join(self.tenant, subject)), merged=bool(found))

    @write
    @Traits(destroys=True)
    def upsert_conversation(
        self,
        *,
        session_id: Name,
        user_identifier: UserIdentifier | None = None,
        title: Text | None = None,
        archive: bool = False,
    ) -> Stored:
        """A session's conversation. The first message makes it too."""
        with self._rows() as rows:
            row, merged = _conversation(rows, session_id, user_identifier)
            archived_at = (row["archived_at"] or rows.now) if archive else None
            rows.change("conversations", row, title=title, archived_at=archived_at)
        return Stored(id=row["id"], merged=merged)

    @write
    @Traits(repeat_adds=True)
    def add_message(
        self,
        *,
        session_id: Name,
        role: Speaker,
        content: Words,
        user_identifier: UserIdentifier | None = None,
        metadata: JsonObject | None = None,
        key: Name | None = None,
        repeats: bool = True,
    ) -> Stored:
        """Append to a session. Without `repeats`, a minute holds the same message only once."""
        request = fingerprint(session_id, role, content, metadata)
        embedding = self._vector(content)
        with self._rows() as rows:
            conversation, _ = _conversation(rows, session_id, user_identifier)
            within = {"conversation_id": conversation["id"]}
            among = within if repeats else within | {"request": request}
            earlier, id_ = rows.repeated("messages", request, key, conversation["user_id"], **among)
            if earlier:
                return Stored(id=earlier["id"], merged=True)
            last = rows.find("messages", **within)
            # NAMS orders messages by time alone, and a clock can step back.
            at = max(rows.now, last["created_at"] + timedelta(microseconds=1)) if last else rows.now
            rows.insert(
                "messages",
                id=id_,
                previous_id=last and last["id"],
                role=role,
                content=content,
                metadata=metadata,
                embedding=embedding,
                request=request,
                created_at=at,
                **within,
            )
            rows.change("conversations", conversation, updated_at=rows.now)
        return Stored(id=id_, merged=False)

    @write
    def mention(
        self,
        *,
        message_id: UUID,
        entity_id: UUID,
        confidence: Confidence | None = None,
        start_pos: Count | None = None,
        end_pos: Count | None = None,
    ) -> Stored:
        """A message speaks of an entity."""
        values = {"confidence": confidence, "start_pos": start_pos, "end_pos": end_pos}
        with self._rows() as rows:
            ends = {
                "message_id": rows.known("messages", "message_id", message_id),
                "entity_id": rows.known("entities", "entity_id", entity_id),
            }
            found = rows.find("mentions", **ends)
            row = found or rows.insert("mentions", **ends, **values)
            rows.change("mentions", row, **values)
        return Stored(id=row["id"], merged=bool(found))


def session_user(rows: Rows, session_id: str, user: str | None) -> str | None:
    """Whose it is. It goes when its user is forgotten, so the first who is named takes it whole."""
    found = rows.find("conversations", session_id=session_id)
    owners = {found["user_id"]} if found and found["user_id"] else _tracing(rows, session_id)
    if user and owners and user not in owners:
        raise BadInput("session_id: is another user's. Give a shared session no user_identifier.")
    if not user and len(owners) > 1:
        raise BadInput("user_identifier: is needed, since the session has traces of several.")
    user = user or next(iter(owners), None)
    if user and len(owners) < 2 and not (found and found["user_id"]):
        rows.query(
            """UPDATE lineage.memory_traces SET user_id = %(user)s
            WHERE tenant_id = %(tenant)s AND user_id IS NULL AND (session_id = %(session)s
                OR message_id = ANY (ARRAY(SELECT id FROM lineage.memory_messages
                    WHERE conversation_id = %(conversation)s))) RETURNING id""",
            user=user,
            session=session_id,
            conversation=found and found["id"],
        )
        if found:
            rows.change("conversations", found, user_id=user)
    return user


def _tracing(rows: Rows, session_id: str) -> set[str]:
    found = rows.query(
        """SELECT DISTINCT user_id FROM lineage.memory_traces
        WHERE tenant_id = %(tenant)s AND session_id = %(session)s AND user_id IS NOT NULL""",
        session=session_id,
    )
    return {row["user_id"] for row in found}


def _conversation(rows: Rows, session_id: str, user_identifier: str | None) -> tuple[Row, bool]:
    user = session_user(rows, session_id, rows.user(user_identifier))
    if found := rows.find("conversations", session_id=session_id):
        rows.change("conversations", found, user_id=user)
        return found, True
    return rows.insert("conversations", session_id=session_id, user_id=user), False
