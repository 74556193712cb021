"""What the journal can hold, what it does hold, and a caller's own Cypher."""

from typing import Annotated, LiteralString

from pydantic import Field

from pipeline.errors import BadInput, Forbidden
from pipeline.memory import raw
from pipeline.memory.arguments import JsonObject, Words
from pipeline.memory.journal.base import JournalCalls, Reply, call, edges_of, keys_of
from pipeline.projections.memory import journal

RAW = "read_neo4j_cypher"

_SUBCATEGORIES = {
    "growth": ["EVOLUTION", "EXTENDING"],
    "noticing": ["DISCOVERY", "RECOGNITION"],
    "testing": ["VALIDATION", "CHALLENGE"],
    "dependence": ["ENABLING", "REQUIRING"],
    "structure": ["ENCOMPASSING", "COMPOSING"],
    "influence": ["INFORMING", "CAUSING"],
}
_DATED: LiteralString = " UNION ALL ".join(
    f"""{keys_of(label)} WITH n LIMIT $sample WITH n WHERE n.t_valid IS NOT NULL
    RETURN '{label}' AS label LIMIT 1"""
    for label in journal.TYPES
)
# Neo4j would have to read every node, to leave out placeholders.
_COUNTS = """SELECT type, count(*) FROM lineage.memory_journal_nodes WHERE tenant_id = %s
    GROUP BY type ORDER BY type"""
_RELATIONS: LiteralString = " UNION ALL ".join(
    f"{edges_of(type_)} RETURN type(r) AS type LIMIT 1" for type_ in journal.RELATIONS
)


class DescribingCalls(JournalCalls):
    @call("computes")
    def list_allowed_types(self) -> Reply:
        """The 21 types of journal node. `create_entities` takes those of experience."""
        process = "Days, aims and stretches of work. Only the process tools make them."
        experience = "What was learnt or met on the way. create_entities makes them."
        categories = {
            "process": {"description": process, "types": journal.PROCESS_TYPES},
            "experience": {"description": experience, "types": journal.EXPERIENCE_TYPES},
        }
        return Reply(result={"total_types": len(journal.TYPES), "categories": categories})

    @call("computes")
    def list_allowed_relation_types(self) -> Reply:
        """The 16 types of journal relation. `create_relations` takes those of experience."""
        process = "Between days, aims and stretches of work. Only the process tools make them."
        experience = "From or to an entity. create_relations makes them."
        layers = {
            "process": {"description": process, "types": journal.PROCESS_RELATIONS},
            "experience": {"description": experience, "subcategories": _SUBCATEGORIES},
        }
        return Reply(result={"total_types": len(journal.RELATIONS), "layers": layers})

    @call("reads")
    def get_neo4j_schema(self) -> Reply:
        """The labels and relationship types that your journal uses, with each label's number of
        nodes and its properties."""
        with self._graph() as run:
            sample = self._services.settings.neo4j_schema_sample_size
            dated = {label for (label,) in run(_DATED, sample=sample)}
            relations = sorted(type_ for (type_,) in run(_RELATIONS))
        with self._services.postgres() as connection:
            counts = dict(connection.execute(_COUNTS, [self.tenant]).fetchall())
        usual = ["name", "description", "t_created"]
        result = {
            "node_labels": list(counts),
            "relationship_types": relations,
            "node_counts": counts,
            "node_properties": {label: usual + ["t_valid"] * (label in dated) for label in counts},
        }
        return Reply(result=result)

    @call("reads")
    def read_neo4j_cypher(
        self,
        *,
        query: Words,
        params: Annotated[JsonObject | None, Field(description="Values for its $names.")] = None,
    ) -> Reply:
        """Run Cypher that only reads, and return its rows. It sees the whole database, so filter
        on `tenant_id`. It may use no procedure, LOAD CSV, SHOW or USE."""
        settings = self._services.settings
        if RAW not in settings.mcp_tool_policy:
            raise Forbidden(f"Raw Cypher is refused unless LINEAGE_MCP_TOOL_POLICY names {RAW}.")
        try:
            timeout = settings.neo4j_read_timeout
            rows, cut = raw.guarded(self._services.graph, query, params or {}, timeout)
        except BadInput as error:
            raise BadInput(str(error).replace("cypher:", "query:", 1)) from None
        return Reply(result=rows, truncated=cut)
