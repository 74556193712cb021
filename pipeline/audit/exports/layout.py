"""Lays a directed graph out in layers, from the top down.

Each edge has a stop in every layer that it passes. Its first stop holds its label, so no label
covers another, or a card.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from pipeline.audit.flow.order import following, ranks

CARD_WIDTH, CARD_HEIGHT = 232, 68
_GAP, _BETWEEN = 18, 44  # between neighbours, and between two layers of cards
_SWEEPS = 6
_MOST_STOPS = 20_000  # past this, long edges go straight

Point = tuple[float, float]


@dataclass(frozen=True)
class Layout:
    centres: dict[str, Point]
    routes: list[list[Point]]  # for each link, from source to target; empty for a loop
    labels: list[Point]
    width: float
    height: float


def lay_out(
    ids: Sequence[str], links: Sequence[tuple[str, str, float]], card_height: float = CARD_HEIGHT
) -> Layout:
    """A link is its source, its target, and the width of its label."""
    level = _levels(ids, [(a, b) for a, b, _ in links if a != b])
    widths: dict[Hashable, float] = dict.fromkeys(ids, CARD_WIDTH)
    chains: list[list[Hashable]] = []
    for number, (source, target, label) in enumerate(links):
        top, bottom = sorted((source, target), key=level.__getitem__)
        passed = range(level[top] + 1, max(level[bottom], level[top] + 2))
        stops = [(number, at) for at in (passed if len(widths) < _MOST_STOPS else passed[:1])]
        for stop in stops:
            level[stop], widths[stop] = stop[1], label if stop == stops[0] else 0
        chains.append([top, *stops, *([bottom] if source != target else [])])

    layers: list[list[Hashable]] = [[] for _ in range(max(level.values(), default=0) + 1)]
    for item, at in level.items():
        layers[at].append(item)
    above, below = defaultdict(list), defaultdict(list)
    for chain in chains:
        for upper, lower in pairwise(chain):
            above[lower].append(upper)
            below[upper].append(lower)
    x: dict[Hashable, float] = {}
    for layer in layers:
        x |= _spread(layer, dict.fromkeys(layer, 0.0), widths)
    for sweep in range(2 * _SWEEPS + 1):
        near = below if sweep % 2 else above
        for layer in reversed(layers) if sweep % 2 else layers:
            wanted = {
                item: fmean([x[other] for other in near[item]] or [x[item]]) for item in layer
            }
            if sweep < _SWEEPS:
                layer.sort(key=wanted.__getitem__)
            x |= _spread(layer, wanted, widths)

    left = min((x[item] - widths[item] / 2 for item in x), default=0)
    step = (card_height + _BETWEEN) / 2
    points = {item: (x[item] - left, card_height / 2 + level[item] * step) for item in x}
    routes = [[points[item] for item in chain] for chain in chains]
    return Layout(
        centres={id_: points[id_] for id_ in ids},
        routes=[
            [] if source == target else route if chain[0] == source else route[::-1]
            for (source, target, _), chain, route in zip(links, chains, routes, strict=True)
        ],
        labels=[route[1] for route in routes],
        width=max((points[item][0] + widths[item] / 2 for item in x), default=0),
        height=card_height + (len(layers) - 1) * step,
    )


def _levels(ids: Sequence[str], links: list[tuple[str, str]]) -> dict[Hashable, int]:
    """Cards take the even levels. One sinks to just above its first effect, unless that makes
    more links longer than shorter."""
    rank = ranks(ids, links)
    effects, causes = following(links), Counter(target for _, target in links)
    for id_ in sorted(ids, key=lambda id_: -rank[id_]):
        if len(effects[id_]) >= max(causes[id_], 1):
            rank[id_] = max(rank[id_], min(rank[effect] for effect in effects[id_]) - 1)
    return {id_: 2 * rank[id_] for id_ in ids}


def _spread(
    layer: list[Hashable], wanted: Mapping[Hashable, float], widths: Mapping[Hashable, float]
) -> dict[Hashable, float]:
    """The places nearest to those wanted that keep the order and overlap nowhere."""
    offsets, used = [], 0.0
    for item in layer:
        offsets.append(used + widths[item] / 2)
        used += widths[item] + _GAP
    # Neighbours that would overlap pool into a block, which sits at the mean of their wishes.
    blocks: list[tuple[float, int]] = []
    for item, offset in zip(layer, offsets, strict=True):
        total, count = wanted[item] - offset, 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / count:
            total, count = total + blocks[-1][0], count + blocks.pop()[1]
        blocks.append((total, count))
    shifts = [total / count for total, count in blocks for _ in range(count)]
    return {item: at + shift for item, at, shift in zip(layer, offsets, shifts, strict=True)}
