"""What recall searches: a node's words, and its vector."""

import base64
import hashlib
import math
import re
import struct
import unicodedata
from collections.abc import Sequence
from typing import LiteralString

from pipeline.errors import BadRecord
from pipeline.projections import keys

SCOPE: LiteralString = "_scope"
WORDS: LiteralString = "_words"
ABOUT: LiteralString = "_about"
_ACCENTS = dict.fromkeys(range(0x300, 0x370))
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_JOINERS = re.compile("[_:;,\u00b7]")


def properties(tenant: str, noun: str, texts: Sequence[str | None]) -> dict[str, str]:
    return {SCOPE: scope(tenant, noun), WORDS: folded("\n".join(filter(None, texts)))}


def scope(tenant: str, noun: str) -> str:
    """One token, which lets the full-text index itself filter. No stemmer shortens digits."""
    return str(int.from_bytes(hashlib.sha256(keys.join(tenant, noun).encode()).digest()[:12]))


def about(tenant: str, name: str) -> str:
    """Finds the entities of a name, and its facts, which NAMS joins to nothing."""
    return hashlib.sha256(keys.join(tenant, folded_name(name)).encode()).hexdigest()[:32]


def folded_name(name: str) -> str:
    """Case and spacing do not make another name. Accents do."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def folded(text: str) -> str:
    """Without case or accents, and apart where Lucene would keep two words together."""
    bare = unicodedata.normalize("NFKD", text).translate(_ACCENTS)
    return _JOINERS.sub(" ", _THOUSANDS.sub("", unicodedata.normalize("NFC", bare).casefold()))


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
