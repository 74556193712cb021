"""The strongest way from some outcomes to others. No I/O."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pipeline.audit.contract import MAX_PATH, STRENGTH, Evidence

Onward = Callable[[str], Iterable[tuple[str, Evidence]]]


class Path(NamedTuple):
    ids: list[str]  # past MAX_PATH, without its middle
    evidence: Evidence  # the weakest on it
    links: int


class Paths:
    """Of the strongest paths to each outcome, it takes a short one."""

    def __init__(self, starts: Iterable[str], onward: Onward) -> None:
        self._starts, self._onward = dict.fromkeys(starts), onward
        self._came_from: dict[str, tuple[str, Evidence]] = {}

    def reached(self) -> Iterator[str]:
        """All that lies at least one link on. What a weaker link reaches comes later."""
        queues = {evidence: deque[tuple[str, str]]() for evidence in STRENGTH}

        def leave(here: str, so_far: Evidence) -> None:
            for there, evidence in self._onward(here):
                if there not in self._came_from:
                    queues[evidence if STRENGTH[evidence] < STRENGTH[so_far] else so_far].append(
                        (here, there)
                    )

        for start in self._starts:
            leave(start, "declared")
        for evidence, queue in queues.items():
            while queue:
                here, there = queue.popleft()
                if there not in self._came_from:
                    self._came_from[there] = here, evidence
                    yield there
                    if there not in self._starts:
                        leave(there, evidence)

    def to(self, id_: str) -> Path:
        """One that has not been reached is a path by itself."""
        if id_ not in self._came_from:
            return Path([id_], "declared", 0)
        ids = [id_, self._came_from[id_][0]]
        while ids[-1] not in self._starts:
            ids.append(self._came_from[ids[-1]][0])
        shown = ids if len(ids) <= MAX_PATH else ids[: MAX_PATH // 2] + ids[-MAX_PATH // 2 :]
        return Path(shown[::-1], self._came_from[id_][1], len(ids) - 1)
