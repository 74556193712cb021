"""`lineage_trace`: what led to an outcome, what followed from it, or a whole flow."""

from collections import defaultdict
from typing import Literal

from pipeline.audit.contract import MAX_BRANCHES, Answer, Direction
from pipeline.audit.flow.branches import MOST_COUNTED, branches
from pipeline.audit.flow.order import ranks


class Trace(Answer):
    query_type: Literal["lineage_trace"]
    direction: Direction
    branch_count: int
    branch_relation_sequences: list[list[str]]
    cyclic: bool


def trace(found: Answer, direction: Direction) -> Trace:
    """A branch is a path that ends or starts at the outcome, or in a whole flow at an end."""
    causes, effects = defaultdict(list), defaultdict(list)
    for edge in found.edges:
        causes[edge.target].append((edge.relation, edge.source))
        effects[edge.source].append((edge.relation, edge.target))
    ids = [node.outcome_id for node in found.subgraph_nodes]
    rank = ranks(ids, ((edge.source, edge.target) for edge in found.edges))
    if found.entity_id is None:
        leading_on = {e.source for e in found.edges if rank[e.source] < rank[e.target]}
        up, down = [id_ for id_ in ids if id_ not in leading_on], []
    else:
        up = [found.entity_id] if direction != "downstream" else []
        down = [found.entity_id] if direction != "upstream" else []
    before = branches(up, causes, MAX_BRANCHES)
    after = branches(down, effects, MAX_BRANCHES - len(before.sequences))
    listed = before.sequences + [sequence[::-1] for sequence in after.sequences]
    count = min(before.count + after.count, MOST_COUNTED)
    answer = Trace(
        **dict(found),
        direction=direction,
        branch_count=count,
        branch_relation_sequences=listed,
        cyclic=any(rank[edge.source] >= rank[edge.target] for edge in found.edges),
    )
    if count > len(listed):
        answer.truncated_by.append("branches")
    return answer
