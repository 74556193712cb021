"""Counts and lists the paths that lead to a node, at a cost that follows edges and not paths."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice

MOST_COUNTED = 2**53 - 1  # the largest whole number that every JSON reader holds exactly

Causes = Mapping[str, Sequence[tuple[str, str]]]  # effect -> (relation, cause)


@dataclass(frozen=True)
class Branches:
    count: int
    sequences: list[list[str]]  # each path's relations, from cause to effect


def branches(targets: Sequence[str], causes: Causes, limit: int) -> Branches:
    """Every path that ends at one of the targets, leaving out the edges that close a cycle."""
    acyclic: dict[str, list[tuple[str, str]]] = {}
    counts: dict[str, int] = {}
    for target in (target for target in targets if target not in acyclic):
        acyclic[target] = []
        stack = [(target, iter(causes.get(target, ())))]
        while stack:
            effect, remaining = stack[-1]
            if (step := next(remaining, None)) is None:
                counts[effect] = min(sum(1 + counts[c] for _, c in acyclic[effect]), MOST_COUNTED)
                stack.pop()
            elif (cause := step[1]) in counts or cause not in acyclic:
                acyclic[effect].append(step)
                if cause not in acyclic:
                    acyclic[cause] = []
                    stack.append((cause, iter(causes.get(cause, ()))))
    listed = islice(chain.from_iterable(_sequences(target, acyclic) for target in targets), limit)
    return Branches(min(sum(counts[t] for t in targets), MOST_COUNTED), list(listed))


def _sequences(target: str, causes: Causes) -> Iterator[list[str]]:
    path: list[str] = []
    stack = [iter(causes[target])]
    while stack:
        if (step := next(stack[-1], None)) is None:
            stack.pop()
            del path[-1:]
        else:
            path.append(step[0])
            yield path[::-1]
            stack.append(iter(causes[step[1]]))
