"""Which outcomes and links a picture has. A story's is folded, and cut to the part that matters."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

from pipeline.audit.contract import STRENGTH, Answer, Edge, Node
from pipeline.audit.flow.story import Story

LARGE = 60  # outcomes, past which only the subject's surroundings are drawn
_AROUND = 30
_FAN = 3  # causes, and effects, of each
_LOOKED_BACK = 200  # outcomes, in the search for another way

Pair = tuple[str, str]


@dataclass(frozen=True)
class Sketch:
    nodes: dict[str, Node]  # the nearest first
    edges: list[Edge]
    outside: dict[str, str]  # of an outcome, the bound that it lies beyond
    lit: set[Pair] = field(default_factory=set)
    beyond: Counter[str] = field(default_factory=Counter)  # each one's links that are left out
    left_out: int = 0  # outcomes


def sketch(answer: Answer) -> Sketch:
    nodes = {n.outcome_id: n for n in sorted(answer.subgraph_nodes, key=lambda node: node.depth)}
    crossed = (link for link in answer.crossings if link.outside.outcome_id not in nodes)
    outside = {link.outside.outcome_id: link for link in crossed}
    nodes |= {id_: link.outside for id_, link in outside.items()}
    whole = Sketch(
        nodes,
        [*answer.edges, *answer.crossings],
        {id_: link.leaves for id_, link in outside.items()},
    )
    if not isinstance(answer, Story):
        return whole
    hidden = set(answer.folded)
    paths = [[id_ for id_ in path if id_ in nodes and id_ not in hidden] for path in answer.lit]
    folded = _folded(
        replace(whole, lit={pair for path in paths for pair in pairwise(path)}), hidden
    )
    subject = answer.outcome.outcome_id
    if len(folded.nodes) <= LARGE:
        return folded
    if answer.whole:  # should even that be cut, the subject stays
        return replace(folded, nodes={subject: answer.outcome} | folded.nodes)
    return _around(folded, subject, [id_ for path in paths for id_ in path])


def _folded(whole: Sketch, hidden: set[str]) -> Sketch:
    """A way through plumbing becomes one link, unless the picture shows another way."""
    into = defaultdict(list)
    for edge in whole.edges:
        into[edge.target].append(edge)
    kept = [e for e in whole.edges if e.source not in hidden and e.target not in hidden]
    causes = defaultdict(set)
    for edge in kept:
        causes[edge.target].add(edge.source)
    nodes = {id_: node for id_, node in whole.nodes.items() if id_ not in hidden}
    shortcuts = [
        edge
        for id_ in nodes
        for edge in _through(id_, into, hidden)
        if edge.source not in causes[id_]
    ]
    for edge in shortcuts:
        causes[edge.target].add(edge.source)
    for edge in shortcuts:
        plain = edge.relation in ("invoked", "contributed-to")
        causes[edge.target].remove(edge.source)
        if not plain or (edge.source, edge.target) in whole.lit or not _leads(edge, causes):
            causes[edge.target].add(edge.source)
            kept.append(edge)
    return replace(whole, nodes=nodes, edges=kept)


def _through(id_: str, into: dict[str, list[Edge]], hidden: set[str]) -> Iterator[Edge]:
    """From each nearest cause that is shown. Such a link is as strong as its weakest part."""
    queue, seen = deque(edge for edge in into[id_] if edge.source in hidden), {id_}
    while queue and len(seen) < _LOOKED_BACK:
        later = queue.popleft()
        if later.source in seen:
            continue
        seen.add(later.source)
        if later.source not in hidden:
            yield later
            continue
        for earlier in into[later.source]:
            evidence = min(earlier.evidence, later.evidence, key=STRENGTH.__getitem__)
            telling = later if earlier.relation == "invoked" else earlier
            ends = {"source": earlier.source, "target": id_, "evidence": evidence}
            queue.append(telling.model_copy(update=ends))


def _leads(edge: Edge, causes: dict[str, set[str]]) -> bool:
    found, seen = [edge.target], {edge.target}
    for id_ in found:
        if edge.source in causes[id_] or len(found) > _LOOKED_BACK:
            return edge.source in causes[id_]
        found += sorted(causes[id_] - seen)
        seen |= causes[id_]
    return False


def _around(whole: Sketch, subject: str, lit: list[str]) -> Sketch:
    """The subject's paths, then its causes and its effects, a few of each outcome."""
    causes, effects = defaultdict(list), defaultdict(list)
    for edge in whole.edges:
        causes[edge.target].append(edge.source)
        effects[edge.source].append(edge.target)
    ends = lit if len(lit) <= _AROUND else lit[: _AROUND // 2] + lit[-_AROUND // 2 :]
    chosen = dict.fromkeys([subject, *ends])
    for onward, most in (causes, 2 * _AROUND // 3), (effects, _AROUND):
        met = [subject]
        for id_ in met:
            near = dict.fromkeys(one for one in onward[id_] if one not in met)
            for one in sorted(near, key=lambda one: _dullness(whole.nodes[one]))[:_FAN]:
                if one in chosen or len(chosen) < most + len(ends):
                    chosen[one] = None
                    met.append(one)
    edges = [edge for edge in whole.edges if edge.source in chosen and edge.target in chosen]
    beyond = Counter(
        id_ for id_ in chosen for one in {*causes[id_], *effects[id_]} if one not in chosen
    )
    nodes = {id_: node for id_, node in whole.nodes.items() if id_ in chosen}
    left_out = len(whole.nodes) - len(nodes)
    return replace(whole, nodes=nodes, edges=edges, beyond=beyond, left_out=left_out)


def _dullness(node: Node) -> int:
    return {"denial": 0, "failure": 0, "success": 2}.get(node.result, 1)
