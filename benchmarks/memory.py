"""Memory with 100,000 entities in one tenant: storing, recall, and the search for duplicates."""

import argparse
import random
import statistics
import time
from collections.abc import Callable, Sequence

import psycopg

from benchmarks.shapes import APPEND
from benchmarks.streaming import filled, timed
from benchmarks.workload import Workload, services, workload
from pipeline.admin.setup.setup import setup
from pipeline.local.stack import Stack
from pipeline.memory import Embedder, Memory, configured_embedder
from pipeline.projections.memory import search

_TENANT = "large"
_RUNS, _WARMING = 300, 50
_LINEAGE_EVENTS = 200_000
_SYLLABLES = [consonant + vowel for consonant in "bdfghjklmnprstvz" for vowel in "aeiou"]


class Words:
    """Made-up words, of which a few are common and most are rare."""

    def __init__(self) -> None:
        self.chance = random.Random(9)
        self._words = [self._word() for _ in range(20_000)]

    def _word(self) -> str:
        return "".join(self.chance.choices(_SYLLABLES, k=self.chance.randint(2, 4)))

    def text(self, length: int) -> str:
        ranks = (int(len(self._words) ** self.chance.random()) for _ in range(length))
        return " ".join(self._words[rank] for rank in ranks)

    def name(self) -> str:
        return f"{self.text(1)} {self._word()}".title()


def fill(load: Workload, names: Sequence[str], words: Words, embedder: Embedder | None) -> None:
    """All of one type, which is the worst case for duplicates. Each has a relation and a step."""
    with psycopg.connect(load.url, autocommit=True) as postgres:
        with postgres.cursor().copy(
            """COPY lineage.memory_entities
            (tenant_id, type, name, folded_name, description, embedding) FROM STDIN"""
        ) as copy:
            for name in names:
                vector = search.packed(embedder.embed(name)) if embedder else None
                copy.write_row((_TENANT, "PERSON", name, name.lower(), words.text(8), vector))
        postgres.execute(
            """CREATE TEMP TABLE e AS SELECT tenant_id, id, lag(id) OVER w AS other,
                md5((row_number() OVER w / 10)::text)::uuid AS step
            FROM lineage.memory_entities WINDOW w AS (ORDER BY description);
            INSERT INTO lineage.memory_traces (tenant_id, id, session_id, task)
            SELECT DISTINCT tenant_id, step, 's', 'import' FROM e;
            INSERT INTO lineage.memory_steps (tenant_id, id, trace_id, step_number)
            SELECT DISTINCT tenant_id, step, step, 1 FROM e;
            INSERT INTO lineage.memory_touches (tenant_id, step_id, entity_id)
            SELECT tenant_id, step, id FROM e;
            INSERT INTO lineage.memory_relations (tenant_id, source_id, target_id, type)
            SELECT tenant_id, id, other, 'KNOWS' FROM e WHERE other IS NOT NULL;
            ANALYZE"""
        )


def show(what: str, call: Callable[[], object]) -> None:
    """`call` must return something, so that no failure passes for speed."""
    times = []
    for _ in range(_WARMING + _RUNS):
        began = time.perf_counter()
        if not call():
            raise SystemExit(f"{what} came back empty")
        times.append((time.perf_counter() - began) * 1000)
    cuts = statistics.quantiles(times[_WARMING:], n=20)
    print(f"{what:<28} median {cuts[9]:6.1f} ms, p95 {cuts[18]:6.1f} ms", flush=True)


def measure(memory: Memory, names: Sequence[str], words: Words) -> None:
    curator, reader = memory.curator(_TENANT, wait=60), memory.reader(_TENANT)

    def store() -> bool | None:
        properties = {"name": words.name(), "description": words.text(8)}
        return curator.upsert_entity(entity_type="Person", properties=properties).readable

    show("store until readable", store)
    show("recall of a name", lambda: reader.recall(query=words.chance.choice(names)).hits)
    show("recall of five words", lambda: reader.recall(query=words.text(5)).hits)
    began = time.perf_counter()
    found = reader.duplicates()
    print(f"duplicates among {found.entities_compared:,}: {time.perf_counter() - began:.1f} s")


def lineage_ratio(stack: Stack) -> float:
    """The same events through a pipeline with memory and one without, in turns."""
    loads = [filled(stack, "plain", APPEND, _LINEAGE_EVENTS)]
    loads.append(filled(stack, "remembering", APPEND, _LINEAGE_EVENTS, memory=True))
    rates: list[list[float]] = [[], []]
    for _ in range(4):
        for load, own in zip(loads, rates, strict=True):
            load.wipe(schema=True)
            own.append(timed(load).rate)
            print(f"{load.settings.name}: {own[-1]:,.0f} rows/s", flush=True)
    without, with_memory = (statistics.median(own[1:]) for own in rates)
    return with_memory / without


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entities", type=int, default=100_000)
    parser.add_argument("--embedder", help="such as all-MiniLM-L6-v2")
    parser.add_argument("--lineage", action="store_true", help="lineage with and without memory")
    given = parser.parse_args()
    if given.lineage:
        with services() as stack:
            print(f"lineage with memory ÷ without: {lineage_ratio(stack):.2f}")
        return
    with workload() as load:
        setup(load.settings, memory=True)
        embedder = configured_embedder(
            load.settings.model_copy(update={"embedder": given.embedder})
        )
        words = Words()
        names = list(dict.fromkeys(words.name() for _ in range(2 * given.entities)))
        del names[given.entities :]
        with load.running(), Memory.open(load.settings, embedder) as memory:
            fill(load, names, words, embedder)
            print(f"projected {load.command('wait').seconds:.0f} s after the last row", flush=True)
            measure(memory, names, words)
            print(f"verify: {load.command('verify').seconds:.0f} s")


if __name__ == "__main__":
    main()
