"""Reads of one tenant's memory, from the graph."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Concatenate, ParamSpec, TypeVar, get_args
from uuid import UUID

from pydantic import Field

from pipeline.errors import BadInput, NotFound
from pipeline.memory.arguments import (
    AllUsers,
    Kind,
    Moment,
    Name,
    UserIdentifier,
    Words,
    checked,
    subject_of,
)
from pipeline.memory.reader import answers, context, duplicates
from pipeline.memory.reader.answers import Noun
from pipeline.memory.reader.lookups import ALSO_TOUCHED, Lookups
from pipeline.memory.reader.recall import NEIGHBOURS, Recall
from pipeline.memory.services import Services
from pipeline.memory.traits import Traits
from pipeline.record import nesting
from pipeline.settings.roles import Role

Limit = Annotated[int, Field(ge=1, le=1_000)]
Few = Annotated[int, Field(ge=1, le=100)]
Tokens = Annotated[int, Field(ge=1, le=100_000)]
KNOWLEDGE: tuple[Noun, ...] = ("entity", "fact", "preference", "message")
_OFFERED, _RECENT = 20, 10  # hits or preferences, and messages, that a context may draw on

P = ParamSpec("P")
A = TypeVar("A", bound=answers.Answer)

READS: list[str] = []


def read(method: Callable[Concatenate["Reader", P], A]) -> Callable[Concatenate["Reader", P], A]:
    """Checks the arguments, waits if asked to, dates the answer, and gives the call a route."""
    READS.append(method.__name__)

    @functools.wraps(method)
    def call(self: "Reader", /, *positional: P.args, **named: P.kwargs) -> A:
        caught_up = None if self.wait is None else self._services.catch_up(self.wait)
        through = self._services.complete_through()
        answer = method(self, *positional, **named)
        answer.tenant_id, answer.complete_through = self.tenant, through
        answer.caught_up = caught_up
        nesting.note_read(self.tenant, answer.memories())
        return answer

    return checked(call)


class Reader:
    """A call sees what is shared, and what is its user's. An id or a session asks for itself."""

    def __init__(self, services: Services, tenant: str, wait: float | None) -> None:
        self._services = services
        self.tenant = tenant
        self.wait = wait

    @read
    def entity(
        self,
        *,
        id: UUID | None = None,
        name: Name | None = None,
        entity_type: Kind | None = None,
        limit: Limit = 100,
        user_identifier: UserIdentifier | None = None,
        all_users: AllUsers = False,
    ) -> answers.EntityAnswer:
        """An entity, by id or by name or alias, with its neighbours and the facts about it."""
        if (id is None) == (name is None):
            raise BadInput("id, name: give one of the two.")
        with self._lookups(user_identifier, all_users, id) as lookups:
            found = lookups.entity(id, name, entity_type)
            twins = lookups.with_twin(found)
            entity = found.as_seen(*twins)
            neighbours = [n for own in lookups.neighbours(twins, limit + 1).values() for n in own]
            facts = lookups.facts(entity, limit + 1)
        return answers.EntityAnswer(
            entity=entity,
            neighbours=neighbours[:limit],
            facts=facts[:limit],
            truncated=max(len(neighbours), len(facts)) > limit,
        )

    @read
    def item(
        self,
        *,
        id: UUID,
        user_identifier: UserIdentifier | None = None,
    ) -> answers.ItemAnswer:
        """Whatever recall found under this id."""
        with self._lookups(user_identifier, id_=id) as lookups:
            found = lookups.items([lookups.key(noun, id) for noun in answers.ITEMS])
        if not found:
            raise NotFound("id: the tenant has nothing with it.")
        return answers.ItemAnswer(item=found[0])

    @read
    def entities(
        self,
        *,
        entity_type: Kind | None = None,
        containing: Name | None = None,
        limit: Limit = 25,
        user_identifier: UserIdentifier | None = None,
        all_users: AllUsers = False,
    ) -> answers.Entities:
        """Entities in the order of their names. `containing` is part of a name or alias."""
        with self._lookups(user_identifier, all_users) as lookups:
            found = lookups.entities(entity_type, containing, limit + 1)
            neighbours = lookups.neighbours(found[:limit], NEIGHBOURS + 1)
        return answers.Entities(
            entities=found[:limit],
            neighbours={id_: own[:NEIGHBOURS] for id_, own in neighbours.items()},
            truncated=len(found) > limit or any(len(n) > NEIGHBOURS for n in neighbours.values()),
        )

    @read
    def provenance(
        self,
        *,
        entity_id: UUID,
        limit: Limit = 100,
        user_identifier: UserIdentifier | None = None,
        all_users: AllUsers = False,
    ) -> answers.Provenance:
        """Which steps asserted an entity, and what else each of them touched."""
        with self._lookups(user_identifier, all_users, entity_id) as lookups:
            entity = lookups.entity(entity_id, None, None)
            found = lookups.assertions(entity, limit + 1)
        truncated = len(found) > limit or any(len(a.also_touched) > ALSO_TOUCHED for a in found)
        for assertion in found:
            del assertion.also_touched[ALSO_TOUCHED:]
        return answers.Provenance(entity=entity, assertions=found[:limit], truncated=truncated)

    @read
    def conversation(
        self,
        *,
        session_id: Name,
        limit: Limit = 100,
        user_identifier: UserIdentifier | None = None,
    ) -> answers.Conversation:
        """A session's latest messages."""
        with self._lookups(user_identifier) as lookups:
            found = lookups.conversation(session_id, limit + 1)
        if found is None:
            raise NotFound("session_id: the tenant has no such conversation.")
        own, messages = found
        return answers.Conversation(
            id=own["id"],
            session_id=session_id,
            title=own["title"],
            messages=messages[:limit][::-1],
            truncated=len(messages) > limit,
        )

    @read
    def preferences(
        self,
        *,
        user_identifier: UserIdentifier,
        as_of: Moment | None = None,
        category: Name | None = None,
        limit: Limit = 100,
    ) -> answers.Preferences:
        """A user's preferences that held at a time, by default now."""
        subject = subject_of(self.tenant, user_identifier)
        with self._lookups(user_identifier) as lookups:
            found = lookups.preferences(subject, as_of, category, limit + 1)
        return answers.Preferences(preferences=found[:limit], truncated=len(found) > limit)

    @read
    def recall(
        self,
        *,
        query: Words,
        kinds: Annotated[Sequence[Noun], Field(min_length=1, max_length=10)] = KNOWLEDGE,
        user_identifier: UserIdentifier | None = None,
        limit: Few = 10,
        all_users: AllUsers = False,
    ) -> answers.Recalled:
        """Search what is shared, and what is the user's."""
        vector = self._services.embed(query)
        with self._lookups(user_identifier, all_users) as lookups:
            hits, cut = Recall(lookups, kinds).hits(query, vector, limit)
        return answers.Recalled(
            method="hybrid" if vector else "full-text", hits=hits, truncated=cut
        )

    @read
    def context(
        self,
        *,
        message: Words,
        max_tokens: Tokens = 2_000,
        session_id: Name | None = None,
        user_identifier: UserIdentifier | None = None,
    ) -> answers.Context:
        """What bears on a message, the user's preferences and the session, as text for a prompt."""
        subject = user_identifier and subject_of(self.tenant, user_identifier)
        vector = self._services.embed(message)
        with self._lookups(user_identifier) as lookups:
            hits, cut = Recall(lookups, get_args(Noun)).hits(message, vector, _OFFERED)
            preferences = lookups.preferences(subject, None, None, _OFFERED + 1) if subject else []
            session = lookups.conversation(session_id, _RECENT + 1) if session_id else None
        recent = session[1] if session else []
        answer = context.assemble(hits, preferences[:_OFFERED], recent[:_RECENT], max_tokens)
        answer.truncated |= cut or len(preferences) > _OFFERED or len(recent) > _RECENT
        return answer

    @read
    @Traits(role=Role.reflector)
    def duplicates(
        self,
        *,
        entity_type: Kind | None = None,
        limit: Limit = 100,
        user_identifier: UserIdentifier | None = None,
        all_users: AllUsers = False,
    ) -> answers.Duplicates:
        """Pairs of entities of one type whose names are alike, the likeliest first."""
        with self._lookups(user_identifier, all_users, timeout=duplicates.SECONDS + 30) as lookups:
            return duplicates.find(lookups, entity_type, limit)

    @contextmanager
    def _lookups(
        self,
        user_identifier: str | None,
        all_users: bool = False,
        id_: UUID | None = None,
        timeout: float | None = None,
    ) -> Iterator[Lookups]:
        if user_identifier and all_users:
            raise BadInput("user_identifier, all_users: give one of the two.")
        viewer = user_identifier and subject_of(self.tenant, user_identifier)
        self._services.require_set_up()
        with self._services.graph.reading(timeout or self._services.settings.query_timeout) as tx:
            lookups = Lookups(tx, self.tenant, viewer, all_users)
            if id_:
                lookups.as_owner_of(id_)
            yield lookups
