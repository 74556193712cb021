"""The demo's rows: a dispute and a refund for one tenant, and a release for another.

A third tenant has the spans of `tests/agents/programs/openai_agents.py bypass`.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID

from pipeline.postgres.connection import Connection
from pipeline.record import Cause, Outcome, Recorder, Relation

TENANT, TRACED = "acme", "refund/payout"
OTHER_TENANT, OTHER_TRACED = "globex", "release/rollback"
AGENTS_TENANT, SPANS = "shop", Path(__file__).with_name("refund_spans.json")

_BEGIN = datetime(2026, 8, 3, 9, 0, tzinfo=UTC)
# Name, who did it, status, summary, and the earlier steps that led to it.
_Step = tuple[str, str, str, str, dict[str, Relation]]

_REFUND: list[_Step] = [
    ("request", "workflow support-inbox", "success", "Customer asks for €1,840 back", {}),
    ("plan", "agent triage", "success", "Three checks are needed", {"request": "invoked"}),
    ("order", "tool order-lookup", "success", "Order 7731 arrived damaged", {"plan": "invoked"}),
    ("history", "tool crm", "success", "Two refunds in 90 days", {"plan": "invoked"}),
    ("fraud", "agent fraud-screen", "success", "Risk 0.31, low", {"plan": "invoked"}),
    (
        "proposal",
        "agent refunds",
        "success",
        "Proposes a full refund",
        {"order": "contributed-to", "history": "contributed-to", "fraud": "contributed-to"},
    ),
    ("limit", "policy refund-limit", "denied", "Over €500 needs approval", {"proposal": "invoked"}),
    (
        "hold",
        "agent refunds",
        "blocked",
        "May not pay this alone",
        {"proposal": "contributed-to", "limit": "governed-by"},
    ),
    ("approval", "agent os-agt-004", "success", "Approves the refund", {"hold": "escalated-to"}),
    ("payout", "tool payments", "failed", "The card has expired", {"approval": "invoked"}),
]
_RELEASE: list[_Step] = [
    ("merge", "workflow release", "success", "Version 4.2 is merged", {}),
    ("tests", "tool test-runner", "success", "1,204 tests pass", {"merge": "invoked"}),
    ("scan", "agent security", "success", "No known vulnerabilities", {"merge": "invoked"}),
    ("window", "policy change-window", "allowed", "Outside the freeze", {"merge": "invoked"}),
    (
        "deploy",
        "agent deployer",
        "failed",
        "The canary's error rate is 7%",
        {"tests": "contributed-to", "scan": "contributed-to", "window": "governed-by"},
    ),
    ("incident", "agent on-call", "success", "Decides to go back", {"deploy": "escalated-to"}),
    ("rollback", "tool deploy-api", "success", "4.1 is live again", {"incident": "invoked"}),
]

_EARLIER: list[_Step] = [
    ("request", "workflow support-inbox", "success", "Customer disputes a charge", {}),
    ("screen", "agent fraud-screen", "success", "Risk 0.88, high", {"request": "invoked"}),
    ("review", "agent refunds", "success", "Freezes the order", {"screen": "escalated-to"}),
]
_FLOWS = [
    (TENANT, "dispute", _EARLIER),
    (TENANT, "refund", _REFUND),
    (OTHER_TENANT, "release", _RELEASE),
]

# Tenant, agent, name, whom it escalates to, and what it may do with the graph.
_AGENTS = [
    (TENANT, "os-agt-004", "Supervisor", [], "none"),
    (TENANT, "os-agt-008", "Auditor", ["os-agt-004"], "read"),
    (TENANT, "triage", "Triage", ["refunds"], "none"),
    (TENANT, "refunds", "Refunds", ["os-agt-004"], "none"),
    (TENANT, "fraud-screen", "Fraud screen", ["risk-desk"], "none"),
    (OTHER_TENANT, "deployer", "Deployer", ["on-call"], "none"),
    (OTHER_TENANT, "on-call", "On call", ["os-agt-001"], "none"),
]
_STRUCTURE = [
    ("workflow", "wf-refund", "depends-on", "agent", "refunds"),
    ("agent", "refunds", "depends-on", "tool", "payments"),
    ("policy", "manual-review", "replaced-by", "policy", "refund-limit"),
]


def register(postgres: Connection) -> None:
    with postgres.transaction(), postgres.cursor() as cursor:
        cursor.executemany(
            """INSERT INTO lineage.agents (tenant_id, agent_id, name, escalation_path, graph_access)
            VALUES (%s, %s, %s, %s, %s) ON CONFLICT DO NOTHING""",
            _AGENTS,
        )
        cursor.executemany(
            """INSERT INTO lineage.agent_lineage_links
            (id, tenant_id, created_at, source_type, source_id, relation, target_type, target_id)
            VALUES (%s, %s, %s, %s, %s, %s, %s, %s) ON CONFLICT DO NOTHING""",
            [(UUID(int=n), TENANT, _BEGIN, *link) for n, link in enumerate(_STRUCTURE, 1)],
        )


def tell(recorder: Recorder) -> int:
    """Commit each step with its links, and return how many steps there are."""
    for hour, (tenant, flow, steps) in enumerate(_FLOWS):
        for number, (name, source, status, summary, causes) in enumerate(steps):
            source_type, source_id = source.split()
            began = _BEGIN + timedelta(hours=hour, seconds=4 * number)
            recorder.record(
                Outcome(
                    f"{flow}/{name}",
                    tenant,
                    correlation_id=flow,
                    source_type=source_type,
                    source_id=source_id,
                    status=status,
                    workflow_id=f"wf-{flow}",
                    summary=summary,
                    created_at=began,
                    ended_at=began + timedelta(seconds=3),
                ),
                [Cause(f"{flow}/{cause}", relation) for cause, relation in causes.items()],
            )
    return sum(len(steps) for _, _, steps in _FLOWS)
