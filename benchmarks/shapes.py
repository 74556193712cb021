"""The rows of each workload, as SQL that commits a range of flows. The seed is Postgres's."""

from dataclasses import dataclass

# A flow has ten outcomes, nine links, and on average 2.67 more links for fan-in.
ROWS_PER_FLOW = 10 + 9 + 8 / 3
_LATE_FLOWS = 1_000  # further apart than a batch is long, so that placeholders are written
_SPREAD = "'tenant-' || flow %% 16"


def _steps(tenant: str, flows: str = "%(first)s::int, %(last)s::int") -> str:
    return f"""(SELECT flow, step, {tenant} AS tenant, md5('flow' || flow)::uuid AS correlation,
        timestamptz '2026-08-01Z' + (flow * 10 + step) * interval '1.234567 s' AS moment
        FROM generate_series({flows}) flow, generate_series(0, 9) step) steps"""


def _outcomes(steps: str, summary: str = "NULL") -> str:
    return f"""INSERT INTO lineage.outcomes (outcome_id, tenant_id, correlation_id, source_type,
        source_id, status, workflow_id, created_at, summary)
    SELECT md5(flow || '/' || step)::uuid, tenant, correlation, 'agent', 'agent-' || step,
        CASE WHEN random() < 0.05 THEN 'failed' ELSE 'success' END, 'wf-' || flow %% 20, moment,
        {summary}
    FROM {steps}"""


def _links(steps: str, source: str = "flow || '/' || step - back") -> str:
    return f"""INSERT INTO lineage.agent_lineage_links (id, tenant_id, source_id, target_id,
        relation, context, created_at)
    SELECT md5(flow || '/' || step || '/' || back)::uuid, tenant, md5({source})::uuid,
        md5(flow || '/' || step)::uuid,
        (ARRAY['invoked', 'contributed-to', 'escalated-to', 'governed-by'])
            [1 + (random() * 3)::int],
        jsonb_build_object('correlation_id', correlation), moment
    FROM {steps}, generate_series(1, 2) back
    WHERE back <= step AND (back = 1 OR (flow + step) %% 3 = 0)"""


def _some(per_flow: float, of: str) -> str:
    """Ids of rows among all the flows so far."""
    return f"""ARRAY(
        SELECT md5((random() * %(last)s)::int || '/' || 1 + (random() * 8)::int{of})::uuid
        FROM generate_series(1, ((%(last)s - %(first)s + 1) * {per_flow})::int))"""


def _of_outcomes(per_flow: float) -> str:
    return f"outcome_id = ANY({_some(per_flow, '')}::text[])"


def _of_links(per_flow: float) -> str:
    first_link = " || '/1'"
    return f"id = ANY({_some(per_flow, first_link)})"


@dataclass(frozen=True)
class Shape:
    statements: list[str]  # one transaction, given the `first` and `last` of its flows
    events_per_flow: float = ROWS_PER_FLOW
    tables: tuple[str, ...] = ("outcomes", "agent_lineage_links")


def _plain(tenant: str) -> list[str]:
    return [_outcomes(_steps(tenant)), _links(_steps(tenant))]


APPEND = Shape(_plain(_SPREAD))
# 75% inserts, 20% updates and 5% deletes. A few ids are drawn twice, or are gone, so draw more.
MIXED = Shape(
    [
        *APPEND.statements,
        f"""UPDATE lineage.outcomes SET status = 'denied', ended_at = now()
        WHERE {_of_outcomes(4.3)}""",
        f"""UPDATE lineage.agent_lineage_links
        SET context = context || jsonb_build_object('seen', random()) WHERE {_of_links(2.15)}""",
        f"DELETE FROM lineage.outcomes WHERE {_of_outcomes(0.8)}",
        f"DELETE FROM lineage.agent_lineage_links WHERE {_of_links(0.8)}",
    ],
    ROWS_PER_FLOW / 0.75,
)
_BEHIND = (
    f"greatest(%(first)s::int - {_LATE_FLOWS}, 0), "
    f"%(last)s::int - CASE WHEN %(final)s THEN 0 ELSE {_LATE_FLOWS} END"
)
LATE = Shape([_links(_steps(_SPREAD)), _outcomes(_steps(_SPREAD, _BEHIND))])
SKEWED = Shape(_plain(f"CASE WHEN flow %% 5 > 0 THEN 'tenant-big' ELSE {_SPREAD} END"))
# One tenant, and every link starts at its first outcome: 105,000 edges in 195,000 events.
HUB = Shape([_outcomes(_steps("'tenant-0'")), _links(_steps("'tenant-0'"), source="'0/0'")])
# Summaries of a million characters, in as many tenants as there are partitions to fill.
BULKY = Shape([_outcomes(_steps("'tenant-' || step + flow"), "repeat(md5(flow::text), 32000)")], 10)
# For a long run: the mixed load, and now and then a change that takes a repair.
CHURN = Shape(
    [
        *MIXED.statements,
        """UPDATE lineage.outcomes SET tenant_id = 'moved'
        WHERE %(last)s %% 50 = 0 AND outcome_id = md5(%(last)s - 60 || '/7')::uuid::text""",
    ],
    MIXED.events_per_flow,
)
_ENTITY, _STEP = "md5(flow || '/' || step)::uuid", "md5('step' || flow)::uuid"
_WORDS = """(SELECT string_agg(left(md5((flow * step + i) %% 20000 || ''), 7), ' ')
    FROM generate_series(1, 8) i)"""
# A reasoning step that touches ten new entities, each related to the one before it.
MEMORY = Shape(
    [
        f"""INSERT INTO lineage.memory_entities
            (tenant_id, id, type, name, folded_name, description)
        SELECT tenant, {_ENTITY}, 'PERSON', name, name, {_WORDS}
        FROM {_steps(_SPREAD)}, concat('person ', left(md5(flow || '/' || step), 12)) name""",
        f"""INSERT INTO lineage.memory_traces (tenant_id, id, session_id, task)
        SELECT tenant, {_STEP}, 's', 'import' FROM {_steps(_SPREAD)} WHERE step = 0""",
        f"""INSERT INTO lineage.memory_steps (tenant_id, id, trace_id, step_number)
        SELECT tenant, {_STEP}, {_STEP}, 1 FROM {_steps(_SPREAD)} WHERE step = 0""",
        f"""INSERT INTO lineage.memory_touches (tenant_id, step_id, entity_id)
        SELECT tenant, {_STEP}, {_ENTITY} FROM {_steps(_SPREAD)}""",
        f"""INSERT INTO lineage.memory_relations (tenant_id, source_id, target_id, type)
        SELECT tenant, {_ENTITY}, md5(flow || '/' || step - 1)::uuid, 'KNOWS'
        FROM {_steps(_SPREAD)} WHERE step > 0""",
    ],
    31,
    tuple(f"memory_{name}" for name in ("entities", "traces", "steps", "touches", "relations")),
)
