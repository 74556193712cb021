"""Agent memory, in the shapes that NAMS 0.8.0 reads, and the journal that the MCP tools keep."""

from pipeline.projections.kinds import Table
from pipeline.projections.memory import conversations, journal, knowledge, reasoning

# A table comes after those that it refers to.
MEMORY_TABLES: dict[str, Table] = {
    table.name: table
    for table in (*conversations.TABLES, *knowledge.NODES, *reasoning.TABLES, *knowledge.EDGES)
} | {table.name: table for table in journal.TABLES}
