"""Agent memory, in the shapes that NAMS 0.8.0 reads, and the journal that the MCP tools keep."""

from pipeline.projections.families import Family
from pipeline.projections.kinds import Table
from pipeline.projections.memory import conversations, indexes, journal, knowledge, reasoning

# A table comes after those that it refers to.
MEMORY_TABLES: dict[str, Table] = {
    table.name: table
    for table in (*conversations.TABLES, *knowledge.NODES, *reasoning.TABLES, *knowledge.EDGES)
} | {table.name: table for table in journal.TABLES}

FAMILY = Family(
    MEMORY_TABLES,
    (*indexes.NAMS, *indexes.OURS),
    migrations=("memory", "journal", "aliases", "privacy"),
    options_table="memory_settings",
    default_options={"dimensions": 384},
    # NAMS rewrites the whole graph on connecting unless it finds these.
    graph_migrations=("entity_keys_backfill", "relation_type_backfill"),
    personal=True,
)
