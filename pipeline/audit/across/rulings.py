"""The verdicts of the flows in a list. Each is that flow's own policy audit."""

from collections import defaultdict

from pipeline.audit.across.listing import Flow, Key, key_of
from pipeline.audit.contract import Node, Options
from pipeline.audit.flow import grounds
from pipeline.audit.flow.grounds import Grounds
from pipeline.audit.flow.queries import Queries
from pipeline.audit.flow.store import NO_FLOW, Scope
from pipeline.audit.reading import Reading

LARGEST = 5_000  # outcomes of a flow
_READ_FOR_EACH = 2_000  # outcomes, on average: flows may have long causes in others
_AT_ONCE = 100


def add_verdicts(reading: Reading, flows: list[Flow]) -> None:
    """The rows of many are read together, which spares each audit its own queries."""
    small = sorted((f for f in flows if f.outcomes <= LARGEST), key=lambda flow: flow.outcomes)
    room = _READ_FOR_EACH * len(flows)
    for at in range(0, len(small), _AT_ONCE):
        some = {
            (flow.correlation_id, None if flow.correlation_id else flow.outcome_id): flow
            for flow in small[at : at + _AT_ONCE]
        }
        together = reading.new_store()
        nodes = together.of_flows([id_ for id_, _ in some if id_], LARGEST * _AT_ONCE)
        nodes += together.of_ids([lone for _, lone in some if lone])
        Grounds(together).add_with_causes(nodes, are_whole=True)
        together.links("downstream", [node.outcome_id for node in nodes], grounds.LIMIT)
        members: dict[Key, list[Node]] = defaultdict(list)
        for node in nodes:
            members[key_of(node)].append(node)
        for key, flow in some.items():
            if members[key] and room > 0:
                own = reading.apart(together)
                audit = Queries(own, Scope(key[0] or NO_FLOW), Options()).audit(
                    own.store.take(members[key])
                )
                flow.verdict = audit().verdict
                room -= len(own.store.nodes)
