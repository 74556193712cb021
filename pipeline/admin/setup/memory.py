"""The flags `--memory` and `--dimensions`."""

from pipeline.errors import CannotRun
from pipeline.graph.connection import Graph
from pipeline.postgres import catalog
from pipeline.postgres.connection import Connection
from pipeline.projections.families import Installed
from pipeline.projections.memory import FAMILY
from pipeline.projections.memory.indexes import VECTORS


def families(postgres: Connection, memory: bool, dimensions: int | None) -> Installed:
    """Those that are set up, and memory if it is asked for."""
    found = catalog.families(postgres)
    existing = found.get(FAMILY, {}).get("dimensions")
    if existing and dimensions not in (None, existing):
        raise CannotRun(
            f"Memory was set up for vectors of {existing} dimensions, which its rows now hold."
        )
    if dimensions and not (memory or existing):
        raise CannotRun("--dimensions goes with --memory.")
    options = {"dimensions": dimensions} if dimensions else FAMILY.default_options
    return {FAMILY: options} | found if memory else found


def require_dimensions(graph: Graph, wanted: Installed) -> None:
    """A vector index silently leaves out vectors of another size."""
    if FAMILY not in wanted:
        return
    dimensions = wanted[FAMILY]["dimensions"]
    for index in graph.read(
        "SHOW VECTOR INDEXES YIELD name, options WHERE name IN $names",
        names=[one.name for one in VECTORS],
    ):
        found = index["options"]["indexConfig"].get("vector.dimensions", dimensions)
        if found != dimensions:
            raise CannotRun(
                f"Neo4j's index {index['name']} is for {found} dimensions, and not {dimensions}. "
                f"Drop its vector indexes, or run `lineage setup --memory --dimensions {found}`."
            )
