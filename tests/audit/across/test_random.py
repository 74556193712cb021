"""On random graphs the answers equal recursive SQL, which shares no code with them."""

import random

import pytest

from pipeline.audit.across import flows, scanning
from tests.support.asking import every_page
from tests.support.cases import at

SOURCES = ["pay", "pay", "check", "check", "find", "web", "think", "think"]
STATUSES = ["allowed", "allowed", "ok", "denied", "failed"]
RELATIONS = ["invoked", "contributed-to", "escalated-to", "governed-by"]
STRENGTHS = ["inferred", "observed", "declared"]
RULES = [
    {"name": "checked", "action": "pay", "requires": "check"},
    {"name": "found", "action": "pay", "requires_success": "find"},
    {"name": "never", "action": ["pay", "find"], "never_from": "web"},
]
LINKS = """links AS (
    SELECT source_id AS cause, target_id AS effect, CASE context ->> 'evidence'
        WHEN 'inferred' THEN 0 WHEN 'observed' THEN 1 ELSE 2 END AS strength
    FROM agent_lineage_links WHERE tenant_id = %(tenant)s
    UNION ALL SELECT causation_id, outcome_id, 2 FROM outcomes
    WHERE %(parents)s AND tenant_id = %(tenant)s AND causation_id IS NOT NULL
), own AS (SELECT * FROM outcomes WHERE tenant_id = %(tenant)s)"""
IMPACT = f"""WITH RECURSIVE {LINKS}, reached (id, strength) AS (
    SELECT effect, strength FROM links JOIN own ON outcome_id = cause
    WHERE %(start)s IN (outcome_id, source_id)
    UNION SELECT effect, least(r.strength, l.strength) FROM reached r JOIN links l ON cause = id
) SELECT id, max(strength) FROM reached JOIN own ON outcome_id = id GROUP BY id"""
VIOLATIONS = f"""WITH RECURSIVE {LINKS}, above (action, id) AS (
    SELECT effect, cause FROM links
    UNION SELECT action, cause FROM above JOIN links ON effect = id
), causes AS (SELECT action, own.* FROM above JOIN own ON outcome_id = id WHERE id <> action),
done AS (SELECT * FROM own WHERE status IN ('allowed', 'ok'))
SELECT 'checked', outcome_id FROM done d WHERE source_id = 'pay' AND coalesce((
    SELECT status FROM causes WHERE action = d.outcome_id AND source_id = 'check'
    ORDER BY created_at DESC LIMIT 1), 'none') NOT IN ('allowed', 'ok')
UNION ALL SELECT 'found', outcome_id FROM done d WHERE source_id = 'pay' AND NOT EXISTS (
    SELECT FROM causes WHERE action = d.outcome_id AND source_id = 'find'
    AND status IN ('allowed', 'ok'))
UNION ALL SELECT 'never', outcome_id FROM done d WHERE source_id IN ('pay', 'find') AND EXISTS (
    SELECT FROM causes WHERE action = d.outcome_id AND source_id = 'web')"""


def grow(rig, seed):
    """With cycles, links between flows, and another tenant's links between our outcomes."""
    chance, tenant = random.Random(seed), f"random{seed}"
    ids = [f"{tenant}/{number}" for number in range(chance.choice([30, 60, 160]))]
    times = chance.sample(range(1_000), len(ids))
    for number, id_ in enumerate(ids):
        rig.outcome(
            id_,
            tenant,
            correlation_id=chance.choice([None, *"abcdefghijklmnop"]),
            causation_id=chance.choice(ids[:number]) if number and chance.random() < 0.2 else None,
            source_type="step",
            source_id=chance.choice(SOURCES),
            status=chance.choice(STATUSES),
            created_at=at(times[number]),
        )
    for _ in range(int(len(ids) * chance.choice([0.7, 1.2, 2]))):
        ends = chance.sample(ids, 2)
        ends.sort(key=ids.index if chance.random() < 0.95 else len)
        context = {"evidence": chance.choice(STRENGTHS)}
        whose = tenant if chance.random() < 0.9 else "stranger"
        rig.link(*ends, chance.choice(RELATIONS), whose, context=context)
    rig.wait()
    return tenant, ids


def ask_sql(rig, query, **given):
    return [tuple(row.values()) for row in rig._postgres.execute(query, given)]


@pytest.mark.parametrize("seed", range(12))
def test_impact_violations_and_flows_equal_sql(shared, auditor, seed, monkeypatch):
    tenant, ids = grow(shared, seed)
    given = {"tenant": tenant, "parents": seed % 3 == 0}
    asked = auditor(tenant, *RULES, parent_links=given["parents"])
    monkeypatch.setattr(scanning, "_OUTCOMES_AT_ONCE", 10)
    links = {(a, b) for a, b, _ in ask_sql(shared, f"WITH {LINKS} TABLE links", **given)}

    def is_path(one):
        return (
            one.path[-1] == one.outcome_id and {*zip(one.path, one.path[1:], strict=False)} <= links
        )

    for kind, start in ("outcome", ids[0]), ("outcome", ids[5]), ("source", "web"):
        found = every_page(asked.impact, 25, **{kind: start})
        strengths = sorted((one.outcome_id, STRENGTHS.index(one.evidence)) for one in found)
        assert strengths == sorted(ask_sql(shared, IMPACT, start=start, **given))
        assert all(map(is_path, found))

    found, expected = every_page(asked.violations, 7), ask_sql(shared, VIOLATIONS, **given)
    assert sorted((one.rule, one.outcome_id) for one in found) == sorted(expected) != []
    assert all(map(is_path, found))
    for rule in RULES:  # alone, far more actions keep it plainly
        alone = [one.outcome_id for one in asked.violations(rule=rule["name"]).violations]
        assert sorted(alone) == sorted(id_ for name, id_ in expected if name == rule["name"])

    monkeypatch.setattr(flows, "_FIRST_PART", 2)  # so that both the scan and the indexes serve
    for source in "web", "pay":
        listed = every_page(asked.flows, 3, source=source, since=at(200))
        assert [
            (flow.correlation_id or flow.outcome_id, flow.latest_at) for flow in listed
        ] == ask_sql(
            shared,
            """SELECT coalesce(correlation_id, outcome_id), max(created_at) FROM outcomes
            WHERE tenant_id = %(tenant)s AND source_id = %(source)s AND created_at >= %(since)s
            GROUP BY 1 ORDER BY 2 DESC""",
            tenant=tenant,
            source=source,
            since=at(200),
        )
