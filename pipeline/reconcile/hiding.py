"""Reads the stored dismissals that hide dead letters of forgotten rows, whose nodes still exist.

Each is a hash of what was forgotten, with the time up to which its letters are hidden in place of
a reason.
"""

from collections.abc import Iterable

from pipeline.bookkeeping.letters import Letter
from pipeline.projections.edits import short_id


class Hidden:
    def __init__(self, dismissed: Iterable[tuple[str, str]]) -> None:
        self._until = {name: int(until) for name, until in dismissed if name.startswith("gone:")}

    def __contains__(self, letter: Letter) -> bool:
        if not self._until:
            return False
        tenant, flows = letter.tenant, {None, letter.flow}
        names = [_name("letter", letter.id), *(_name("all", tenant, flow) for flow in flows)]
        if letter.state == "resolved":  # an open one's row is still there, or is new
            if names[0] in self._until:  # its record may have reached Kafka only afterwards
                return True
            names += [_name("old", tenant, flow) for flow in flows]
        return any(letter.failed_at <= self._until.get(name, -1) for name in names)


def _name(*parts: str | None) -> str:
    return f"gone:{short_id(*parts)}"
