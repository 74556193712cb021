"""Whether a command is alive and whether it is ready, as probes ask."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple


class Health(NamedTuple):
    """Each is None when all is well, and otherwise says what is wrong."""

    stuck: str | None = None
    unready: str | None = None


@dataclass
class Pulse:
    """What a worker's loop tells other threads, and its supervisor, about itself."""

    unready: str | None = "starting"
    beat_at: float = field(default_factory=time.monotonic)  # all processes share this clock

    def beat(self) -> None:
        self.beat_at = time.monotonic()

    def silence(self) -> float:
        return time.monotonic() - self.beat_at

    def health(self, timeout: float) -> Health:
        silence = self.silence()
        stuck = f"a worker has been stuck for {silence:.0f} s" if silence > timeout else None
        return Health(stuck, stuck or self.unready)
