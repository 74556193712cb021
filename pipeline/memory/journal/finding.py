"""Reads of the journal: by words, by name, and as it was at a time."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, LiteralString

from neo4j import Record
from neo4j.time import DateTime
from pydantic import Field

from pipeline.memory import words
from pipeline.memory.arguments import Moment, Name, Unset, Words
from pipeline.memory.journal.base import JournalCalls, Reply, Run, call, nodes_of, own
from pipeline.projections.memory import journal, search
from pipeline.projections.memory.indexes import JOURNAL_TEXT

Few = Annotated[int, Field(ge=1, le=50)]

_END_OF_TIME = datetime.max.replace(tzinfo=UTC)
_NAMED = 1_000  # outweighs any words
_BY_KEY: LiteralString = " UNION ALL ".join(
    f"""MATCH (node:{label}) USING INDEX SEEK node:{label}(journal_key)
    WHERE node.journal_key IN $keys.{label} RETURN node"""
    for label in journal.TYPES
)
_ENTITY: LiteralString = """elementId(node) AS id, node.name AS name,
    split(node.journal_key, ':')[2] AS type, node.description AS description, score,
    node.t_created AS t_created, node.t_valid AS t_valid"""


class FindingCalls(JournalCalls):
    @call("reads")
    def time_travel(
        self,
        *,
        t: Annotated[
            Moment | None, Unset, Field(description="An ISO time, in UTC unless it has an offset.")
        ] = None,
        limit: Annotated[int, Field(ge=1, le=200)] = 50,
    ) -> Reply:
        """The Envisionings as they stood at time `t`, by default now. Each has a `status`: OPEN,
        actualized, evolved or released. They come in that order, and then the newest first."""
        with self._graph() as run:
            found = run(
                f"""{nodes_of("Envisioning")} AND n.t_created <= $t
                OPTIONAL MATCH (by)-[m:MEASUREMENT]->(n)
                WHERE {own("m")} AND m.t_created <= $t
                WITH n, by, m, coalesce(m.measurement_type, 'OPEN') AS status
                ORDER BY status, n.t_created DESC, n.name LIMIT $limit
                RETURN n.name AS name, COLLECT {{
                    MATCH (day)-[o:OPENING]->(n) WHERE {own("o")}
                    RETURN day.name
                }}[0] AS opened_by, n.t_created AS t_created, n.description AS description,
                    status, m.t_created AS measured_at, by.name AS measured_by""",
                t=t or _END_OF_TIME,
                limit=limit + 1,
            )
        return Reply(result=[*map(_plain, found[:limit])], truncated=len(found) > limit)

    @call("reads")
    def search_memories(
        self,
        *,
        query: Annotated[Words, Field(description="Up to 32 plain words. There are no operators.")],
        limit: Few = 10,
    ) -> Reply:
        """Search the names and descriptions of all journal nodes. Returns the best `entities`,
        with rare words counting most, and the `relations` among them."""
        with self._graph() as run:

            def ranked(queries: Sequence[object]) -> list[Record]:
                return run(
                    f"""CALL () {{ {words.WEIGHED}
                        UNION ALL CALL () {{ {_BY_KEY} }} RETURN node, $named AS weight }}
                    WITH node, sum(weight) AS score
                    WHERE node.journal_key STARTS WITH $nodes AND node.t_created IS NOT NULL
                    WITH node, score ORDER BY score DESC, size(node._words), node.journal_key
                    LIMIT $limit RETURN {_ENTITY}""",
                    index=JOURNAL_TEXT,
                    queries=queries,
                    keys=self._keys([query.strip()[:256]]),
                    named=_NAMED,
                    limit=limit + 1,
                )

            scopes = [search.scope(self.tenant, journal.NODE_NOUN)]
            found = words.find(run, JOURNAL_TEXT, scopes, query, limit + 1, ranked)
            reply = _with_relations(run, found, limit)
        reply.truncated |= words.too_many(query)
        return reply

    @call("reads")
    def find_memories_by_name(
        self, *, names: Annotated[list[Name], Field(max_length=500)], limit: Few = 20
    ) -> Reply:
        """The journal nodes that have exactly these names, as `entities`, and the `relations`
        among them. A name that no node has is left out."""
        with self._graph() as run:
            found = run(
                f"""CALL () {{ {_BY_KEY} }} WITH node, null AS score
                WHERE node.t_created IS NOT NULL
                WITH node, score ORDER BY $places[node.name], node.journal_key
                LIMIT $limit RETURN {_ENTITY}""",
                keys=self._keys(names),
                places={name: names.index(name) for name in names},
                limit=limit + 1,
            )
            return _with_relations(run, found, limit)

    def _keys(self, names: list[str]) -> dict[str, list[str]]:
        return {
            label: [journal.node_key(self.tenant, label, name) for name in names]
            for label in journal.TYPES
        }


def _with_relations(run: Run, found: list[Record], limit: int) -> Reply:
    entities = [*map(_plain, found[:limit])]
    # Pair by pair, which costs the same however many other edges a node has.
    relations = run(
        f"""UNWIND $ids AS id MATCH (n) WHERE elementId(n) = id WITH collect(n) AS found
        UNWIND found AS a UNWIND found AS b
        MATCH (a)-[r]->(b) WHERE {own("r")}
        RETURN a.name AS source, b.name AS target, type(r) AS relationType,
            split(a.journal_key, ':')[2] AS sourceType, split(b.journal_key, ':')[2] AS targetType,
            r.t_created AS t_created, r.t_valid AS t_valid
        ORDER BY source, target, relationType, r.journal_key""",
        ids=[entity.pop("id") for entity in entities],
    )
    result = {"entities": entities, "relations": [*map(_plain, relations)]}
    return Reply(result=result, truncated=len(found) > limit)


def _plain(record: Record) -> dict[str, Any]:
    return {k: v.to_native() if isinstance(v, DateTime) else v for k, v in dict(record).items()}
