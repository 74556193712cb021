"""The links that have been derived so far, and what the earlier spans have to offer. No I/O."""

from collections import defaultdict
from typing import Literal, NamedTuple

from pipeline.spans.dataflow.places import Act, Offers

Evidence = Literal["observed", "inferred"]


class Derived(NamedTuple):
    source: str
    relation: str
    target: str
    evidence: Evidence
    via: str
    unseen: str = ""  # the name of a tool that sent no span. Then `source` only tells them apart.


class Derivation:
    def __init__(self) -> None:
        self.links: dict[str, dict[tuple[str, str], Derived]] = defaultdict(dict)
        self.asks, self.results, self.written, self.unasked = Offers(), Offers(), Offers(), Offers()
        self.joined: set[tuple[str, str]] = set()  # nodes of a graph
        # By home
        self.models: dict[str, list[Act]] = defaultdict(list)
        self.unseen: dict[str, list[Act]] = defaultdict(list)  # by a model, so far
        self.first_agent: dict[str, int] = {}  # the name of the one that handed over to it
        self._failed: dict[tuple[str, int, int, int], Act] = {}
        # By span
        self.asked: set[Act] = set()
        self.last_model_in: dict[str, Act] = {}
        self.results_in: dict[str, list[Act]] = defaultdict(list)
        self.approval_for: dict[Act, Act] = {}  # by the model whose calls waited for it

    def link(
        self,
        cause: Act,
        effect: Act,
        evidence: Evidence,
        via: str,
        relation: str = "contributed-to",
    ) -> None:
        """Two spans are joined once, by what is found first. A parent has a link already."""
        source, target = cause.clue.id, effect.clue.id
        if cause is not effect and (source != effect.clue.parent or relation != "invoked"):
            link = Derived(source, relation, target, evidence, via)
            self.links[effect.flow.id].setdefault((source, target), link)
            if cause.node and effect.node:
                self.joined.add((cause.node.id, effect.node.id))

    def model_before(self, act: Act, *, ended: bool) -> Act | None:
        for one in self.models.get(act.home, [])[:-50:-1]:
            if act.can_know(one) and (not ended or one.ended_before(act)):
                return one
        return None

    def names_of(self, act: Act) -> list[int]:
        """Of the agent that its run began with, and of its own."""
        home = act.flow.clues.get(act.home)
        own = home.name if home else 0
        return [self.first_agent.get(act.home, own), own]

    def after_checks(self, act: Act) -> None:
        """A guardrail leaves no trace in what follows it. Nor does a retriever without content."""
        for one in self.unseen.get(act.home, ()):
            kind = one.clue.kind
            silent = kind == "policy" or (kind == "retriever" and not one.clue.wrote)
            if silent and one not in self.asked and one.ended_before(act) and act.can_know(one):
                self.link(one, act, "inferred", "check" if kind == "policy" else "document")

    def retried(self, act: Act) -> None:
        clue = act.clue
        work = act.home, clue.name, clue.arguments, clue.size
        if (failed := self._failed.get(work)) and failed.ended_before(act) and act.can_know(failed):
            self.link(failed, act, "observed" if clue.arguments else "inferred", "retry")
            del self._failed[work]
        if clue.result == "failure":
            self._failed[work] = act
