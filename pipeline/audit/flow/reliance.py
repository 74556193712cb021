"""An agent's run as a person would tell it: who asked for an action, and what they had. No I/O."""

import re
from collections import deque
from collections.abc import Collection, Iterator

from pydantic import BaseModel, Field

from pipeline.audit.contract import STRENGTH, Answer, Edge, Evidence, Node
from pipeline.audit.flow.order import NEVER
from pipeline.audit.flow.recovery import PLUMBING, Recovery
from pipeline.audit.flow.store import Store, context_with
from pipeline.text import clip

_NAMED = 8  # inputs in one sentence
_RESULTS = ("result", "document", "memory")
_ONWARD = ("state", "resume", "approval")
# The id of a span's outcome, or the UUID that is made from it.
_OF_A_SPAN = re.compile(r":[0-9a-f]{32}:[0-9a-f]{16}$|^.{13}-8.{3}-8.{3}-.{12}$")
NAMELESS = ("agent", "model", "LangGraph")  # what LangGraph calls nodes and graphs by itself


class Input(BaseModel):
    """Something that an action relied on. That does not say that it was right or wrong."""

    outcome: Node
    via: str = Field(description="Such as `result`, `value`, `document`, `memory` or `check`.")
    evidence: Evidence = Field(description="The weakest on the way from it.")


def is_agents_run(found: Answer) -> bool:
    """Whether a framework made it. People who record by hand write the story themselves."""
    return any(node.source_type == PLUMBING for node in found.subgraph_nodes) or any(
        edge.via in ("call", "result", "conversation", "state")
        for edge in (*found.edges, *found.crossings)
    )


def main_event(nodes: Collection[Node], recovery: Recovery) -> Node:
    """What an auditor would ask about: where it failed, or else the last deed or denial."""
    rows = sorted((n for n in nodes if not n.placeholder), key=lambda n: n.finished_at or NEVER)
    if failure := next(iter(recovery.standing(rows)), None):
        return recovery.innermost(failure)
    told = [node for node in rows if node.source_type != PLUMBING]
    acts = [
        node
        for node in told
        if node.source_type == "tool" or node.result == "denial" or recovery.is_open(node)
    ]
    if any(node.source_type == "policy" for node in acts):  # an agent only passes its denial on
        acts = [node for node in acts if node.source_type != "agent" or node.result != "denial"]
    return (acts or [node for node in told if node.source_type == "model"] or told or rows)[-1]


