"""The verdicts of the flows in a list. Each is that flow's own policy audit."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from pipeline.audit.across.listing import Flow, Key, key_of
from pipeline.audit.contract import Node, Options
from pipeline.audit.flow import grounds
from pipeline.audit.flow.grounds import Grounds
from pipeline.audit.flow.queries import Queries
from pipeline.audit.flow.store import NO_FLOW, Scope
from pipeline.audit.reading import Reading

_LARGEST = 5_000  # outcomes of a flow
_READ_FOR_EACH = 400  # outcomes, on average, with the causes that they have in other flows
_AT_ONCE = 5_000  # outcomes


def add_verdicts(reading: Reading, flows: list[Flow]) -> None:
    """Smallest first, so that a few large flows do not keep a list waiting."""
    room = _READ_FOR_EACH * len(flows)
    for flow, own, members in _read(reading, flows):
        scope = Scope(flow.correlation_id or NO_FLOW)
        flow.verdict = Queries(own, scope, Options()).audit(members)().verdict
        if (room := room - len(own.store.nodes)) <= 0:
            break


def _read(reading: Reading, flows: list[Flow]) -> Iterator[tuple[Flow, Reading, list[Node]]]:
    """The rows of many are read together, which spares each audit its own queries."""
    small = sorted((f for f in flows if f.outcomes <= _LARGEST), key=lambda flow: flow.outcomes)
    batches = defaultdict(list)
    for flow, so_far in zip(small, accumulate(f.outcomes for f in small), strict=True):
        batches[so_far // _AT_ONCE].append(flow)
    for batch in batches.values():
        some = {(f.correlation_id, None if f.correlation_id else f.outcome_id): f for f in batch}
        together = reading.new_store()
        nodes = together.of_flows([id_ for id_, _ in some if id_], grounds.LIMIT)
        nodes += together.of_ids([lone for _, lone in some if lone])
        Grounds(together).add_with_causes(nodes, are_whole=True)
        together.links("downstream", [node.outcome_id for node in nodes], grounds.LIMIT)
        members: dict[Key, list[Node]] = defaultdict(list)
        for node in nodes:
            members[key_of(node)].append(node)
        for key, flow in some.items():
            if members[key]:  # or else it has been deleted meanwhile
                own = reading.apart(together)
                yield flow, own, own.store.take(members[key])
