"""Each tenant's log of every version of its rows, as a Merkle tree that others can check."""
