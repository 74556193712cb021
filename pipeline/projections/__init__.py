"""Row to nodes and edges. No I/O, no clock, no randomness."""

from pipeline.projections.kinds import Kind, Table
from pipeline.projections.lineage import LINKS, OUTCOMES
from pipeline.projections.memory import MEMORY_TABLES
from pipeline.projections.registry import AGENTS, ESCALATION, ESCALATIONS

# Tables of nodes come first, so that an edge written with its ends needs no placeholder.
TABLES: dict[str, Table] = {table.name: table for table in (OUTCOMES, AGENTS, LINKS)}
# What each table gives, and then what is derived from several.
KINDS: dict[str, tuple[Kind, ...]] = {
    **{name: table.kinds for name, table in TABLES.items()},
    ESCALATIONS: (ESCALATION,),
}
# With those that only `setup --memory` adds.
ALL_TABLES = TABLES | MEMORY_TABLES
ALL_KINDS = KINDS | {name: table.all_kinds for name, table in MEMORY_TABLES.items()}
