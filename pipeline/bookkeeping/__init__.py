"""How far the graph has got, what it still needs, and waiting for it."""
