"""A step that was paused, the person who answered, and the step that went on. No I/O."""

from pipeline.spans.dataflow.derivation import Derivation
from pipeline.spans.dataflow.places import Act, Offers


class Pauses:
    def __init__(self, known: Derivation) -> None:
        self._known, self._paused = known, Offers()
        self._taken_up: set[Act] = set()
        self._answer_in: dict[str | None, Act] = {}  # by the run that it resumed
        self._held_up: dict[Act, Act] = {}  # by a pause, the model whose calls wait for it

    def answered(self, person: Act) -> None:
        self._answer_in[person.clue.parent] = person

    def add(self, act: Act, call: int) -> None:
        """A paused step runs again under the same call's id, most often in another trace."""
        paused = self._paused.nearest(act, call)
        if paused and paused.clue.name == act.clue.name and paused not in self._taken_up:
            self._taken_up.add(paused)
            if answer := next(filter(None, map(self._answer_in.get, act.above)), None):
                # Whoever is asked about a tool's call agrees to that, and not to all that follows.
                if model := self._held_up.get(paused):
                    self._known.approval_for[model] = answer
                via = "approval" if model or paused.clue.is_tool else "resume"
                self._known.link(paused, answer, "observed", via, "escalated-to")
                self._known.link(answer, act, "observed", via)
            self._known.link(paused, act, "observed", "resume")
        if act.is_paused:
            self._paused.add(act, [call])
            model = self._known.model_before(act, ended=True) or self._held_up.get(paused or act)
            if model and any(model.is_open(at) for at in range(len(model.clue.asks))):
                self._held_up[act] = model
