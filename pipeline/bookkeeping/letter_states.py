"""Whether a dead letter is open. The graph knows if its row is still bad, and Postgres the rest."""

from collections.abc import Iterable
from itertools import chain
from typing import Literal, Self

from pipeline.bookkeeping import letters
from pipeline.bookkeeping.letters import Letter
from pipeline.graph.connection import Graph
from pipeline.postgres import dismissals
from pipeline.postgres.connection import connect
from pipeline.projections.edits import short_id
from pipeline.settings import Settings

State = Literal["open", "resolved", "dismissed", "erased"]
_ERASED = "gone:"


class LetterStates:
    """From the id and the reason of each dismissal.

    In SQL schema 8 an erasure left its letters in the graph, and stored a dismissal that hides
    them: a hash of what was erased, with the time up to which it holds in place of a reason.
    """

    def __init__(self, dismissed: Iterable[tuple[str, str]] = ()) -> None:
        self._dismissed = set(dismissed)
        self._erased = {id_: int(at) for id_, at in self._dismissed if id_.startswith(_ERASED)}

    @classmethod
    def read(cls, settings: Settings) -> Self:
        if not settings.has_postgres:
            return cls()
        with connect(settings) as postgres:
            return cls(dismissals.dismissed(postgres, settings.name))

    def of(self, letter: Letter) -> State:
        if self._erased and self._is_erased(letter):
            return "erased"
        dismissed = letter.state == "open" and (letter.id, letter.reason) in self._dismissed
        return "dismissed" if dismissed else letter.state

    def count_open(self, graph: Graph) -> int:
        """Reads only those that may be closed, since in a flood the open ones are very many."""
        ids = [id_ for id_, _ in self._dismissed]
        found: Iterable[Letter] = letters.find(graph, ids=ids, state="open")
        if self._erased:
            found = chain(
                found, letters.find(graph, state="open", until=max(self._erased.values()))
            )
        closed = {one.id for one in found if self.of(one) != "open"}
        return max(letters.count_unresolved(graph) - len(closed), 0)

    def _is_erased(self, letter: Letter) -> bool:
        tenant, flows = letter.tenant, {None, letter.flow}
        names = [_name("letter", letter.id), *(_name("all", tenant, flow) for flow in flows)]
        if letter.state == "resolved":  # an open one's row is still there, or is new
            if names[0] in self._erased:  # its record may have reached Kafka only afterwards
                return True
            names += [_name("old", tenant, flow) for flow in flows]
        return any(letter.failed_at <= self._erased.get(name, -1) for name in names)


def _name(*parts: str | None) -> str:
    return _ERASED + short_id(*parts)
