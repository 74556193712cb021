"""The journal's MCP tools over stdio, with 100,000 nodes in one tenant."""

import argparse
import sys
import time
from collections.abc import Callable
from typing import Any

import psycopg
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from benchmarks.memory import Words, show
from benchmarks.workload import Workload, services
from pipeline.projections.memory.journal import EXPERIENCE_RELATIONS, EXPERIENCE_TYPES

_TENANT = "large"


def fill(load: Workload, nodes: int, words: Words) -> list[str]:
    """Of 100 nodes, one is a day, two are aims and five are frames. An entity has two relations."""
    made: list[tuple[str, str, str | None]] = []
    edges: list[tuple[str, str, str, str, str, str | None]] = []
    chance, entities = words.chance, []
    for number in range(nodes // 100):
        day = before = "Genesis", f"Genesis_{number}"
        made.append((*day, None))
        edges += [("NEXT_DAY", "Genesis", f"Genesis_{number - 1}", *day, None)] * (number > 0)
        for step in range(5):
            frame = "TemporalFrame", f"TF_{number}_{step}"
            made.append((*frame, day[1]))
            edges.append(("SEQUENCE", *before, *frame, None))
            before = frame
        for aim in ("Envisioning", f"Aim {number}"), ("Envisioning", f"Met {number}"):
            made.append((*aim, day[1]))
            edges.append(("OPENING", *day, *aim, None))
        edges.append(("MEASUREMENT", *before, *aim, "actualized"))
        for _ in range(92):
            entity = chance.choice(EXPERIENCE_TYPES), f"{words.name()} {len(entities)}"
            made.append((*entity, None))
            entities.append(entity)
            for other in before, chance.choice(entities):
                edges.append((chance.choice(EXPERIENCE_RELATIONS), *entity, *other, None))
    with psycopg.connect(load.url, autocommit=True) as postgres:
        table = "lineage.memory_journal_nodes (tenant_id, type, name, genesis, description)"
        with postgres.cursor().copy(f"COPY {table} FROM STDIN".encode()) as copy:
            for node in made:
                copy.write_row((_TENANT, *node, words.text(8)))
        postgres.execute("ANALYZE")
        table = """lineage.memory_journal_edges (tenant_id, id, type, source_type, source_name,
            target_type, target_name, measurement_type)"""
        with postgres.cursor().copy(f"COPY {table} FROM STDIN".encode()) as copy:
            for edge in edges:
                copy.write_row((_TENANT, f"{chance.getrandbits(128):032x}", *edge))
        postgres.execute("ANALYZE")
    print(f"{len(made):,} nodes and {len(edges):,} edges", flush=True)
    return [name for _, name in entities]


def measure(call: Callable[..., dict[str, Any]], names: list[str], words: Words) -> None:
    chance = words.chance

    def entity() -> dict[str, str]:
        return {
            "name": words.name(),
            "type": chance.choice(EXPERIENCE_TYPES),
            "description": words.text(8),
        }

    show("search_memories", lambda: call("search_memories", query=words.text(5))["entities"])
    show(
        "find_memories_by_name",
        lambda: call("find_memories_by_name", names=chance.sample(names, 5))["entities"],
    )
    show("time_travel", lambda: call("time_travel")["result"])
    show("get_neo4j_schema", lambda: call("get_neo4j_schema")["result"])
    show(
        "create_entities, visible", lambda: call("create_entities", entities=[entity()])["readable"]
    )
    frame = {"genesis_name": "Genesis_7"}
    show(
        "advance_frame, visible",
        lambda: call("advance_frame", description=words.text(4), **frame)["readable"],
    )
    for tool in "gds_create_projection", "gds_pagerank", "gds_louvain", "gds_wcc":
        began = time.perf_counter()
        call(tool, **{"name" if "create" in tool else "projection": "g"})
        print(f"{tool:<28} {time.perf_counter() - began:.2f} s, its first call", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000)
    nodes, words = parser.parse_args().nodes, Words()
    with services() as stack:
        load = Workload(stack)
        load.set_up(memory=True)
        command = ["-m", "pipeline", "mcp", "--tenant", _TENANT, "--role", "curator"]
        server = StdioServerParameters(
            command=sys.executable, args=command, env=stack.env() | load.env
        )
        with (
            load.running(),
            start_blocking_portal() as portal,
            portal.wrap_async_context_manager(Client(stdio_client(server))) as client,
        ):

            def call(tool: str, **arguments: Any) -> dict[str, Any]:
                reply = portal.call(client.call_tool, tool, arguments)
                if reply.is_error:
                    raise SystemExit(f"{tool}: {reply.content}")
                return reply.structured_content

            names = fill(load, nodes, words)
            print(f"projected {load.command('wait').seconds:.0f} s after the last row", flush=True)
            measure(call, names, words)
            print(f"verify: {load.command('verify').seconds:.0f} s")


if __name__ == "__main__":
    main()
