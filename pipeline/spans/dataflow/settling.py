"""Spans of the OpenAI Agents SDK that do not say how they ended. Other spans tell. No I/O.

More spans never undo what is settled here, so their order does not matter.
"""

from pipeline.record.statuses import result_of
from pipeline.spans.dataflow.clues import Clue

PENDING = "pending"


def settle(clues: dict[str, Clue]) -> dict[str, str]:
    """Updates those that can be settled now, and returns their statuses."""
    if not (waiting := [clue for clue in clues.values() if clue.awaits]):
        return {}
    models = sorted((one for one in clues.values() if one.kind == "model"), key=lambda m: m.start)
    last_call = {_agent_of(model, clues): model.start for model in models}
    found = {}
    for clue in waiting:
        parent = clues.get(clue.parent or "")
        if clue.is_tool:  # a call that waits for approval ends its agent's run
            if last_call.get(_agent_of(clue, clues), 0) > clue.start:
                found[clue.id] = "success"
        elif parent and parent.about == clue.name:
            found[clue.id] = "denied"
        elif parent and parent.result != "unfinished":  # when one trips, the others are cancelled
            found[clue.id] = "passed" if parent.result == "success" else "unknown"
    for id_, status in found.items():
        clues[id_] = clues[id_]._replace(result=result_of(status), awaits=False)
    return found


def _agent_of(clue: Clue, clues: dict[str, Clue]) -> str | None:
    turn = clues.get(clue.parent or "")
    return turn.parent if turn and turn.kind == "plumbing" else clue.parent
