"""What runs beside the graph in a round: the intake of spans, a rule's webhook, and expiry."""

import json
import time

from pipeline.evidence.erasure import expiry
from pipeline.evidence.history.verifying import Check
from pipeline.local.story import SPANS
from pipeline.postgres.connection import connect
from pipeline.spans.importing import import_files
from tests.support.waiting import until

TRACED, EXPIRING = "traced", "expiring"
_RULE = """settling_time = 0.5
[[rules]]
name = "checked"
action = "issue_refund"
requires = "policy_check"
"""
# A flow that a cold Neo4j was too slow to examine is put off for minutes.
_HURRY = "UPDATE lineage.findings SET due = now() WHERE due > now() + '1 min'"


class Agents:
    def __init__(self, rig, receiver, chance, expires):
        self._rig, self._receiver, self._chance, self._expires = rig, receiver, chance, expires
        self._flows = []
        rig.use(_RULE + receiver.setting("all", f'["{TRACED}"]', 'events = ["violation"]'))
        if expires:
            for flow in "gone", "held":
                rig.outcome(
                    flow, EXPIRING, correlation_id=flow, status="ok", created_at="2020-01-01"
                )
            rig.ok(
                "retention", "hold", "--tenant", EXPIRING, "--flow", "held", "--reason", "a case"
            )
            rig.ok("retention", "set", "--tenant", EXPIRING, "--expire-after", "400d", "--yes")

    def refund(self):
        """The demo's refund after a denial, as a new trace that has only just ended."""
        request, flow = json.loads(SPANS.read_text()), self._chance.randbytes(16).hex()
        scopes = (scope for one in request["resourceSpans"] for scope in one["scopeSpans"])
        spans = [span for scope in scopes for span in scope["spans"]]
        shift = time.time_ns() - max(int(span["endTimeUnixNano"]) for span in spans)
        for span in spans:
            times = "startTimeUnixNano", "endTimeUnixNano"
            span |= {"traceId": flow} | {name: str(int(span[name]) + shift) for name in times}
        path = self._rig.toml.with_name("spans.json")
        path.write_text(json.dumps(request))
        assert import_files(self._rig.settings, TRACED, [path], lambda *_: None).stored == len(
            spans
        )
        self._flows.append(flow)

    def settle(self):
        """Waits for a message about each refund, and ends an expiry that the fault cut short."""
        rig = self._rig

        def all_told():
            rig.sql(_HURRY)
            return len(self._receiver.accepted()) >= len(self._flows)

        until(all_told, timeout=120, pause=0.2)
        with connect(rig.settings) as postgres:
            for tenant in expiry.due(postgres):
                expiry.expire(rig.settings, postgres, tenant)

    def assert_all_is_well(self):
        rig = self._rig
        told = [(one["type"], one["data"]["correlation_id"]) for one in self._receiver.accepted()]
        assert sorted(told) == sorted(("violation.found", flow) for flow in self._flows)
        left = rig.sql("SELECT outcome_id FROM outcomes WHERE tenant_id = %s", EXPIRING)
        assert left == [{"outcome_id": "held"}] * self._expires
        for tenant in TRACED, *[EXPIRING] * self._expires:
            report = Check(rig.settings, tenant, None, patience=120).verify(limit=100)
            assert [one for one in report.findings if one.kind != "gap"] == []
