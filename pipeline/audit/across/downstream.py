"""Reads all that is downstream of some outcomes, with only what counts and paths need."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any

from pipeline.audit.across import scanning
from pipeline.audit.across.agents import PLACE, Places
from pipeline.audit.across.scanning import TIME, chunks
from pipeline.audit.contract import MAX_TEXT, Evidence
from pipeline.audit.flow.order import ALWAYS, NEVER
from pipeline.audit.flow.store import how_known
from pipeline.audit.reading import Reading
from pipeline.graph.cypher import any_type
from pipeline.projections.lineage import LINK

LIMIT = 1_000_000  # outcomes

_FACTS = f"""CASE WHEN n.tenant_id = $tenant
    THEN [{TIME}, toStringOrNull(n.correlation_id), n.source_type, {PLACE}] END"""
_EFFECTS = f"""UNWIND $ids AS id MATCH (near:Outcome)-[r:{any_type(LINK)}]->(n)
    USING INDEX near:Outcome(outcome_id)
    WHERE near.outcome_id = id AND r.tenant_id = $tenant AND n.outcome_id IS :: STRING NOT NULL
    WITH n, collect([id, CASE WHEN r.context CONTAINS 'evidence'
        THEN left(r.context, {MAX_TEXT + 1}) END]) AS links
    RETURN collect([n.outcome_id, links, {_FACTS}])"""
_CHILDREN = f"""UNWIND $ids AS id MATCH (n:Outcome) USING INDEX n:Outcome(causation_id)
    WHERE n.causation_id = id AND n.tenant_id = $tenant
    RETURN collect([n.outcome_id, [[id, null]], {_FACTS}])"""


class Downstream:
    def __init__(self, reading: Reading, starts: list[str]) -> None:
        self._reading = reading
        self.rows: dict[str, list[Any] | None] = {}  # as in _FACTS; None for a placeholder
        self.effects: dict[str, list[tuple[str, Evidence]]] = defaultdict(list)
        frontier, left = starts, set(starts)
        while frontier and len(self.rows) < LIMIT:
            reached = [id_ for some in chunks(frontier) for id_ in self._step(some)]
            frontier = sorted({*reached} - left)
            left.update(frontier)
        reading.cut("nodes", frontier)

    def _step(self, ids: list[str]) -> Iterator[str]:
        queries = [_EFFECTS, _CHILDREN] if self._reading.settings.parent_links else [_EFFECTS]
        for query in queries if len(self.rows) < LIMIT else ():
            for id_, links, row in sorted(self._reading.ask(query, ids=ids), key=lambda r: r[0]):
                self.rows[id_] = row
                for cause, context in links:
                    self.effects[cause].append((id_, _evidence(context) if context else "declared"))
                yield id_

    def spare_what_ended_before(self, reads: list[str]) -> None:
        """A step may read a memory midway. What it had invoked and finished by then had none."""
        readers = {reader for read in reads for reader, _ in self.effects.get(read, ())}
        ids = [*reads, *(id_ for reader in readers for id_, _ in self.effects.get(reader, ()))]
        nodes = {
            n.outcome_id: n for some in chunks(ids) for n in self._reading.new_store().of_ids(some)
        }
        first_read: dict[str, datetime] = {}
        for read in filter(nodes.__contains__, reads):
            for reader, _ in self.effects.get(read, ()):
                first_read[reader] = min(
                    first_read.get(reader, NEVER), nodes[read].created_at or ALWAYS
                )
        for reader, time in first_read.items():
            self.effects[reader] = [
                (id_, evidence)
                for id_, evidence in self.effects.get(reader, ())
                if id_ not in nodes or (nodes[id_].ended_at or NEVER) >= time
            ]

    def add_rows(self, ids: list[str]) -> None:
        for some in chunks([id_ for id_ in ids if id_ not in self.rows]):
            part = scanning.these(self._reading, some)
            self.rows |= dict(part.ask(f"RETURN collect([n.outcome_id, {_FACTS}])"))

    def places(self) -> Places:
        return {id_: (row[3], row[4]) for id_, row in self.rows.items() if row}


@lru_cache(maxsize=1_024)
def _evidence(context: str) -> Evidence:
    evidence: Evidence = how_known(context).get("evidence", "declared")
    return evidence
