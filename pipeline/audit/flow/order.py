"""Walks over a graph that is in memory. Each takes linear time, and ends on cycles."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from pipeline.audit.contract import Node

Links = Iterable[tuple[str, str]]
ALWAYS = datetime.min.replace(tzinfo=UTC)
NEVER = datetime.max.replace(tzinfo=UTC)


def following(links: Links) -> defaultdict[str, list[str]]:
    targets = defaultdict(list)
    for source, target in links:
        targets[source].append(target)
    return targets


def reach(starts: Iterable[str], onward: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """All that lies at least one link on, nearest first, each with the node it was reached from."""
    came_from: dict[str, str] = {}
    queue = deque(starts)
    while queue:
        here = queue.popleft()
        for there in onward.get(here, ()):
            if there not in came_from:
                came_from[there] = here
                queue.append(there)
    return came_from


def ranks(ids: Iterable[str], links: Links) -> dict[str, int]:
    """The longest chain of links into each node. Only a link that closes a cycle does not rise."""
    onward = following(links)
    targets = {target for some in onward.values() for target in some}
    finished: list[str] = []
    seen: set[str] = set()
    for start in sorted(ids, key=targets.__contains__):
        if start in seen:
            continue
        seen.add(start)
        stack = [(start, iter(onward[start]))]
        while stack:
            there = next((node for node in stack[-1][1] if node not in seen), None)
            if there is None:
                finished.append(stack.pop()[0])
            else:
                seen.add(there)
                stack.append((there, iter(onward[there])))
    rank = dict.fromkeys(finished, 0)
    for node in reversed(finished):
        seen.remove(node)
        for there in onward[node]:
            if there in seen:
                rank[there] = max(rank[there], rank[node] + 1)
    return rank


def in_order(nodes: Iterable[Node], links: Links) -> list[Node]:
    """By time, and causes before effects where times are equal or missing."""
    by_id = {node.outcome_id: node for node in sorted(nodes, key=lambda node: node.outcome_id)}
    links = sorted(links)
    rank, onward = ranks(by_id, links), following(links)
    # One without a time stands just before its earliest effect.
    time: dict[str, datetime] = {}
    for id_ in sorted(by_id, key=lambda id_: -rank[id_]):
        effects = (time.get(effect, NEVER) for effect in onward[id_])
        time[id_] = by_id[id_].created_at or min(effects, default=NEVER)
    return sorted(by_id.values(), key=lambda node: (time[node.outcome_id], rank[node.outcome_id]))


def first_failure(nodes: Iterable[Node], rank: Mapping[str, int]) -> Node | None:
    """The one that finished first, and a cause before its effect where times do not tell."""
    failures = (node for node in nodes if node.result == "failure")
    return min(failures, key=lambda n: (n.finished_at or NEVER, rank[n.outcome_id]), default=None)


def spread(
    own: Mapping[str, int], onward: Mapping[str, Sequence[str]], order: list[str]
) -> defaultdict[str, int]:
    """For each outcome, the bits of all that lead to it."""
    got: defaultdict[str, int] = defaultdict(int)
    queue, queued = deque(order), set(order)
    while queue:
        queued.remove(here := queue.popleft())
        bits = got[here] | own.get(here, 0)
        for there in onward.get(here, ()) if bits else ():
            if bits & ~got[there]:
                got[there] |= bits
                if there not in queued:  # a cycle
                    queue.append(there)
                    queued.add(there)
    return got


def groups(nodes: Mapping[str, Node], links: list[tuple[str, str]]) -> dict[str, str]:
    """Outcomes that a link or a flow joins are in one group. Groups use the same bits."""
    first: dict[str | None, str] = {}
    joined = links + [
        (id_, first.setdefault(node.correlation_id, id_))
        for id_, node in nodes.items()
        if node.correlation_id
    ]
    beside = following([*joined, *((b, a) for a, b in joined)])
    found: dict[str, str] = {}
    for id_ in nodes:
        if id_ not in found:
            found |= dict.fromkeys([id_, *reach([id_], beside)], id_)
    return found
