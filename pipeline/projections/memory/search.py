"""What recall searches: a node's words, and its vector."""

import base64
import hashlib
import math
import struct
import unicodedata
from collections.abc import Sequence
from typing import LiteralString

from pipeline.changes import keys
from pipeline.errors import BadRecord

SCOPE: LiteralString = "_scope"
WORDS: LiteralString = "_words"
ABOUT: LiteralString = "_about"


def properties(tenant: str, noun: str, texts: Sequence[str | None]) -> dict[str, str]:
    from pipeline.projections.memory.analysis import indexed  # only a worker with memory loads it

    return {SCOPE: scope(tenant, noun), WORDS: indexed("\n".join(filter(None, texts)))}


def scope(tenant: str, noun: str) -> str:
    """One token, which lets the full-text index itself filter. No stemmer shortens digits."""
    return str(int.from_bytes(hashlib.sha256(keys.join(tenant, noun).encode()).digest()[:12]))


def about(tenant: str, name: str) -> str:
    """Finds the entities of a name, and its facts, which NAMS joins to nothing."""
    return hashlib.sha256(keys.join(tenant, folded_name(name)).encode()).hexdigest()[:32]


def folded_name(name: str) -> str:
    """Case and spacing do not make another name. Accents do."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def packed(numbers: Sequence[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()


def vector(text: str) -> list[float]:
    try:
        numbers = [
            one for (one,) in struct.iter_unpack("<f", base64.b64decode(text, validate=True))
        ]
    except (ValueError, struct.error):
        numbers = []
    if not (any(numbers) and all(map(math.isfinite, numbers))):
        raise BadRecord("bad-value", "embedding is not a vector of finite 32-bit floats in base64.")
    return numbers