class Reliance:
    """Follows only links that the answer has read, which `Store` holds."""

    def __init__(self, store: Store, subject: Node) -> None:
        self._store, self.subject = store, subject
        self._asking = next((e for e in self._into(subject) if e.via == "call"), None)
        self._model = store.nodes[self._asking.source] if self._asking else subject
        self.agent = self._agent_of(self._model) or self._agent_of(subject)
        if self._asking and self._model.source_type == "agent":  # a recorded graph shows no model
            self.agent = self._model
        self.inputs = [*self._inputs().values()]
        self.inputs.sort(key=lambda one: (one.outcome.created_at or NEVER, one.outcome.outcome_id))

    def unfolded(self, node: Node) -> Node | None:
        """Itself, or the nearest around it that is no plumbing."""
        return next((one for one in self._around(node) if one.source_type != PLUMBING), None)

    def sentences(self) -> Iterator[str]:
        it, had = name_of(self.subject), self._listed(*_RESULTS, "reply")
        who = name_of(self.agent) if self.agent else None
        order = "Going by order alone, " if self._is_inferred else ""
        if self._asking:
            results = "result" if len(self._of(*_RESULTS, "reply")) == 1 else "results"
            which = f", which had the {results} of {had}"
            yield f"{order}{it} was asked for by {who or name_of(self._model)}{which * bool(had)}."
        elif had:
            yield f"{order}{it} had what came from {had}."
        if who and not self._asking:
            yield f"It ran within {who}."
        for edge in self._into(self.subject):
            if edge.via == "retry":
                yield f"It tried again after {name_of(self._store.nodes[edge.source])} had failed."
        held = [self._store.nodes[e.source] for e in self._into(self.subject) if e.via == "value"]
        if held:
            yield f"Its arguments hold a value from {_and([name_of(one) for one in held])}."
        if earlier := self._listed("check", *_ONWARD):
            yield f"Before it came {earlier}."
        for edge in self._store.out_of.get(self.subject.outcome_id, ()):
            guard = self._store.nodes[edge.target]
            if self.subject.source_type == "tool" and guard.by("policy") and not guard.status:
                yield f"{name_of(guard)} gave no verdict, and may have kept it from running."
        for edge in self._into(self.agent) if self.agent else ():
            if edge.via == "handoff" and (giver := self._agent_of(self._store.nodes[edge.source])):
                yield f"{who} had taken over from {name_of(giver)}."

    @property
    def _is_inferred(self) -> bool:
        weakest = [one.evidence for one in self._of(*_RESULTS)]
        return "inferred" in (*weakest, self._asking and self._asking.evidence)

    def _inputs(self) -> dict[str, Input]:
        """Back along the conversation, as far as each prompt held all that was before it."""
        found: dict[str, Input] = {}
        queue = deque[tuple[Node, Evidence]]([(self.subject, "declared")])
        if self._asking:
            queue.append((self._model, self._asking.evidence))
        seen = {node.outcome_id for node, _ in queue}
        while queue:
            node, so_far = queue.popleft()
            around = self._store.nodes.get(node.causation_id or "")  # a graph's node has the state
            state = [e for e in self._into(around) if e.via in _ONWARD] if around else []
            for edge in *self._into(node), *state:
                cause = self._store.nodes[edge.source]
                evidence = min(so_far, edge.evidence, key=STRENGTH.__getitem__)
                if edge.via in ("conversation", *_ONWARD) and edge.source not in seen:
                    seen.add(edge.source)
                    queue.append((cause, evidence))
                if self._is_input(edge, cause):
                    known = found.get(edge.source)
                    if known is None or known.via not in _RESULTS:
                        found[edge.source] = Input(outcome=cause, via=edge.via, evidence=evidence)
        return found

    def _is_input(self, edge: Edge, cause: Node) -> bool:
        if edge.via in _ONWARD:
            return cause.source_type in ("policy", "human") or cause.result == "denial"
        known = (*_RESULTS, "value", "check", "reply")
        return edge.via in known and cause.source_type not in (PLUMBING, "handoff")

    def _of(self, *ways: str) -> list[Input]:
        return [one for one in self.inputs if one.via in ways]

    def _listed(self, *ways: str) -> str:
        """Denials are always among those that are named."""
        nodes = [one.outcome for one in self._of(*ways)]
        latest = {self._with_result(node): node for node in nodes}
        denials = [name for name, node in latest.items() if node.result == "denial"]
        shown = {*denials[-_NAMED:], *[*latest][-_NAMED:]}
        more = [f"{len(latest) - len(shown):,} more"] * (len(latest) > len(shown))
        return _and([name for name in latest if name in shown] + more)

    def _with_result(self, node: Node) -> str:
        if node.placeholder:
            for edge in self._store.out_of.get(node.outcome_id, ()):
                if isinstance(name := context_with("unseen", edge.context).get("unseen"), str):
                    return f"{clip(name, 100)} (no span)"
            return f"{name_of(node)} (no row)"
        agent = self._agent_of(node) if node.source_type == "model" else None
        said = node.status or ("no verdict" if node.source_type == "policy" else "success")
        return name_of(agent or node) + f" ({said})" * (said != "success")

    def _agent_of(self, node: Node) -> Node | None:
        kinds = "agent", "workflow"
        around = [one for one in self._around(node) if one is not node and one.source_type in kinds]
        named = [one for one in around[:2] if one.source_id not in NAMELESS]
        return next(iter(named + around), None)

    def _around(self, node: Node | None) -> Iterator[Node]:
        for _ in range(100):
            if node is None:
                return
            yield node
            node = self._store.nodes.get(node.causation_id or "")

    def _into(self, node: Node) -> list[Edge]:
        return self._store.into.get(node.outcome_id, [])


def is_span(node: Node) -> bool:
    return bool(_OF_A_SPAN.search(node.outcome_id))


def name_of(node: Node) -> str:
    """A plain span's source is its whole service, so it goes by its own name."""
    is_plain_span = node.source_type == "service" and is_span(node)
    return clip((is_plain_span and node.summary) or node.source_id or node.outcome_id, 100)


def _and(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
