"""Which outcomes and links a picture has. A story's is folded, and cut to the part that matters."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import pairwise

from pipeline.audit.contract import STRENGTH, Answer, Edge, Node
from pipeline.audit.flow.order import following, ranks, reach
from pipeline.audit.flow.story import Story

LARGE = 60  # outcomes, past which only the subject's surroundings are drawn
_WIDE = 12  # side by side, likewise
_AROUND = 30
_FAN = 3  # causes, and effects, of each
_MOST_WAYS = 8
_LOOKED_BACK = 50  # outcomes, in the search for another way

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
    folded = _folded(whole, {*answer.folded}, answer.lit)
    paths = [[id_ for id_ in path if id_ in folded.nodes] for path in answer.lit]
    subject = answer.outcome.outcome_id
    links = [(edge.source, edge.target) for edge in folded.edges]
    widest = max(Counter(ranks(folded.nodes, links).values()).values())
    if len(folded.nodes) <= LARGE and widest <= _WIDE:
        return folded
    if answer.whole:  # should even that be cut, the subject's surroundings stay
        near = reach([subject], following([*links, *((b, a) for a, b in links)]))
        return replace(folded, nodes={i: folded.nodes[i] for i in (subject, *near, *folded.nodes)})
    return _around(folded, subject, [id_ for path in paths for id_ in path])


def _folded(whole: Sketch, plumbing: set[str], paths: list[list[str]]) -> Sketch:
    """A way through plumbing becomes one link, unless the picture shows another way."""
    into = defaultdict(list)
    for edge in whole.edges:
        into[edge.target].append(edge)
    rank = ranks(whole.nodes, [(edge.source, edge.target) for edge in whole.edges])
    in_order = sorted(whole.nodes, key=rank.__getitem__)
    ways: dict[str, dict[str, Edge]] = {}  # to each that is hidden, from its nearest shown causes
    for id_ in filter(plumbing.__contains__, in_order):
        # Where a cycle closes or many ways meet, the step itself is the simplest picture.
        in_a_cycle = any(rank[edge.source] >= rank[id_] for edge in into[id_])
        if not in_a_cycle and len(own := _ways(into[id_], ways)) <= _MOST_WAYS:
            ways[id_] = own
    nodes = {id_: node for id_, node in whole.nodes.items() if id_ not in ways}
    lit = {pair for path in paths for pair in pairwise(filter(nodes.__contains__, path))}
    edges = [edge for edge in whole.edges if edge.source in nodes and edge.target in nodes]
    causes = following((edge.target, edge.source) for edge in edges)
    reached: dict[str, set[str]] = defaultdict(set)
    for id_ in filter(nodes.__contains__, in_order):
        found = _ways([edge for edge in into[id_] if edge.source in ways], ways)
        for source in sorted(found.keys() - {*causes[id_]}, key=lambda one: (-rank[one], one)):
            if (source, id_) in lit or not _leads(source, reached[source], id_, causes):
                causes[id_].append(source)
                edges.append(found[source])
            reached[source].add(id_)
    return replace(whole, nodes=nodes, edges=edges, lit=lit)


def _ways(links: list[Edge], ways: dict[str, dict[str, Edge]]) -> dict[str, Edge]:
    """Each is as strong as its weakest part."""
    found = {link.source: link for link in links if link.source not in ways}
    for later in links:
        for source, earlier in ways.get(later.source, {}).items():
            evidence = min(earlier.evidence, later.evidence, key=STRENGTH.__getitem__)
            telling = later if earlier.relation == "invoked" else earlier
            joined = {"source": source, "target": later.target, "evidence": evidence}
            found.setdefault(source, telling.model_copy(update=joined))
    return found


def _leads(source: str, reached: set[str], target: str, causes: dict[str, list[str]]) -> bool:
    """Whether a short search finds a way from the source, or from what it is known to reach."""
    found = [target]
    for id_ in found:
        for cause in causes[id_][-_LOOKED_BACK:]:
            if cause == source or cause in reached:
                return True
            if len(found) < _LOOKED_BACK and cause not in found:
                found.append(cause)
    return False


def _around(whole: Sketch, subject: str, lit: list[str]) -> Sketch:
    """The subject's paths, then its causes and its effects, a few of each outcome."""
    causes = following((edge.target, edge.source) for edge in whole.edges)
    effects = following((edge.source, edge.target) for edge in whole.edges)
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
