"""The Merkle tree of RFC 6962, in memory that grows with the logarithm of its size."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from hashlib import sha256
from typing import Self

HASH_BYTES = 32


def leaf_hash(data: bytes) -> bytes:
    return sha256(b"\0" + data).digest()


def _node(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


@dataclass
class Tree:
    size: int = 0
    peaks: list[bytes] = field(default_factory=list)  # one whole subtree for each bit of the size

    @classmethod
    def of(cls, hashes: Iterable[bytes]) -> Self:
        tree = cls()
        for one in hashes:
            tree.add(one)
        return tree

    @classmethod
    def stored(cls, size: int, peaks: bytes) -> Self:
        """Damaged peaks give a wrong root, which a check finds. They must not stop the sealer."""
        starts = range(0, HASH_BYTES * size.bit_count(), HASH_BYTES)
        return cls(size, [peaks[at : at + HASH_BYTES].ljust(HASH_BYTES) for at in starts])

    def add(self, hash_: bytes) -> None:
        carried, self.size = self.size, self.size + 1
        while carried & 1:
            hash_, carried = _node(self.peaks.pop(), hash_), carried >> 1
        self.peaks.append(hash_)

    @property
    def root(self) -> bytes:
        if not self.peaks:
            return sha256().digest()
        return reduce(lambda right, left: _node(left, right), reversed(self.peaks))


def _halves(leaves: range) -> tuple[range, range]:
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return leaves[:split], leaves[split:]


def inclusion(position: int, size: int) -> list[range]:
    """The subtrees whose roots prove that a leaf is in the tree."""
    proof, around = [], range(size)
    while len(around) > 1:
        left, right = _halves(around)
        around, beside = (left, right) if position in left else (right, left)
        proof.append(beside)
    return proof[::-1]


def consistency(old: int, size: int) -> list[range]:
    """The subtrees whose roots prove that the tree begins with its first `old` leaves."""
    proof, around = [], range(size)
    while old and around.stop != old:
        left, right = _halves(around)
        around, beside = (left, right) if old <= left.stop else (right, left)
        proof.append(beside)
    return [*[around] * (around.start > 0), *proof[::-1]]
