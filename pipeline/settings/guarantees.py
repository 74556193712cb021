"""What the topics that workers read guarantee. It is decided here, and nowhere else."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

THEIRS = ".topics"  # ends the name under which someone else's topics count as one log


@dataclass(frozen=True)
class Log:
    name: str  # what the checkpoints are of
    topics: tuple[str, ...]
    # Our connector fills it, so we know how that is set up, and may change it and cut its topic.
    ours: bool
    # Whose changes come in commit order. By key, each change is the last word on its key.
    ordered_by: Literal["tenant", "key"]
    # Marks say how far Postgres has been read, and keep a replay from undoing a repair.
    carries_marks: bool
    # Otherwise workers write one at a time, as the escalation counts need.
    one_writer_per_tenant: bool


def log_of(pipeline: str, own_topic: str, their_topics: Collection[str]) -> Log:
    ours = not their_topics
    return Log(
        name=own_topic if ours else pipeline + THEIRS,
        topics=(own_topic,) if ours else tuple(sorted(their_topics)),
        ours=ours,
        ordered_by="tenant" if ours else "key",
        carries_marks=ours,
        one_writer_per_tenant=ours,
    )
