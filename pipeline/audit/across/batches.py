"""Reads what it takes to judge many outcomes, a batch at a time, so that memory stays flat."""

from collections.abc import Iterator

from pipeline.audit.contract import Node
from pipeline.audit.flow.grounds import Grounds
from pipeline.audit.reading import Reading

LIMIT = 250_000  # of the outcomes and of the links that one judgment can rest on
Batch = tuple[list[Node], Grounds]


def with_causes(reading: Reading, ids: list[str]) -> Iterator[Batch]:
    return _batches(reading, ids, 2_000, causes=True)


def with_flows(reading: Reading, ids: list[str]) -> Iterator[Batch]:
    return _batches(reading, ids, 1_000, causes=False)


def _batches(reading: Reading, ids: list[str], size: int, *, causes: bool) -> Iterator[Batch]:
    """In the order of the ids."""
    for at in range(0, len(ids), size):
        some, grounds = ids[at : at + size], Grounds(reading.new_store(), LIMIT)
        nodes = grounds.store.of_ids(some)
        if causes:
            grounds.add_with_causes(nodes, are_whole=True)
        else:
            grounds.add_flows(nodes)
        apart = {node.correlation_id or node.outcome_id for node in nodes}
        if grounds.cut and len(apart) > 1:
            yield from _batches(reading, some, len(some) // 8 + 1, causes=causes)
        else:
            reading.cut("edges", grounds.cut)
            yield nodes, grounds
