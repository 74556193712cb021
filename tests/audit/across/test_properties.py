"""The properties that a mapping adds show in answers, and can be asked for."""

import pytest

from pipeline.errors import BadInput
from tests.support.asking import auditors

MAPPING = """
[tables.outcomes.properties]
region = {}
cost = { type = "decimal" }
order_id = { type = "integer" }
urgent = { type = "boolean" }
tags = { type = "list" }

[tables.links.properties]
weight = { type = "float" }
"""
SAME = {"action": "pay", "requires": "check", "same": "order_id"}


def test_they_are_shown_filtered_on_followed_and_compared(bare):
    bare.create_loose_tables()
    bare.sql(
        """ALTER TABLE outcomes DROP payload, ADD region text, ADD cost numeric, ADD order_id int,
            ADD urgent bool, ADD tags text[];
        ALTER TABLE agent_lineage_links ADD weight float8;
        INSERT INTO outcomes (outcome_id, tenant_id, correlation_id, source_id, status, region,
            cost, order_id, urgent, tags) VALUES
        ('check', 'a', 'f', 'check', 'allowed', '=eu', 12.50, 7731, true, '{vip,new}'),
        ('pay', 'a', 'f', 'pay', 'ok', NULL, NULL, 8842, NULL, NULL),
        ('other', 'a', 'g', 'x', 'ok', 'us', 125, 1, false, '{}')"""
    )
    bare.link("check", "pay", weight=0.5)
    bare.use(MAPPING)
    bare.setup()
    bare.start_worker()
    bare.wait()
    shown = {
        "region": "=eu",
        "cost": "12.5",
        "order_id": 7731,
        "urgent": True,
        "tags": ["vip", "new"],
    }
    trace = bare.ok("trace", "pay", "--tenant", "a", "--json").json
    assert trace["subgraph_nodes"][0]["properties"] == shown
    assert trace["edges"][0]["properties"] == {"weight": 0.5}
    assert '""region"": ""=eu""' in bare.ok("trace", "pay", "--tenant", "a", "--format", "csv").out

    def flows(*conditions):
        flags = (flag for one in conditions for flag in ("--where", one))
        return bare.ok("audit", "flows", "--tenant", "a", "--json", *flags).json["flows"]

    for condition in "region==eu", "cost=12.500", "order_id = 8842", "urgent=True", "tags=vip":
        assert [flow["properties"] for flow in flows(condition)] == [shown], condition
    assert flows("region=us", "urgent=true") == []
    with auditors(bare) as auditor:
        assert [one.outcome_id for one in auditor("a").impact(value="7731").affected] == [
            "check",
            "pay",
        ]
        (broken,) = auditor("a", SAME).violations().violations
        assert broken.outcome_id == "pay"
        assert "8842" not in broken.model_dump_json()  # a webhook would send it
        for asked, said in (
            ({"where": ["regoin=eu"]}, "Did you mean 'region'"),
            ({"where": ["cost=much"]}, "does not fit cost"),
            ({"user": "ann"}, "have no payload"),
        ):
            with pytest.raises(BadInput, match=said):
                auditor("a").flows(**asked)
