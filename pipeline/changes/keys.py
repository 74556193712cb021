"""Keys of several parts, as one text that can be indexed and taken apart again."""

from urllib.parse import unquote

from pipeline.limits import KEY_BYTES


def join(*parts: str) -> str:
    """A colon inside a part is escaped, so no two lists of parts give one key."""
    return ":".join(part.replace("%", "%25").replace(":", "%3A") for part in parts)


def split(key: str, count: int) -> list[str] | None:
    """The parts, or None if `join` makes no such key from that many."""
    parts = [unquote(part) for part in key.split(":")]
    return parts if len(parts) == count and join(*parts) == key else None


def fits_index(key: str) -> bool:
    return len(key.encode()) <= KEY_BYTES
