"""What a call of a model had before it. No I/O.

It sees the whole conversation. It is linked to the call before it and to what is new, so links
grow with the spans and not with their square.
"""

from collections import Counter

from pipeline.spans.dataflow.derivation import Derivation, Derived
from pipeline.spans.dataflow.places import Act, Offers, differ, nearest


class Prompts:
    def __init__(self, known: Derivation) -> None:
        self._known, self._replies, self._by_agent = known, Offers(), Offers()

    def add(self, act: Act) -> None:
        clue, seen = act.clue, list[Act]()
        if clue.size:
            self._by_text(act, self._by_prompt(act, seen), seen)
        else:
            self._by_order(act, seen)
        self._known.retried(act)
        for one in seen:
            act.had = one, act.had
            # An agent that is called as a tool: what it concluded is that tool's result.
            if inner := self._known.last_model_in.get(one.clue.id):
                self._known.link(inner, act, "inferred", "result")
        self._known.after_checks(act)
        if unseen := self._known.unseen.get(act.home):
            unseen[:] = [one for one in unseen if not (one.ended_before(act) and act.can_know(one))]
        self._known.models[act.home].append(act)
        for id_ in act.above:
            self._known.last_model_in[id_] = act
        self._known.asks.add(act, [*{key for call, name, _ in clue.asks for key in (call, name)}])
        self._replies.add(act, [clue.reply] if clue.reply else [])
        self._known.written.add(act, clue.wrote)
        self._by_agent.add(act, self._known.names_of(act) if act.flow.places else ())

    def _by_prompt(self, act: Act, seen: list[Act]) -> Act | None:
        """Follows its prompt back to a reply that a span gave, and returns that span."""
        for reply, first, last, telling, said, calls in act.clue.rounds:
            before, whole = self._giver(act, reply, range(first, last + 1), said, telling=telling)
            for call, count in Counter(call for call, _ in calls).items():
                if not self._had_results(act, self._results_of(act, before, call), count, seen):
                    self._had_unseen(act, f"{first} {call}", dict(calls)[call])
            if before:
                self._known.link(before, act, "observed", "conversation" if whole else "reply")
                act.had = before.had
                return before
        # A prompt that the model's own server completes has only the latest results.
        act.had = seen[0].had if seen else None
        return None

    def _giver(
        self, act: Act, reply: int, sizes: range, said: int, *, telling: bool
    ) -> tuple[Act | None, bool]:
        """The call that gave this reply, and whether all of its prompt is in this one."""
        gave_it = self._replies.to(act, reply) if reply else []
        whole = [one for one in gave_it if one.clue.size in sizes]
        if not whole:
            return nearest(act, gave_it if telling else []), False
        # Many conversations open with the same greeting, but in answer to other words.
        same = [one for one in whole if one.clue.arguments == said]
        whole = same or [one for one in whole if not differ(one.session, act.session)]
        return nearest(act, [one for one in whole if one.session == act.session] or whole), True

    def _had_results(self, act: Act, answers: list[Act], count: int, seen: list[Act]) -> bool:
        results = [one for one in answers if not one.is_paused][-count:]
        for result in results:
            self._known.link(result, act, "observed", "result")
        for paused in () if results else answers:  # it was answered where no span shows it
            self._known.link(paused, act, "observed", "resume")
        seen += results
        return bool(results)

    def _had_unseen(self, act: Act, call: str, name: str) -> None:
        """Plain code ran the tool, or someone refused it. An audit must know that it is missing."""
        if name:
            link = Derived(call, "contributed-to", act.clue.id, "observed", "result", name)
            self._known.links[act.flow.id][call, act.clue.id] = link

    def _results_of(self, act: Act, asker: Act | None, call: int) -> list[Act]:
        if asker is None:
            found = self._known.results.nearest(act, call)
            return [found] if found else []
        asks = enumerate(asker.clue.asks)
        return [one for at, ask in asks if ask[0] == call for one in asker.answers.get(at, ())]

    def _by_text(self, act: Act, before: Act | None, seen: list[Act]) -> None:
        """Documents, other agents' replies, and results that a program put into the prompt."""
        clue, old = act.clue, before.clue if before else None
        for passage in sorted({*clue.read}.difference(old.read if old else ())):
            if giver := self._known.written.nearest(act, passage):
                via = {"model": "reply", "retriever": "document"}.get(giver.clue.kind, "result")
                self._known.link(giver, act, "observed", via)
                seen += [giver] * (via != "reply" and giver not in seen)
        for value in sorted({*clue.took}.difference(old.took if old else ())):
            givers = [one for one in self._known.unasked.to(act, value) if _within_reach(one, act)]
            if (giver := nearest(act, givers)) and giver not in seen:
                via = "document" if giver.clue.kind == "retriever" else "result"
                self._known.link(giver, act, "observed", via)
                seen.append(giver)

    def _by_order(self, act: Act, seen: list[Act]) -> None:
        unseen = self._known.unseen.get(act.home, [])
        if not (before := self._known.model_before(act, ended=True)) and (
            before := self._in_earlier_trace(act)
        ):
            unseen = self._known.unseen.get(before.home, []) + unseen
        if before:
            self._known.link(before, act, "inferred", "conversation")
            act.had = before.had
        for one in unseen:
            if one.ended_before(act) and act.can_know(one) and not one.is_paused:
                is_check = one.clue.kind == "policy" and one not in self._known.asked
                self._known.link(one, act, "inferred", "check" if is_check else "result")
                seen.append(one)

    def _in_earlier_trace(self, act: Act) -> Act | None:
        """The last call of this agent in the session, or of the one that it handed over to."""
        name = self._known.names_of(act)[-1]
        calls = self._by_agent.to(act, name) if name and act.flow.places else []
        earlier = (one for one in calls if one.flow is not act.flow and one.ended_before(act))
        return max(earlier, key=lambda one: one.order, default=None)


def _within_reach(giver: Act, taker: Act) -> bool:
    """An identifier says less than a passage, so one from another agent's run does not count."""
    return giver.flow is taker.flow and (giver.home == giver.flow.id or giver.home in taker.above)
