"""Facts and preferences."""

import unicodedata
from uuid import UUID

from pipeline.errors import BadInput
from pipeline.memory.curator.base import Calls, Stored, write
from pipeline.memory.values import (
    Confidence,
    JsonObject,
    Moment,
    Name,
    Text,
    UserIdentifier,
    Words,
)
from pipeline.projections.memory.search import folded_name


class BeliefCalls(Calls):
    @write
    def add_fact(
        self,
        *,
        subject: Name,
        predicate: Name,
        object: Words,
        confidence: Confidence | None = None,
        valid_from: Moment | None = None,
        valid_until: Moment | None = None,
        metadata: JsonObject | None = None,
        user_identifier: UserIdentifier | None = None,
    ) -> Stored:
        """A statement. The same one with the same `valid_from` is one fact."""
        embedding = self._vector(subject, predicate, object)
        values = {"confidence": confidence, "valid_until": valid_until, "metadata": metadata}
        with self._rows() as rows:
            user = rows.user(user_identifier)
            said = " ".join(unicodedata.normalize("NFC", object).split())
            id_ = rows.id_for("facts", *map(folded_name, (subject, predicate)), said, valid_from)
            if found := rows.find("facts", id=id_):
                if not valid_until and (found["valid_until"] or rows.now) < rows.now:
                    raise BadInput("valid_from: this fact has ended. Give the new period's start.")
                rows.change("facts", found, embedding=found["embedding"] or embedding, **values)
                rows.share("facts", found, user)
            else:
                rows.insert(
                    "facts",
                    id=id_,
                    subject=subject,
                    predicate=predicate,
                    object=object,
                    valid_from=valid_from,
                    embedding=embedding,
                    user_id=user,
                    **values,
                )
        return Stored(id=id_, merged=bool(found))

    @write
    def add_preference(
        self,
        *,
        user_identifier: UserIdentifier,
        category: Name,
        preference: Words,
        context: Text | None = None,
        confidence: Confidence | None = None,
        applies_to: UUID | None = None,
        supersedes: UUID | None = None,
        valid_from: Moment | None = None,
        metadata: JsonObject | None = None,
    ) -> Stored:
        """What a user prefers. The preference that it `supersedes` ends when this one begins."""
        embedding = self._vector(f"{category}:", preference, context and f"({context})")
        with self._rows() as rows:
            user = rows.user(user_identifier)
            same = {
                "user_id": user,
                "category": category,
                "preference": preference,
                "context": context,
                "applies_to": applies_to,
            }
            if applies_to:
                rows.share("entities", rows.need("entities", "applies_to", applies_to), user)
            old = rows.need("preferences", "supersedes", supersedes) if supersedes else None
            if old and old["user_id"] != user:
                raise BadInput("supersedes: is another user's preference.")
            if old and old["valid_until"]:
                if done := rows.find("preferences", id=old["superseded_by"], **same):
                    return Stored(id=done["id"], merged=True)
                raise BadInput("supersedes: has been superseded already. Name its successor.")
            found = rows.find("preferences", valid_until=None, **same)
            if valid_from and not found:
                found = rows.find("preferences", valid_from=valid_from, **same)
            begins = valid_from or rows.now
            row = found or rows.insert(
                "preferences", valid_from=begins, embedding=embedding, **same
            )
            rows.change("preferences", row, confidence=confidence, metadata=metadata)
            if old and old["id"] != row["id"]:
                if begins < old["valid_from"]:
                    raise BadInput("valid_from: must not be before that of the one it supersedes.")
                rows.change("preferences", old, superseded_by=row["id"], valid_until=begins)
        return Stored(id=row["id"], merged=bool(found))
