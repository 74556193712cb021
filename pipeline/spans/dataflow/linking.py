"""Derives links from clues, in one pass in order of time. The same clues give the same links."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from pipeline.spans.dataflow import places
from pipeline.spans.dataflow.calls import Calls
from pipeline.spans.dataflow.derivation import Derivation, Derived
from pipeline.spans.dataflow.pauses import Pauses
from pipeline.spans.dataflow.places import Act, Flow
from pipeline.spans.dataflow.prompts import Prompts

_CALLED = ("tool", "retriever", "policy", "handoff")
_ACTING = {*_CALLED, "model", "agent", "human"}


def derive(flows: Mapping[str, Flow]) -> dict[str, list[Derived]]:
    """By flow, the links into its spans."""
    places.place_in_sessions(flows)
    acting = [
        (clue, flow)
        for flow in flows.values()
        for clue in flow.clues.values()
        if clue.kind in _ACTING or clue.step is not None
    ]
    acting.sort(key=lambda one: (one[0].start, one[0].end, one[0].id))
    known = Derivation()
    prompts, calls, pauses = Prompts(known), Calls(known), Pauses(known)
    nodes: dict[str, dict[int, list[Act]]] = defaultdict(lambda: defaultdict(list))
    for order, (clue, flow) in enumerate(acting):
        act, call = Act(clue, flow, order), clue.call
        if clue.step is not None:
            nodes[act.home][clue.step].append(act)
        elif clue.kind == "model":
            prompts.add(act)
        elif clue.kind in _CALLED:
            call = calls.add(act)
        elif clue.kind == "human":
            pauses.answered(act)
        if clue.kind == "agent":
            calls.taking_over(act)
        if call:
            pauses.add(act, call)
    _join_nodes(known, nodes.values())
    return {flow: [*links.values()] for flow, links in known.links.items()}


def _join_nodes(known: Derivation, graphs: Iterable[Mapping[int, list[Act]]]) -> None:
    """A graph's state carries what no prompt shows, so nodes of plain code are joined by order.

    Where several nodes are followed by several, nothing says which led to which.
    """
    for steps in graphs:
        for step, causes in steps.items():
            effects = steps.get(step + 1, ())
            for cause in causes if 1 in (len(causes), len(effects)) else ():
                for effect in effects:
                    if (cause.clue.id, effect.clue.id) not in known.joined:
                        for one in _inner(known, cause) or [cause]:
                            known.link(one, effect, "inferred", "state")


def _inner(known: Derivation, node: Act) -> list[Act]:
    """The calls that a node's result comes from. A policy's is its own."""
    if node.clue.kind == "policy":
        return []
    model = known.last_model_in.get(node.clue.id)
    return known.results_in.get(node.clue.id, []) + ([model] if model else [])
