"""The OpenAI Agents SDK gives a guardrail's span no verdict. Only its parent's status tells."""

from collections.abc import Iterator, Mapping

from pipeline.spans.dataflow.clues import Clue

PENDING = "pending"


def verdicts(clues: Mapping[str, Clue]) -> Iterator[tuple[Clue, str]]:
    """For each such guardrail whose parent is among these."""
    for clue in clues.values():
        if (
            clue.awaits
            and (parent := clues.get(clue.parent or ""))
            and parent.result != "unfinished"
        ):
            if parent.about == clue.name:
                yield clue, "denied"
            else:  # when one trips, the others are cancelled
                yield clue, "passed" if parent.result == "success" else "unknown"
