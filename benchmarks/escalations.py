"""What one more escalation costs, and the removal of the latest, as a pair's history grows."""

import statistics
import time
import uuid

import orjson
from confluent_kafka import Message

from benchmarks.workload import Workload, workload
from pipeline.bookkeeping import checkpoints
from pipeline.changes.mapping import REFERENCE
from pipeline.graph.connection import Graph
from pipeline.telemetry.health import Pulse
from pipeline.worker.run.assembly import writing

_SIZES = (1_000, 50_000)


def _escalation(number: int) -> list[tuple[str, dict[str, object]]]:
    tenant = {"tenant_id": "escalating"}
    ends = {name: f"{name}/{number}" for name in ("clerk", "boss")}
    link = {"id": str(uuid.UUID(int=number)), "relation": "escalated-to", "created_at": number}
    return [
        *(
            ("outcomes", tenant | {"outcome_id": id_, "source_type": "agent", "source_id": name})
            for name, id_ in ends.items()
        ),
        (
            "agent_lineage_links",
            tenant | link | {"source_id": ends["clerk"], "target_id": ends["boss"]},
        ),
    ]


def measure(load: Workload) -> None:
    """Folds and commits by hand, so that only its transaction is timed."""
    with Graph(load.settings) as graph:
        identity, checkpoint = checkpoints.read_all(graph)[0]
        settings = load.settings
        fold, committer = writing(settings, REFERENCE, graph, identity, settings.log, Pulse())

        def apply(rows: list[tuple[str, dict[str, object]]], op: str) -> float:
            nonlocal checkpoint
            side = "before" if op == "d" else "after"
            values = (
                orjson.dumps({"op": op, side: row, "source": {"table": t}}) for t, row in rows
            )
            records = [
                Message(topic=identity.topic, partition=0, offset=offset, value=value)
                for offset, value in enumerate(values, checkpoint.next_offset)
            ]
            began = time.perf_counter()
            checkpoint = committer.commit(fold(records, checkpoint))
            return 1000 * (time.perf_counter() - began)

        medians, held = [], 0
        for size in _SIZES:
            for first in range(held, size, 500):
                apply([row for n in range(first, first + 500) for row in _escalation(n)], "c")
            held = size
            times = [
                (apply(_escalation(size), "c"), apply(_escalation(size), "d")) for _ in range(200)
            ]
            medians.append([statistics.median(column) for column in zip(*times[100:], strict=True)])
            print(
                f"{size:>7,} before it: add {medians[-1][0]:.1f} ms, remove {medians[-1][1]:.1f} ms"
            )
        (counted,) = graph.read(
            "MATCH ()-[r:CAN_ESCALATE_TO {tenant_id: 'escalating'}]->() "
            "RETURN r.observed_count AS n"
        )
        if counted["n"] != held:
            raise SystemExit(f"the pair counts {counted['n']} of {held} escalations")
        add, remove = (large / small for small, large in zip(*medians, strict=True))
        print(f"largest ÷ smallest: add {add:.2f}, remove {remove:.2f}")


if __name__ == "__main__":
    with workload() as empty:
        measure(empty)
