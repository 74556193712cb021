"""Numbers the partitions of several topics in one row, so that they count as one log."""

from collections.abc import Mapping
from typing import Self


class Lanes:
    """For our own topic, a lane is simply the partition."""

    def __init__(self, partitions: Mapping[str, int]) -> None:
        self.topics = sorted(partitions)
        self.places = [(name, at) for name in self.topics for at in range(partitions[name])]
        self.numbers = {place: number for number, place in enumerate(self.places)}

    @classmethod
    def of(cls, log_id: str) -> Self:
        parts = (topic.split(":") for topic in log_id.split(","))
        return cls({name: int(count) for name, count, _ in parts})


def log_id(topics: Mapping[str, tuple[int, str]]) -> str:
    """From each topic's partition count and id. It changes whenever a lane would."""
    return ",".join(f"{name}:{count}:{id_}" for name, (count, id_) in sorted(topics.items()))
