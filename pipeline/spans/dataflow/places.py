"""Where a span stands among the others, which decides what it can have seen. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pipeline.spans.dataflow.clues import Clue

SESSION_REACH = 100  # traces, which bounds the work on a session that never ends
_ANCESTORS = 100
_CANDIDATES = 50  # the latest that are looked at, of those with one fingerprint

# The results that a conversation has had: the latest, and those before it. Branches share theirs.
Had = tuple["Act", "Had"] | None


@dataclass(slots=True, eq=False)
class Flow:
    id: str
    clues: dict[str, Clue]
    places: dict[int, int] = field(default_factory=dict)  # in each session that has other flows

    @property
    def began(self) -> int:
        return min(clue.start for clue in self.clues.values())

    @property
    def sessions(self) -> set[int]:
        return {clue.session for clue in self.clues.values()} - {0}

    def follows(self, other: "Flow") -> bool:
        return other is self or any(
            0 <= place - other.places.get(session, place + 1) <= SESSION_REACH
            for session, place in self.places.items()
        )


class Act:
    """A span while links are derived.

    Its `home` is the run that it is part of: an agent's, a graph's, or that within a tool.
    """

    __slots__ = (
        "above",
        "answers",
        "clue",
        "flow",
        "gave",
        "had",
        "home",
        "node",
        "order",
        "session",
        "user",
    )

    def __init__(self, clue: Clue, flow: Flow, order: int) -> None:
        self.clue, self.flow, self.order = clue, flow, order
        self.above: list[str] = []  # its ancestors, the nearest first
        self.node: Clue | None = None  # of its graph, that it runs in
        self.gave = frozenset(clue.gave)
        self.had: Had = None
        self.answers: dict[int, list[Act]] = {}  # by the place of the call that it asked for
        self.session, self.user = clue.session, clue.user  # often only a request's span has them
        home = clue.parent if clue.step is not None else None
        id_ = clue.parent
        while id_ and len(self.above) < _ANCESTORS:
            self.above.append(id_)
            up = flow.clues.get(id_)
            if home is None:
                if up is None or (up.step is None and up.kind in ("agent", "workflow", "tool")):
                    home = id_
                elif up.step is not None:
                    home, self.node = up.parent, up
            if up:
                self.session, self.user = self.session or up.session, self.user or up.user
            id_ = up.parent if up else None
        self.home = home or flow.id

    def closeness(self, other: "Act") -> int:
        """The higher, the nearer their common ancestor is."""
        if other.flow is not self.flow:
            return -_ANCESTORS - 1 - (self.session != other.session)
        theirs = {*other.above, other.clue.id}
        return next((-at for at, id_ in enumerate(self.above) if id_ in theirs), -_ANCESTORS)

    def can_know(self, other: "Act") -> bool:
        """The nodes of one step of a graph do not see each other's results."""
        mine, theirs = self.node, other.node
        if mine and theirs and mine is not theirs and self.home == other.home:
            return mine.step != theirs.step
        return self.flow.follows(other.flow) and not differ(self.user, other.user)

    def ended_before(self, later: "Act") -> bool:
        """JavaScript gives a span's start in whole milliseconds."""
        return self.clue.end < later.clue.start + 1_000

    def is_open(self, ask: int) -> bool:
        """Whether this call that it asked for has yet to run."""
        return all(one.is_paused for one in self.answers.get(ask, ()))

    @property
    def is_paused(self) -> bool:
        return self.clue.result == "paused" or (self.clue.awaits and self.clue.is_tool)


class Offers:
    """What earlier spans gave, by fingerprint, to those in their flow and their sessions."""

    def __init__(self) -> None:
        self._by: dict[tuple[object, int], list[Act]] = defaultdict(list)

    def add(self, act: Act, keys: Sequence[int]) -> None:
        for scope in act.flow.id, *act.flow.places:
            for key in keys:
                self._by[scope, key].append(act)

    def to(self, taker: Act, key: int) -> list[Act]:
        found = self._by.get((taker.flow.id, key), [])[-_CANDIDATES:]
        for session in taker.flow.places:
            found += self._by.get((session, key), [])[-_CANDIDATES:]
        return [one for one in found if one is not taker and taker.can_know(one)]

    def nearest(self, taker: Act, key: int) -> Act | None:
        return nearest(taker, self.to(taker, key))


def differ(one: int, other: int) -> bool:
    return bool(one and other and one != other)


def nearest(taker: Act, givers: Sequence[Act]) -> Act | None:
    if len(givers) < 2:
        return givers[0] if givers else None
    return max(givers, key=lambda one: (taker.closeness(one), one.order))


def results(had: Had, most: int) -> Iterator[Act]:
    while had and most:
        yield had[0]
        had, most = had[1], most - 1


def place_in_sessions(flows: Mapping[str, Flow]) -> None:
    members = defaultdict(list)
    for flow in flows.values():
        flow.places = {}
        for session in flow.sessions:
            members[session].append(flow)
    for session, some in members.items():
        if len(some) > 1:
            for place, flow in enumerate(sorted(some, key=lambda one: (one.began, one.id))):
                flow.places[session] = place
