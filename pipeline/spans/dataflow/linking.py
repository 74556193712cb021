"""Derives links from clues, in one pass in order of time. The same clues give the same links.

A call of a model sees the whole conversation. It is linked to the call before it and to what is
new, so links grow with the spans and not with their square.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple

from pipeline.spans.dataflow import places
from pipeline.spans.dataflow.clues import Clue
from pipeline.spans.dataflow.places import Act, Flow, Had, Offers, nearest

Evidence = Literal["observed", "inferred"]

_CALLED = ("tool", "retriever", "policy", "handoff")
_ACTING = {*_CALLED, "model", "agent", "human"}
_RESULTS_BACK = 500  # that an argument's value is looked for in


class Derived(NamedTuple):
    source: str
    relation: str
    target: str
    evidence: Evidence
    via: str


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
    linker = _Linker()
    for order, (clue, flow) in enumerate(acting):
        linker.add(Act(clue, flow, order))
    linker.join_nodes()
    return {flow: [*links.values()] for flow, links in linker.links.items()}


class _Linker:
    def __init__(self) -> None:
        self.links: dict[str, dict[tuple[str, str], Derived]] = defaultdict(dict)
        self._asks, self._replies, self._results = Offers(), Offers(), Offers()
        self._written, self._unasked, self._handoffs = Offers(), Offers(), Offers()
        self._paused = Offers()
        # By home
        self._models: dict[str, list[Act]] = defaultdict(list)
        self._unseen: dict[str, list[Act]] = defaultdict(list)  # by a model, so far
        self._given: dict[str, Had] = {}
        self._failed: dict[tuple[str, int, int], Act] = {}
        self._nodes: dict[str, dict[int, list[Act]]] = defaultdict(lambda: defaultdict(list))
        # By span
        self._asked: set[Act] = set()
        self._taken_up: set[Act] = set()  # handoffs and pauses
        self._last_model_in: dict[str, Act] = {}
        self._results_in: dict[str, list[Act]] = defaultdict(list)
        self._answer_in: dict[str | None, Act] = {}

    def add(self, act: Act) -> None:
        clue = act.clue
        if clue.kind == "human":
            self._answer_in[clue.parent] = act
            return
        if clue.step is not None:
            self._nodes[act.home][clue.step].append(act)
        elif clue.kind == "model":
            self._model(act)
        elif clue.kind in _CALLED:
            self._called(act)
        handoff = self._handoffs.nearest(act, clue.name) if clue.kind == "agent" else None
        if handoff and handoff not in self._taken_up and handoff.flow is act.flow:
            self._taken_up.add(handoff)
            self._link(handoff, act, "observed", "handoff", "invoked")
        if clue.call:
            self._resumed(act)

    def _link(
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

    # Models

    def _model(self, act: Act) -> None:
        clue, seen = act.clue, list[Act]()
        if clue.size:
            self._by_text(act, self._by_prompt(act, seen), seen)
        else:
            self._by_order(act, seen)
        self._retried(act)
        for one in seen:
            act.had = one, act.had
            # An agent that is called as a tool: what it concluded is that tool's result.
            if inner := self._last_model_in.get(one.clue.id):
                self._link(inner, act, "inferred", "result")
        self._after_checks(act)
        if unseen := self._unseen.get(act.home):
            unseen[:] = [one for one in unseen if not (_ended(one, act) and act.can_know(one))]
        self._models[act.home].append(act)
        for id_ in act.above:
            self._last_model_in[id_] = act
        self._asks.add(act, [*{key for call, name, _ in clue.asks for key in (call, name)}])
        self._replies.add(act, [clue.reply] if clue.reply else [])
        self._written.add(act, clue.wrote)

    def _by_prompt(self, act: Act, seen: list[Act]) -> Act | None:
        """Follows its prompt back to a reply that a span gave, and returns that span."""
        for reply, first, last, telling, calls in act.clue.rounds:
            gave_it = self._replies.to(act, reply) if reply else []
            whole = [one for one in gave_it if first <= one.clue.size <= last]
            before = nearest(act, whole or (gave_it if telling else []))
            for call, count in Counter(calls).items():
                for result in self._results_of(act, before, call)[-count:]:
                    self._link(result, act, "observed", "result")
                    seen.append(result)
            if before:
                self._link(before, act, "observed", "conversation" if whole else "reply")
                act.had = before.had
                return before
        # A prompt that the model's own server completes has only the latest results.
        act.had = seen[0].had if seen else None
        return None

    def _results_of(self, act: Act, asker: Act | None, call: int) -> list[Act]:
        if asker is None:
            found = self._results.nearest(act, call)
            return [found] if found else []
        asks = enumerate(asker.clue.asks)
        return [one for at, ask in asks if ask[0] == call for one in asker.answers.get(at, ())]

    def _by_text(self, act: Act, before: Act | None, seen: list[Act]) -> None:
        """Documents, other agents' replies, and results that a program put into the prompt."""
        clue, old = act.clue, before.clue if before else None
        for passage in sorted({*clue.read}.difference(old.read if old else ())):
            if giver := self._written.nearest(act, passage):
                via = {"model": "reply", "retriever": "document"}.get(giver.clue.kind, "result")
                self._link(giver, act, "observed", via)
                seen += [giver] * (via != "reply" and giver not in seen)
        for value in sorted({*clue.took}.difference(old.took if old else ())):
            givers = [one for one in self._unasked.to(act, value) if _within_reach(one, act)]
            if (giver := nearest(act, givers)) and giver not in seen:
                via = "document" if giver.clue.kind == "retriever" else "result"
                self._link(giver, act, "observed", via)
                seen.append(giver)

    def _by_order(self, act: Act, seen: list[Act]) -> None:
        if before := self._model_before(act, ended=True):
            self._link(before, act, "inferred", "conversation")
            act.had = before.had
        for one in self._unseen.get(act.home, ()):
            if _ended(one, act) and act.can_know(one):
                is_check = one.clue.kind == "policy" and one not in self._asked
                self._link(one, act, "inferred", "check" if is_check else "result")
                seen.append(one)

    def _model_before(self, act: Act, *, ended: bool) -> Act | None:
        for one in self._models.get(act.home, [])[:-50:-1]:
            if act.can_know(one) and (not ended or _ended(one, act)):
                return one
        return None

    def _after_checks(self, act: Act) -> None:
        """A guardrail leaves no trace in what follows it. Nor does a retriever without content."""
        for one in self._unseen.get(act.home, ()):
            kind = one.clue.kind
            silent = kind == "policy" or (kind == "retriever" and not one.clue.wrote)
            if silent and one not in self._asked and _ended(one, act) and act.can_know(one):
                self._link(one, act, "inferred", "check" if kind == "policy" else "document")

    # Tools, and whatever else a model can ask for

    def _called(self, act: Act) -> None:
        clue = act.clue
        asker, call = self._asker(act)
        if asker:
            self._asked.add(act)
            act.had = asker.had
        else:
            self._written.add(act, clue.wrote)
            self._unasked.add(act, clue.gave)
        self._retried(act)
        self._values(act, act.had if asker else self._given.get(act.home))
        if clue.kind == "tool":
            self._after_checks(act)
        elif clue.kind == "handoff":
            self._handoffs.add(act, [clue.about])
        elif asker and clue.kind == "retriever":
            self._written.add(act, clue.wrote)
        self._results.add(act, [call] if call else [])
        self._given[act.home] = act, self._given.get(act.home)
        self._unseen[act.home] = [*self._unseen[act.home][-_RESULTS_BACK:], act]
        if act.node:
            self._results_in[act.node.id].append(act)

    def _asker(self, act: Act) -> tuple[Act | None, int]:
        """With the id of the call. Ids repeat, so the nearest and latest that fits is taken."""
        clue, fitting = act.clue, []
        for model in self._asks.to(act, clue.call or clue.name) or self._asks.to(act, clue.name):
            for at, (call, name, arguments) in enumerate(model.clue.asks):
                same_id, free = call == clue.call, at not in model.answers
                same = name == clue.name and arguments == clue.arguments
                without_id = not clue.call or call == name
                if (same_id and (free or same)) or (without_id and same and free):
                    fitting.append(((act.closeness(model), model.order, free, -at), model, at))
        evidence: Evidence = "observed"
        if fitting:
            _, model, at = max(fitting, key=lambda one: one[0])
        else:
            latest, evidence = self._model_before(act, ended=False), "inferred"
            if latest is None or not _may_be_asked_for(clue):
                return None, clue.call
            model = latest
            free_asks = (
                at
                for at, (_, name, _) in enumerate(model.clue.asks)
                if at not in model.answers and (name == clue.name or clue.kind == "handoff")
            )
            if (at := next(free_asks, -1)) < 0 and model.clue.reply:
                return None, clue.call  # its reply is known, and asks for no such thing
        model.answers.setdefault(at, []).append(act)
        self._link(model, act, evidence, "call", "invoked")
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
            if act.can_know(giver) and _ended(giver, act):
                if not giver.gave.isdisjoint(wanted):
                    self._link(giver, act, "observed", "value")
                    wanted -= giver.gave
                for amount in amounts & giver.gave:
                    holders[amount].append(giver)
        for some in holders.values():
            if len({(one.clue.name, one.clue.arguments) for one in some}) == 1:
                self._link(some[0], act, "observed", "value")

    # Any step

    def _retried(self, act: Act) -> None:
        clue = act.clue
        work = act.home, clue.name, clue.arguments
        if (failed := self._failed.get(work)) and _ended(failed, act) and act.can_know(failed):
            self._link(failed, act, "observed" if clue.arguments else "inferred", "retry")
            del self._failed[work]
        if clue.result == "failure":
            self._failed[work] = act

    def _resumed(self, act: Act) -> None:
        """A paused step runs again under the same call's id, most often in another trace."""
        clue = act.clue
        paused = self._paused.nearest(act, clue.call)
        if paused and paused.clue.name == clue.name and paused not in self._taken_up:
            self._taken_up.add(paused)
            if answer := next(filter(None, map(self._answer_in.get, act.above)), None):
                self._link(paused, answer, "observed", "resume", "escalated-to")
                self._link(answer, act, "observed", "resume")
            self._link(paused, act, "observed", "resume")
        if clue.result == "paused":
            self._paused.add(act, [clue.call])

    def join_nodes(self) -> None:
        """A graph's state carries what no prompt shows, so nodes of plain code are joined by order.

        Where several nodes are followed by several, nothing says which led to which.
        """
        for steps in self._nodes.values():
            for step, causes in steps.items():
                effects = steps.get(step + 1, ())
                for cause in causes if 1 in (len(causes), len(effects)) else ():
                    for effect in effects:
                        if not (self._inner(cause) and self._inner(effect)):
                            for one in self._inner(cause) or [cause]:
                                self._link(one, effect, "inferred", "state")

    def _inner(self, node: Act) -> list[Act]:
        """The calls that a node's result comes from. A policy's is its own."""
        if node.clue.kind == "policy":
            return []
        model = self._last_model_in.get(node.clue.id)
        return self._results_in.get(node.clue.id, []) + ([model] if model else [])


def _ended(earlier: Act, later: Act) -> bool:
    """JavaScript gives a span's start in whole milliseconds."""
    return earlier.clue.end < later.clue.start + 1_000


def _within_reach(giver: Act, taker: Act) -> bool:
    """An identifier says less than a passage, so one from another agent's run does not count."""
    return giver.flow is taker.flow and (giver.home == giver.flow.id or giver.home in taker.above)


def _may_be_asked_for(clue: Clue) -> bool:
    """A guardrail or a retriever is run by the program."""
    return clue.kind in ("tool", "handoff") or clue.is_tool
