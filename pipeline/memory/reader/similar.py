"""Finds the pairs of names that are alike, among many.

Two names can be alike only if they share most of their characters. A matrix product counts those
for many pairs at once, and only the pairs that pass are compared.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import JaroWinkler

from pipeline.graph.connection import TooMuch

THRESHOLD = 0.92
_ROWS, _COLUMNS = 512, 2048
_COUNTED = 63
_DENSE = 0.05  # past this share of a block, comparing all of it is quicker


def similar_pairs(names: Sequence[str], most: int, deadline: float) -> list[tuple[float, int, int]]:
    """The `most` alike above the threshold, as similarity and two places in `names`."""
    order = np.array(sorted(range(len(names)), key=lambda at: (len(names[at]), names[at])), int)
    ordered = np.array(names, dtype=object)[order]
    characters = _characters(list(ordered))
    best = np.empty((0, 3))
    floor = THRESHOLD
    for top, left in _blocks(list(ordered)):
        if time.monotonic() > deadline:
            raise TooMuch("The search for duplicates ran out of time.")
        down, across = slice(top, top + _ROWS), slice(left, left + _COLUMNS)
        needed = _least_shared(len(ordered[top]), len(ordered[left]), floor)
        possible = characters[down] @ characters[across].T >= needed
        rows, columns, values = _compare(ordered[down], ordered[across], possible, floor)
        kept = (rows + top < columns + left) & (values > THRESHOLD)
        ends = np.sort([order[rows[kept] + top], order[columns[kept] + left]], axis=0)
        best = np.concatenate([best, np.column_stack([values[kept], *ends])])
        if len(best) > 2 * most:
            best = _first(best, most)
            floor = best[-1, 0]
    return [(float(score), int(a), int(b)) for score, a, b in _first(best, most)]


def _characters(names: Sequence[str]) -> np.ndarray:
    """Rows whose product is no less than the number of characters that two names share.

    A column stands for a common character's nth occurrence, and the last for all the others.
    """

    def numbered(name: str) -> list[tuple[str, int]]:
        return [(one, n) for one, count in Counter(name).items() for n in range(count)]

    common = Counter(one for name in names[::10] for one in numbered(name)).most_common(_COUNTED)
    column = {one: at for at, (one, _) in enumerate(common)}
    matrix = np.zeros((len(names), _COUNTED + 1), np.float32)
    for row, name in zip(matrix, names, strict=True):
        counted = [column[one] for one in numbered(name) if one in column]
        row[counted] = 1
        row[-1] = (len(name) - len(counted)) ** 0.5
    return matrix


def _least_shared(a: int, b: int, similarity: float) -> float:
    """For names of at least these lengths, granted a common prefix and no transposition."""
    jaro = (similarity - 0.4) / 0.6
    return (3 * jaro - 1) * a * b / max(a + b, 1) - 1e-3


def _compare(
    down: np.ndarray, across: np.ndarray, possible: np.ndarray, floor: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, column and similarity of each pair that reaches the floor."""
    places = np.flatnonzero(possible)
    rows, columns = np.divmod(places, len(across))
    scorer, cutoff = JaroWinkler.similarity, floor - 1e-6
    if len(places) > _DENSE * possible.size:
        scores = process.cdist(
            down, across, scorer=scorer, score_cutoff=cutoff, dtype=np.float64, workers=-1
        ).ravel()[places]
    else:
        scores = process.cpdist(
            down[rows], across[columns], scorer=scorer, score_cutoff=cutoff, dtype=np.float64
        ).ravel()
    found = scores > 0
    # Rounded, since a pair at exactly the threshold can come out a hair above it.
    return rows[found], columns[found], scores[found].round(9)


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
