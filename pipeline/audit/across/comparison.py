"""`compare`: how one flow differs from another, and where they first part."""

from collections import defaultdict, deque
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, Literal

from pydantic import BaseModel, Field
from rapidfuzz.distance import LCSseq

from pipeline.audit.across import batches, rulings
from pipeline.audit.across.flows import FlowFilter, matching_flows
from pipeline.audit.across.listing import Flow, described
from pipeline.audit.across.paging import Name, Page, Paged, page_of
from pipeline.audit.contract import Node
from pipeline.audit.flow.grounds import Grounds
from pipeline.audit.flow.order import NEVER, in_order
from pipeline.audit.flow.recovery import PLUMBING, FlowResult, Recovery
from pipeline.audit.flow.reliance import name_of
from pipeline.audit.flow.store import Scope
from pipeline.audit.reading import Reading
from pipeline.changes.times import EARLIEST, LATEST, to_datetime, to_microseconds
from pipeline.errors import NotFound
from pipeline.record.statuses import Result

_STEPS = 50_000  # of one flow
_CANDIDATES = 1_000  # within one distance


class Pair(Paged):
    flow: Name = Field(description="The flow that is in question.")
    other: Name | None = Field(None, description="By default its workflow's nearest good one.")
    all_steps: bool = Field(False, description="Also list the steps that are the same.")


class Difference(BaseModel):
    change: Literal["added", "missing", "changed", "same"] = Field(
        description="In the flow in question."
    )
    step: str = Field(description="Its source's type and name.")
    outcome_id: str | None
    other_outcome_id: str | None
    status: str | None
    other_status: str | None
    result: Result | None
    other_result: Result | None
    summary: str | None
    other_summary: str | None
    what: list[str] = Field([], description="Of a changed step, a phrase for each difference.")


class Comparison(Page):
    listed = "differences"
    columns = tuple(Difference.model_fields)

    flow: str
    other: str
    result: FlowResult
    other_result: FlowResult
    flows: list[Flow] = Field(description="The two, as `flows` lists them.")
    alike: int = Field(description="How many steps are the same in both.")
    parting: Difference | None = Field(description="The first difference that follows no other.")
    differences: list[Difference] = Field(description="In the order in which the steps ended.")


class _Side:
    """A flow's steps in the order in which they ended, so that a step comes after those within."""

    def __init__(self, reading: Reading, flow: str) -> None:
        self.store = store = reading.new_store()
        members = store.members(Scope(flow), _STEPS)
        if not members:
            reading.note_letters(flow=flow)
            reading.note_amendments([flow])
            raise reading.missing(f"outcomes in the flow {flow}")
        grounds = Grounds(store, batches.LIMIT)
        grounds.add_flows(members[:_STEPS], are_whole=True)
        reading.cut("nodes", len(members) > _STEPS or grounds.cut)
        self.members = [*grounds.members.values()]
        self.recovery = Recovery(store)
        self.result = self.recovery.result(self.members)
        own = grounds.members.keys()
        links = [
            (e.source, e.target)
            for e in store.edges.values()
            if e.source in own and e.target in own
        ]
        told = [node for node in in_order(self.members, links) if node.source_type != PLUMBING]
        if all(node.finished_at for node in told):
            told.sort(key=lambda node: node.created_at or NEVER, reverse=True)
            told.sort(key=lambda node: node.finished_at or NEVER)
        self.steps = told
        facts = reading.payloads.facts(own, ["version"]) if reading.settings.has_postgres else {}
        self.versions = {id_: version for id_, (version,) in facts.items()}

    def causes(self, node: Node) -> set[str]:
        """The steps that it took something from, or that governed it."""
        into = self.store.into.get(node.outcome_id, ())
        causes = (self.store.nodes[e.source] for e in into if e.relation != "invoked")
        return {_step(one) for one in causes if one.source_type not in (PLUMBING, "model", None)}


def compare(reading: Reading, asked: Pair) -> Comparison:
    ours = _Side(reading, asked.flow)
    other = asked.other or _nearest_good(reading, asked.flow, ours.members)
    theirs = _Side(reading, other)
    nodes = ours.store.nodes | theirs.store.nodes
    reading.note_letters(flow=asked.flow, outcomes=[*nodes])
    reading.note_amendments({node.correlation_id for node in nodes.values()}, nodes)
    pairs = [_difference(ours, theirs, *pair) for pair in _paired(ours.steps, theirs.steps)]
    found = [one for one in pairs if one.change != "same"]

    def follows_another(one: Difference) -> bool:
        sides = (ours, one.outcome_id), (theirs, one.other_outcome_id)
        nodes = ((side, side.store.nodes[id_]) for side, id_ in sides if id_)
        return any(n.result == "failure" and not side.recovery.is_origin(n) for side, n in nodes)

    listed, cursor = asked.page(
        ((at, ""), one) for at, one in enumerate(pairs if asked.all_steps else found)
    )
    both = (described(reading, {(id_, None): None}) for id_ in (asked.flow, other))
    lines = [flow for (flow,) in both if flow]
    for line in lines:
        rulings.add_verdicts(reading, [line])
    return Comparison(
        **page_of(reading, cursor),
        flow=asked.flow,
        other=other,
        result=ours.result,
        other_result=theirs.result,
        flows=lines,
        alike=len(pairs) - len(found),
        parting=next((one for one in found if not follows_another(one)), next(iter(found), None)),
        differences=listed,
    )


