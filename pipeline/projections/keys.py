"""The keys of nodes and edges."""

from pipeline.changes.keys import join, split
from pipeline.limits import KEY_BYTES

__all__ = ["fits_index", "join", "split"]


def fits_index(key: str) -> bool:
    return len(key.encode()) <= KEY_BYTES
