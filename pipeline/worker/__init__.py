"""Turns the log into the graph. A batch goes through `loop`, `fold/batch` and `commit`."""

import sys

# The Neo4j driver loads NumPy wherever it is installed, and only memory's readers need it.
if "numpy" not in sys.modules:
    sys.modules["numpy"] = None  # type: ignore[assignment]
    try:
        import neo4j  # noqa: F401
    finally:
        del sys.modules["numpy"]
