"""Facts and preferences."""

import unicodedata
from datetime import datetime
from uuid import UUID

from pipeline.errors import BadInput
from pipeline.memory.arguments import (
    Confidence,
    JsonObject,
    Moment,
    Name,
    Shared,
    Text,
    UserIdentifier,
    Words,
)
from pipeline.memory.curator.base import Calls, Stored, write
from pipeline.memory.curator.rows import Row, Rows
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
        supersedes: UUID | None = None,
        shared: Shared = False,
    ) -> Stored:
        """A statement. The fact that it `supersedes` ends when this one begins."""
        embedding = self._vector(subject, predicate, object)
        values = {"confidence": confidence, "valid_until": valid_until, "metadata": metadata}
        said = _said(subject, predicate, object)
        with self._rows() as rows:
            old = rows.need("facts", "supersedes", supersedes) if supersedes else None
            user = rows.owner(user_identifier, shared, supersedes=old)
            if old and user and not old["user_id"]:
                raise BadInput("supersedes: is shared, so its correction has to be shared too.")
            if old and old["superseded_by"]:
                done = rows.need("facts", "supersedes", old["superseded_by"])
                if _said(done["subject"], done["predicate"], done["object"]) != said:
                    raise BadInput("supersedes: has been superseded already. Name its successor.")
                return Stored(id=done["id"], merged=True)
            begins = valid_from or rows.now
            found, id_ = _fact(rows, user, said, valid_from)
            if found and not valid_until and (found["valid_until"] or rows.now) < rows.now:
                if valid_from or not old:
                    raise BadInput("valid_from: this fact has ended. Give the new period's start.")
                valid_from = begins  # a correction may bring back an earlier value
                found, id_ = _fact(rows, user, said, valid_from)
            if found:
                rows.change("facts", found, embedding=found["embedding"] or embedding, **values)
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
            if old and old["id"] != id_:
                # One that was to begin later never holds.
                ends = min(old["valid_until"] or begins, begins)
                ends = max(ends, old["valid_from"] or ends)
                rows.change("facts", old, superseded_by=id_, valid_until=ends)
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
                entity = rows.need("entities", "applies_to", applies_to)
                rows.owner(user_identifier, False, applies_to=entity)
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


def _said(subject: str, predicate: str, object_: str) -> tuple[str, ...]:
    text = " ".join(unicodedata.normalize("NFC", object_).split())
    return folded_name(subject), folded_name(predicate), text


def _fact(
    rows: Rows, user: str | None, said: tuple[str, ...], valid_from: datetime | None
) -> tuple[Row | None, UUID]:
    """The user's own, and its id. Stored facts of a user may have the id that lacks the user."""
    plain = rows.id_for("facts", *said, valid_from)
    own = rows.id_for("facts", *said, valid_from, user or "")
    first = rows.find("facts", id=plain)
    if first and first["user_id"] == user:
        return first, plain
    found = rows.find("facts", id=own)
    return found, own if found or first or user else plain
