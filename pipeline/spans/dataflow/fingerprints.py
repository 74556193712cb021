"""Keyed hashes, by which two texts are found equal though neither is kept."""

import hashlib
import re
from collections.abc import Iterable
from typing import Any

from pipeline.record.values import parsed

# A prompt puts words before a document and re-quotes it, but leaves the ends of its sentences.
_SENTENCE = re.compile(r'[^.!?\n"<>\\。]{32,}')
_ENDING = 32
_DEPTH = 32


class Fingerprints(dict[str, int]):
    """By text, for one tenant. It remembers them, so it should last for only one request."""

    def __init__(self, key: bytes) -> None:
        self._keyed = hashlib.blake2b(key=key, digest_size=8)

    def __missing__(self, text: str) -> int:
        digest = self._keyed.copy()
        digest.update(text.encode("utf-8", "surrogatepass"))
        found = int.from_bytes(digest.digest(), signed=True)
        if len(text) < 200 and len(self) < 100_000:
            self[text] = found
        return found

    def each(self, texts: Iterable[str]) -> list[int]:
        return sorted([self[text] for text in texts])

    def of_arguments(self, arguments: Any) -> int:
        """Equal however they are spelled: LangChain gives a lone argument without its name."""
        return self["\0".join(leaves(arguments))]


def passages(text: str, most: int) -> list[str]:
    found = [one.rstrip()[-_ENDING:] for one in _SENTENCE.findall(text)[:most]]
    return [one for one in found if len(one) == _ENDING and one.count("  ") < 4]


def leaves(value: Any) -> list[str]:
    found: list[str] = []
    _leaves(value, found, _DEPTH)
    return found


def _leaves(value: Any, found: list[str], depth: int) -> None:
    value = parsed(value)
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, list):
        for one in value if depth else ():
            _leaves(one, found, depth - 1)
    elif value is not None and value != "":
        found.append(str(int(value) if isinstance(value, float) and value.is_integer() else value))
