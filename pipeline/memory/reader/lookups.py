"""Reads that start from a key. The key holds the tenant, and every hop checks it again."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, LiteralString
from uuid import UUID

from neo4j import Record, Transaction

from pipeline.changes import keys
from pipeline.errors import BadInput, NotFound
from pipeline.memory.reader import answers
from pipeline.memory.reader.answers import Entity, Fact, Message, Neighbour, Preference, shown
from pipeline.projections.memory import search
from pipeline.projections.memory.building import node_key

BRIEF: LiteralString = "{.id, .type, .name}"
ALSO_TOUCHED = 50
HOLDS: LiteralString = """coalesce(node.valid_until > datetime(), true)
    AND coalesce(node.valid_from <= datetime() OR node.valid_from <= node.created_at, true)"""


def visible(one: LiteralString) -> LiteralString:
    """Cypher for whether the viewer may see an entity, fact, preference or relation."""
    return f"({one}.tenant_id = $tenant AND ($owners IS NULL OR {one}._owner IN $owners))"


def _theirs(one: LiteralString) -> LiteralString:
    """The same for a trace or a conversation."""
    return f"""({one}.tenant_id = $tenant
        AND ($owners IS NULL OR coalesce({one}.user_identifier, '') IN $owners))"""


def step_visible(step: LiteralString) -> LiteralString:
    return f"EXISTS {{ (whose:ReasoningTrace)-[:HAS_STEP]->({step}) WHERE {_theirs('whose')} }}"


# While it is unknown whose a node is, as in a rebuild, it is hidden.
ITEM_VISIBLE: LiteralString = f"""CASE WHEN node:ReasoningTrace THEN {_theirs("node")}
    WHEN node:Message THEN
        EXISTS {{ (whose:Conversation)-[:HAS_MESSAGE]->(node) WHERE {_theirs("whose")} }}
    ELSE {visible("node")} END"""


class Lookups:
    """Sees what is shared, and what is the viewer's."""

    def __init__(self, tx: Transaction, tenant: str, viewer: str | None, all_users: bool) -> None:
        self._tx = tx
        self.tenant = tenant
        self._viewer = viewer and keys.join(tenant, viewer)
        self.all_users = all_users

    def as_owner_of(self, id_: UUID) -> None:
        """Whoever has an id and names no user asks for just that, and sees it as its user does."""
        if not (self._viewer or self.all_users):
            [(self._viewer,)] = self.run(
                """OPTIONAL MATCH (n:LineageMemory) WHERE n.memory_key IN $keys
                OPTIONAL MATCH (c:Conversation)-[:HAS_MESSAGE]->(n)
                RETURN min(coalesce(n._owner, n.user_identifier, c.user_identifier))""",
                keys=[self.key(noun, id_) for noun in answers.ITEMS],
            )

    def run(self, query: LiteralString, **parameters: Any) -> list[Record]:
        owners = None if self.all_users else ["", self._viewer or ""]
        return list(self._tx.run(query, parameters, tenant=self.tenant, owners=owners))

    def key(self, noun: str, name: object) -> str:
        return node_key(noun, self.tenant, name)

    def items(self, keys: Sequence[str]) -> list[answers.Item]:
        found = self.run(
            f"""MATCH (node:LineageMemory) WHERE node.memory_key IN $keys
            AND node._scope IS NOT NULL AND {ITEM_VISIBLE}
            RETURN node.memory_key, {shown("node")}""",
            keys=keys,
        )
        items = {key: answers.ITEMS[key.partition(":")[0]].of(node) for key, node in found}
        return [items[key] for key in keys if key in items]

    def entity(self, id_: UUID | None, name: str | None, type_: str | None) -> Entity:
        """Of several with one name, the viewer's or the oldest. A name comes before an alias."""
        folded = " ".join((name or "").lower().split())
        matches: list[LiteralString] = (
            ["(e:LineageMemory {memory_key: $key})"]
            if id_
            else [
                "(e:LineageMemory {_about: $name}) USING INDEX e:LineageMemory(_about)",
                "(e:Entity) USING INDEX e:Entity(surface_keys) WHERE e.surface_keys CONTAINS $form",
            ]
        )
        for match in matches:
            if found := self.run(
                f"""MATCH {match} WITH e
                WHERE e:Entity AND e._lineage AND {visible("e")}
                    AND coalesce(e.type = $type, true)
                RETURN {shown("e")} ORDER BY e._owner = '', e.created_at, e.id LIMIT 1""",
                key=self.key("entity", id_),
                name=search.about(self.tenant, name or ""),
                form=f"|{folded.replace('|', ' ')}|",
                type=type_,
            ):
                return Entity.of(found[0][0])
        raise NotFound(f"{'id' if id_ else 'name'}: the tenant has no such entity.")

    def with_twin(self, entity: Entity) -> list[Entity]:
        """The shared one and the viewer's own, where there are both."""
        found = self._viewer and self.run(
            f"""MATCH (one:LineageMemory {{memory_key: $key}})
            MATCH (e:LineageMemory {{_about: one._about}}) USING INDEX e:LineageMemory(_about)
            WHERE e:Entity AND e.type = one.type AND {visible("e")} AND e._owner <> one._owner
                AND coalesce(e.entity_ref = one.entity_ref, true)
            RETURN {shown("e")} ORDER BY e.created_at, e.id LIMIT 1""",
            key=self.key("entity", entity.id),
        )
        if not found:
            return [entity]
        twin = Entity.of(found[0][0])
        return [entity, twin] if found[0][0]["_owner"] else [twin, entity]

    def entities(self, type_: str | None, containing: str | None, limit: int) -> list[Entity]:
        found = self.run(
            f"""MATCH (e:LineageMemory {{_scope: $scope}}) USING INDEX e:LineageMemory(_scope)
            WHERE {visible("e")} AND coalesce(e.type = $type, true)
                AND ($part IS NULL OR e.surface_keys CONTAINS $part)
            WITH e ORDER BY e.name_key = $part DESC, e.name_key, e.id LIMIT $limit
            RETURN {shown("e")}""",
            scope=search.scope(self.tenant, "entity"),
            type=type_,
            part=containing and containing.lower().replace("|", " "),
            limit=limit,
        )
        return [Entity.of(record[0]) for record in found]

    def neighbours(self, entities: Sequence[Entity], limit: int) -> dict[UUID, list[Neighbour]]:
        by_entity: dict[UUID, list[Neighbour]] = {entity.id: [] for entity in entities}
        if not entities:
            return by_entity
        for record in self.run(
            f"""UNWIND $keys AS key MATCH (e:LineageMemory {{memory_key: key}})
            CALL (e) {{
                MATCH (e)-[r:RELATED_TO|SAME_AS]-(other:Entity) WHERE {visible("other")}
                    AND (r:SAME_AS AND r.tenant_id = $tenant OR {visible("r")})
                    AND coalesce(r.status = 'confirmed', true)
                    AND coalesce(datetime(r.valid_until) > datetime(), true)
                    AND coalesce(datetime(r.valid_from) <= datetime()
                        OR datetime(r.valid_from) <= r.updated_at, true)
                RETURN coalesce(r.type, type(r)) AS relation, startNode(r) = e AS outward, other
                ORDER BY outward DESC, relation, other.name_key, other.id LIMIT $limit
            }}
            RETURN e.id AS id, relation, outward, other{BRIEF} AS entity""",
            keys=[self.key("entity", id_) for id_ in by_entity],
            limit=limit,
        ):
            by_entity[UUID(record["id"])].append(Neighbour.model_validate(dict(record)))
        return by_entity

    def facts(self, entity: Entity, limit: int) -> list[Fact]:
        """Those that hold now, latest first."""
        found = self.run(
            f"""MATCH (node:LineageMemory) WHERE node._about IN $about
            WITH node WHERE node:Fact AND {visible("node")} AND {HOLDS}
            RETURN {shown("node")} ORDER BY node.created_at DESC, node.id LIMIT $limit""",
            about=[search.about(self.tenant, name) for name in (entity.name, *entity.aliases)],
            limit=limit,
        )
        return [Fact.of(record[0]) for record in found]

    def assertions(self, entity: Entity, limit: int) -> list[answers.Assertion]:
        found = self.run(
            f"""MATCH (e:LineageMemory {{memory_key: $key}})<-[r:TOUCHED]-(s:ReasoningStep)
            WHERE s.tenant_id = $tenant AND {step_visible("s")}
            WITH e, s ORDER BY r.recorded_at, s.id LIMIT $limit
            RETURN {shown("s")} AS step,
                COLLECT {{
                    MATCH (t:ReasoningTrace)-[:HAS_STEP]->(s) WHERE t.tenant_id = $tenant
                    RETURN {shown("t")}
                }}[0] AS trace,
                COLLECT {{
                    MATCH (s)-[:TOUCHED]->(other:Entity)
                    WHERE other <> e AND {visible("other")}
                    RETURN other{BRIEF} AS brief ORDER BY other.name_key, other.id LIMIT $others
                }} AS others""",
            key=self.key("entity", entity.id),
            limit=limit,
            others=ALSO_TOUCHED + 1,
        )
        return [
            answers.Assertion(
                step=answers.Step.of(step),
                trace=trace and answers.Trace.of(trace),
                also_touched=rest,
            )
            for step, trace, rest in found
        ]

    def conversation(self, session: str, limit: int) -> tuple[Record, list[Message]] | None:
        """With its latest messages, latest first."""
        found = self.run(
            f"""MATCH (c:Conversation {{session_id: $session}}) WHERE c.tenant_id = $tenant
            RETURN c.id AS id, c.title AS title, c.user_identifier AS user, COLLECT {{
                MATCH (c)-[:HAS_MESSAGE]->(m:Message) WHERE m.tenant_id = $tenant
                WITH m ORDER BY m.timestamp DESC LIMIT $limit RETURN {shown("m")}
            }} AS messages""",
            session=keys.join(self.tenant, session),
            limit=limit,
        )
        if found and self._viewer and found[0]["user"] not in (None, self._viewer):
            raise BadInput("session_id: is another user's.")
        return (found[0], [Message.of(one) for one in found[0]["messages"]]) if found else None

    def preferences(
        self, subject: str, as_of: datetime | None, category: str | None, limit: int
    ) -> list[Preference]:
        """Now, an open one holds even if Neo4j's clock is behind Postgres's."""
        found = self.run(
            f"""MATCH (:LineageMemory {{memory_key: $key}})-[:HAS_PREFERENCE]->(p:Preference)
            WHERE p.tenant_id = $tenant AND coalesce(p.category = $category, true)
            WITH p, coalesce($as_of, datetime()) AS at
            WHERE (p.valid_from <= at OR $as_of IS NULL AND p.valid_from <= p.created_at)
                AND coalesce(p.valid_until > at, true)
            RETURN {shown("p")} ORDER BY p.category, p.valid_from, p.id LIMIT $limit""",
            key=self.key("user", subject),
            as_of=as_of,
            category=category,
            limit=limit,
        )
        return [Preference.of(record[0]) for record in found]
