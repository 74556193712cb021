"""Who asked for a tool, or for whatever else a model can, and where its arguments came from."""

from collections import defaultdict

from pipeline.spans.dataflow import places
from pipeline.spans.dataflow.clues import Clue
from pipeline.spans.dataflow.derivation import Derivation, Evidence
from pipeline.spans.dataflow.places import Act, Had, Offers

_RESULTS_BACK = 500  # that an argument's value is looked for in


class Calls:
    def __init__(self, known: Derivation) -> None:
        self._known, self._handoffs = known, Offers()
        self._taken_up: set[Act] = set()
        self._given: dict[str, Had] = {}  # by home

    def add(self, act: Act) -> int:
        """Returns the id of its call."""
        clue = act.clue
        asker, call = self._asker(act)
        if asker:
            self._known.asked.add(act)
            act.had = asker.had
            if answer := self._known.approval_for.get(asker):
                self._known.link(answer, act, "observed", "approval")
        else:
            self._known.written.add(act, clue.wrote)
            self._known.unasked.add(act, clue.gave)
        self._known.retried(act)
        self._values(act, act.had if asker else self._given.get(act.home))
        if clue.kind == "tool":
            self._known.after_checks(act)
        elif clue.kind == "handoff":
            self._handoffs.add(act, [clue.about])
        elif asker and clue.kind == "retriever":
            self._known.written.add(act, clue.wrote)
        self._known.results.add(act, [call] if call else [])
        self._given[act.home] = act, self._given.get(act.home)
        self._known.unseen[act.home] = [*self._known.unseen[act.home][-_RESULTS_BACK:], act]
        if act.node:
            self._known.results_in[act.node.id].append(act)
        return call

    def taking_over(self, agent: Act) -> None:
        handoff = self._handoffs.nearest(agent, agent.clue.name)
        if handoff and handoff not in self._taken_up and handoff.flow is agent.flow:
            self._taken_up.add(handoff)
            self._known.link(handoff, agent, "observed", "handoff", "invoked")
            self._known.first_agent[agent.clue.id] = self._known.names_of(handoff)[0]

    def _asker(self, act: Act) -> tuple[Act | None, int]:
        """With the id of the call. Ids repeat, so the nearest and latest that fits is taken."""
        clue, fitting = act.clue, []
        for model in self._known.asks.to(act, clue.call or clue.name) or self._known.asks.to(
            act, clue.name
        ):
            for at, (call, name, arguments) in enumerate(model.clue.asks):
                same_id, free = call == clue.call, model.is_open(at)
                same = name == clue.name and arguments == clue.arguments
                without_id = not clue.call or call == name
                if (same_id and (free or same)) or (without_id and same and free):
                    fitting.append(((act.closeness(model), model.order, free, -at), model, at))
        evidence: Evidence = "observed"
        if fitting:
            _, model, at = max(fitting, key=lambda one: one[0])
        else:
            latest, evidence = self._known.model_before(act, ended=False), "inferred"
            if latest is None or not _may_be_asked_for(clue):
                return None, clue.call
            model = latest
            free_asks = (
                at
                for at, (_, name, _) in enumerate(model.clue.asks)
                if model.is_open(at) and (name == clue.name or clue.kind == "handoff")
            )
            if (at := next(free_asks, -1)) < 0 and model.clue.reply:
                return None, clue.call  # its reply is known, and asks for no such thing
        model.answers.setdefault(at, []).append(act)
        self._known.link(model, act, evidence, "call", "invoked")
        return model, model.clue.asks[at][0] if at >= 0 else clue.call

    def _values(self, act: Act, had: Had) -> None:
        """The latest result that held each identifier, and the only one that held an amount."""
        wanted, amounts = {*act.clue.took}, {*act.clue.took_amounts}
        holders: dict[int, list[Act]] = defaultdict(list)
        for giver in places.results(had, _RESULTS_BACK):
            if not (wanted or amounts):
                break
            if giver.gave.isdisjoint(wanted) and giver.gave.isdisjoint(amounts):
                continue
            if act.can_know(giver) and giver.ended_before(act):
                if not giver.gave.isdisjoint(wanted):
                    self._known.link(giver, act, "observed", "value")
                    wanted -= giver.gave
                for amount in amounts & giver.gave:
                    holders[amount].append(giver)
        for some in holders.values():
            if len({(one.clue.name, one.clue.arguments) for one in some}) == 1:
                self._known.link(some[0], act, "observed", "value")


def _may_be_asked_for(clue: Clue) -> bool:
    """A guardrail or a retriever is run by the program."""
    return clue.kind in ("tool", "handoff") or clue.is_tool