def _paired(ours: list[Node], theirs: list[Node]) -> Iterator[tuple[Node | None, Node | None]]:
    """Steps that ran side by side may end in any order, so one that has moved keeps its partner."""
    numbers: dict[Any, int] = {}
    partner: dict[int, int] = {}
    free = [[*range(len(ours))], [*range(len(theirs))]]
    # First those that ended alike: of a failure and its retry, it is the failure that was added.
    for key in (lambda node: (_step(node), node.result)), _step:
        a, b = (
            [numbers.setdefault(key(nodes[at]), len(numbers)) for at in places]
            for nodes, places in zip((ours, theirs), free, strict=True)
        )
        for block in LCSseq.opcodes(a, b).as_matching_blocks():
            partner |= {free[0][block.a + k]: free[1][block.b + k] for k in range(block.size)}
        taken, left = set(partner.values()), defaultdict[Any, deque[int]](deque)
        for at in free[1]:
            if at not in taken:
                left[key(theirs[at])].append(at)
        for at in free[0]:
            if at not in partner and (alike := left[key(ours[at])]):
                partner[at] = alike.popleft()
        free = [
            [at for at in free[0] if at not in partner],
            sorted(i for q in left.values() for i in q),
        ]
    missing = deque(free[1])
    for at, node in enumerate(ours):
        while missing and missing[0] < partner.get(at, -1):
            yield None, theirs[missing.popleft()]
        yield node, theirs[partner[at]] if at in partner else None
    yield from ((None, theirs[at]) for at in missing)


def _difference(ours: _Side, theirs: _Side, a: Node | None, b: Node | None) -> Difference:
    what = []
    if a and b:
        if a.result != b.result or (a.result == "unknown" and a.status != b.status):
            what.append(f"{a.status or 'no status'} instead of {b.status or 'no status'}")
        versions = ours.versions.get(a.outcome_id), theirs.versions.get(b.outcome_id)
        if versions[0] != versions[1] and None not in versions:
            what.append(f"version {versions[0]} instead of {versions[1]}")
        if a.source_type != "model":  # which is told of whatever ran before it
            had, usual = ours.causes(a), theirs.causes(b)
            what += [f"did not rely on {name}" for name in sorted(usual - had)]
            what += [f"also relied on {name}" for name in sorted(had - usual)]
    step = a or b
    assert step
    return Difference(
        change="changed" if what else "same" if a and b else "added" if a else "missing",
        step=_step(step),
        outcome_id=a and a.outcome_id,
        other_outcome_id=b and b.outcome_id,
        status=a and a.status,
        other_status=b and b.status,
        result=a and a.result,
        other_result=b and b.result,
        summary=a and a.summary,
        other_summary=b and b.summary,
        what=what,
    )


def _step(node: Node) -> str:
    """Each memory has a name of its own, and an outcome may have none."""
    if node.source_type == "memory":
        return f"memory {(node.source_id or '').partition(':')[0]}"
    name = name_of(node) if node.source_id else node.summary or ""
    return f"{node.source_type or ''} {name}".strip() or "an outcome"


def _nearest_good(reading: Reading, flow: str, members: list[Node]) -> str:
    """In time. One that finished with no failure and no denial is better than any that did not."""
    names = (node.workflow_id or node.by("workflow") for node in members)
    if not (workflow := next(filter(None, names), None)):
        raise NotFound(f"The flow {flow} has no workflow. Name a second flow to compare it with.")
    began = min((node.created_at for node in members if node.created_at), default=None)
    best: tuple[bool, timedelta, str] | None = None
    for period in _widening(began):
        asked = FlowFilter(workflow=workflow, limit=_CANDIDATES, **period)
        near, more = asked.page(matching_flows(reading, asked))
        ranked = (_rank(one, began) for one in near if one.correlation_id not in (None, flow))
        best = min(filter(None, (best, *ranked)), default=None)
        if best and (more or not best[0]):
            break
    if best is None:
        raise reading.missing(f"other flow of the workflow {workflow} that finished")
    return best[2]


def _rank(flow: Flow, began: datetime | None) -> tuple[bool, timedelta, str] | None:
    if flow.result not in ("finished", "recovered"):
        return None
    distance = abs(flow.started_at - began) if flow.started_at and began else timedelta.max
    return bool(flow.failures or flow.denials), distance, flow.correlation_id or ""


def _widening(middle: datetime | None) -> Iterator[dict[str, datetime]]:
    for power in range(13) if middle else ():  # from a second to half a year
        at, reach = to_microseconds(middle), 1_000_000 * 4**power
        yield {
            "since": to_datetime(max(at - reach, EARLIEST)),
            "until": to_datetime(min(at + reach, LATEST)),
        }
    yield {}
