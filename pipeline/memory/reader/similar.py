"""Finds the pairs of names that are alike, among many."""

import time
from collections.abc import Iterator, Sequence

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import JaroWinkler

from pipeline.graph.connection import TooMuch

THRESHOLD = 0.92
_ROWS, _COLUMNS = 512, 4096


def similar_pairs(names: Sequence[str], most: int, deadline: float) -> list[tuple[float, int, int]]:
    """The `most` alike above the threshold, as similarity and two places in `names`."""
    order = np.array(sorted(range(len(names)), key=lambda at: (len(names[at]), names[at])))
    ordered = [names[at] for at in order]
    best = np.empty((0, 3))
    floor = THRESHOLD
    for top, left in _blocks(ordered):
        if time.monotonic() > deadline:
            raise TooMuch("The search for duplicates ran out of time.")
        scores = process.cdist(
            ordered[top : top + _ROWS],
            ordered[left : left + _COLUMNS],
            scorer=JaroWinkler.similarity,
            score_cutoff=floor - 1e-6,
            dtype=np.float64,
            workers=-1,
        )
        rows, columns = np.nonzero(scores)
        # Rounded, since a pair at exactly the threshold can come out a hair above it.
        values = scores[rows, columns].round(9)
        kept = (rows + top < columns + left) & (values > THRESHOLD)
        ends = np.sort([order[rows[kept] + top], order[columns[kept] + left]], axis=0)
        best = np.concatenate([best, np.column_stack([values[kept], *ends])])
        if len(best) > 2 * most:
            best = _first(best, most)
            floor = best[-1, 0]
    return [(float(score), int(a), int(b)) for score, a, b in _first(best, most)]


def _blocks(ordered: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Skips the names that are too long to be alike: the shorter needs 0.6 of the longer."""
    for top in range(0, len(ordered), _ROWS):
        longest = len(ordered[min(top + _ROWS, len(ordered)) - 1])
        for left in range(top, len(ordered), _COLUMNS):
            if len(ordered[left]) * 0.6 > longest:
                break
            yield top, left


def _first(pairs: np.ndarray, most: int) -> np.ndarray:
    return pairs[np.lexsort((pairs[:, 2], pairs[:, 1], -pairs[:, 0]))[:most]]
