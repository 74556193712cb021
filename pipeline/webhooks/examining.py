"""What some flows give cause to tell, as the graph has them now."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pipeline.audit.across import batches, matching
from pipeline.audit.across.court import Court
from pipeline.audit.across.listing import MEMBERS, Key, key_of
from pipeline.audit.across.matching import MEETS
from pipeline.audit.across.scanning import Part
from pipeline.audit.across.waiting import questions
from pipeline.audit.contract import Node
from pipeline.audit.flow.grounds import Grounds
from pipeline.audit.flow.order import NEVER
from pipeline.audit.flow.recovery import OPEN, Recovery
from pipeline.audit.reading import Reading
from pipeline.changes import keys
from pipeline.settings.webhooks import Event

_FLOWS_AT_ONCE = 2_000
_PATIENCE = 10  # settling times
_OF_KEYS = f"UNWIND $keys AS key {MEMBERS} UNWIND members AS n"
_SIGNS = f", $match AS m WHERE {MEETS} RETURN collect(n.outcome_id)"


@dataclass(frozen=True)
class Found:
    id: str
    event: Event
    flow: str | None
    outcome_id: str
    data: dict[str, Any]  # no summary or property, since it leaves the house
    rule: str | None = None
    patience: int = 1  # how many settling times it waits
    since: datetime | None = None  # of an escalation


@dataclass
class Examined:
    found: list[Found] = field(default_factory=list)
    undecided: set[str] = field(default_factory=set)  # outcomes whose findings may stand or not
    folded: set[str] = field(default_factory=set)  # against their policy, and found under a rule
    failed: set[Key] = field(default_factory=set)  # the flows that could not be examined

    def __ior__(self, other: "Examined") -> "Examined":
        self.found += other.found
        self.undecided |= other.undecided
        self.folded |= other.folded
        self.failed |= other.failed
        return self


def finding_id(pipeline: str, tenant: str, event: str, *about: str) -> str:
    return hashlib.sha256(keys.join(pipeline, tenant, event, *about).encode()).hexdigest()[:32]


def examine(reading: Reading, flows: Collection[Key]) -> Examined:
    settings, examined, listed = reading.settings, Examined(), [*flows]
    reading.note_all_letters()
    wanted = {e for hook in settings.webhooks for e in hook.events if hook.wants(reading.tenant, e)}
    signs = matching.results(settings, "failure", *OPEN, unanswered=True)
    for at in range(0, len(listed), _FLOWS_AT_ONCE):
        part = Part(reading, _OF_KEYS, {"keys": listed[at : at + _FLOWS_AT_ONCE]})
        court = Court(reading)
        for _, one in court.judge(part):
            id_ = finding_id(settings.name, reading.tenant, "violation", one.outcome_id, one.rule)
            data = one.model_dump(mode="json")
            found = Found(id_, "violation", one.correlation_id, one.outcome_id, data, one.rule)
            examined.found.append(found)
        examined.undecided |= court.undecided
        examined.folded |= court.folded
        if wanted - {"violation"}:
            for nodes, grounds in batches.with_flows(reading, part.ask(_SIGNS, match=signs.given)):
                if grounds.cut:
                    examined.undecided.update(node.outcome_id for node in nodes)
                    continue
                both = *_failed(reading, nodes, grounds), *_waiting(reading, nodes, grounds)
                examined.found += [one for one in both if one.event in wanted]
    return examined


def _failed(reading: Reading, nodes: list[Node], grounds: Grounds) -> Iterator[Found]:
    store, by_flow, recovery = grounds.store, defaultdict(list), Recovery(grounds.store)
    for node in grounds.members.values():
        by_flow[key_of(node)].append(node)
    for flow, lone in dict.fromkeys(key_of(node) for node in nodes if node.result == "failure"):
        if not (standing := recovery.standing(by_flow[flow, lone])):
            continue
        first = min(standing, key=lambda n: (not recovery.is_origin(n), n.finished_at or NEVER))
        origin = [first, *recovery.failed_within(first)][-1]
        # A span is sent when it ends, so the agent around a failed call may still be at work.
        around = (store.nodes.get(node.causation_id or "") for node in standing)
        calls = all(node.source_type not in ("agent", "workflow") for node in standing)
        at_work = calls and all(one and one.placeholder for one in around)
        named = {
            "correlation_id",
            "workflow_id",
            "outcome_id",
            "source_type",
            "source_id",
            "status",
        }
        yield Found(
            finding_id(reading.settings.name, reading.tenant, "failure", flow or "", lone or ""),
            "failure",
            flow,
            origin.outcome_id,
            origin.model_dump(mode="json", include={*named, "created_at"}),
            patience=_PATIENCE if at_work else 1,
        )


def _waiting(reading: Reading, nodes: list[Node], grounds: Grounds) -> Iterator[Found]:
    for one in questions(grounds.store, nodes):
        yield Found(
            finding_id(reading.settings.name, reading.tenant, "waiting", one.outcome_id),
            "waiting",
            one.correlation_id,
            one.outcome_id,
            one.model_dump(mode="json", exclude={"summary", "properties"}),
            since=one.since,
        )
