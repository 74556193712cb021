"""Reads that start from a key. The key holds the tenant, and every hop checks it again."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, LiteralString
from uuid import UUID

from neo4j import Record, Transaction

from pipeline.errors import NotFound
from pipeline.memory.reader import answers
from pipeline.memory.reader.answers import Entity, Fact, Message, Neighbour, Preference, shown
from pipeline.projections import keys
from pipeline.projections.memory import search
from pipeline.projections.memory.building import node_key

BRIEF: LiteralString = "{.id, .type, .name}"
ALSO_TOUCHED = 50


class Lookups:
    def __init__(self, tx: Transaction, tenant: str) -> None:
        self._tx = tx
        self.tenant = tenant

    def run(self, query: LiteralString, **parameters: Any) -> list[Record]:
        return list(self._tx.run(query, parameters, tenant=self.tenant))

    def key(self, noun: str, name: object) -> str:
        return node_key(noun, self.tenant, name)

    def items(self, keys: Sequence[str]) -> list[answers.Item]:
        found = self.run(
            f"""MATCH (n:LineageMemory) WHERE n.memory_key IN $keys AND n._scope IS NOT NULL
            AND n.tenant_id = $tenant RETURN n.memory_key, {shown("n")}""",
            keys=keys,
        )
        items = {key: answers.ITEMS[key.partition(":")[0]].of(node) for key, node in found}
        return [items[key] for key in keys if key in items]

    def entity(self, id_: UUID | None, name: str | None, type_: str | None) -> Entity:
        """Of several with one name, the oldest. A name comes before an alias."""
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
                WHERE e:Entity AND e._lineage AND e.tenant_id = $tenant
                    AND coalesce(e.type = $type, true)
                RETURN {shown("e")} ORDER BY e.created_at, e.id LIMIT 1""",
                key=self.key("entity", id_),
                name=search.about(self.tenant, name or ""),
                form=f"|{folded.replace('|', ' ')}|",
                type=type_,
            ):
                return Entity.of(found[0][0])
        raise NotFound(f"{'id' if id_ else 'name'}: the tenant has no such entity.")

    def entities(self, type_: str | None, containing: str | None, limit: int) -> list[Entity]:
        found = self.run(
            f"""MATCH (e:LineageMemory {{_scope: $scope}}) USING INDEX e:LineageMemory(_scope)
            WHERE e.tenant_id = $tenant AND coalesce(e.type = $type, true)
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
                MATCH (e)-[r:RELATED_TO|SAME_AS]-(other:Entity) WHERE other.tenant_id = $tenant
                    AND r.tenant_id = $tenant AND coalesce(r.status = 'confirmed', true)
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
        """Latest first."""
        found = self.run(
            f"""MATCH (f:LineageMemory) WHERE f._about IN $about AND f.tenant_id = $tenant
            WITH f WHERE f:Fact
            RETURN {shown("f")} ORDER BY f.created_at DESC, f.id LIMIT $limit""",
            about=[search.about(self.tenant, name) for name in (entity.name, *entity.aliases)],
            limit=limit,
        )
        return [Fact.of(record[0]) for record in found]

    def assertions(self, entity: Entity, limit: int) -> list[answers.Assertion]:
        found = self.run(
            f"""MATCH (e:LineageMemory {{memory_key: $key}})<-[r:TOUCHED]-(s:ReasoningStep)
            WHERE s.tenant_id = $tenant
            WITH e, s ORDER BY r.recorded_at, s.id LIMIT $limit
            RETURN {shown("s")} AS step,
                COLLECT {{
                    MATCH (t:ReasoningTrace)-[:HAS_STEP]->(s) WHERE t.tenant_id = $tenant
                    RETURN {shown("t")}
                }}[0] AS trace,
                COLLECT {{
                    MATCH (s)-[:TOUCHED]->(other:Entity)
                    WHERE other <> e AND other.tenant_id = $tenant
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
