"""Row to nodes and edges. No I/O, no clock, no randomness.

A new table joins an optional family, such as that in `memory/`, or a new one in OPTIONAL.
"""

from pipeline.projections import memory
from pipeline.projections.families import Family, Index, index
from pipeline.projections.lineage import LINKS, OUTCOMES, SEARCHED, TIME_INDEX, WORDS_INDEX
from pipeline.projections.registry import AGENTS, ENTRY, ESCALATION, ESCALATIONS

_EVERY_WORD = (
    "`fulltext.analyzer`: 'standard-no-stop-words', `fulltext.eventually_consistent`: false"
)
# Those that a user can map. Tables of nodes come first, so that an edge needs no placeholder.
TABLES = {table.name: table for table in (OUTCOMES, AGENTS, LINKS)}
LINEAGE = Family(
    TABLES,
    (
        index("UNIQUE", "Outcome", "outcome_id"),
        index("UNIQUE", ENTRY.label, ENTRY.key),
        index("RANGE", "Outcome", "correlation_id"),
        index("RANGE", "Outcome", "causation_id"),
        index("RANGE", "Outcome", "tenant_id"),
        Index(TIME_INDEX, "RANGE", "Outcome", ("tenant_id", "created_at")),
        Index(WORDS_INDEX, "FULLTEXT", "Outcome", SEARCHED, config=_EVERY_WORD),
        index("RANGE", "Agent", "agent_id"),
        index("RANGE", ENTRY.label, "tenant_id"),
        Index(
            "lineage_escalations_by_time",
            "RANGE",
            "escalated-to",
            ("tenant_id", "created_at"),
            of_edges=True,
        ),
    ),
    derived={ESCALATIONS: (ESCALATION,)},
)
OPTIONAL = (memory.FAMILY,)
FAMILIES = (LINEAGE, *OPTIONAL)
ALL_TABLES = {name: table for family in FAMILIES for name, table in family.tables.items()}
ALL_KINDS = {name: kinds for family in FAMILIES for name, kinds in family.kinds.items()}
