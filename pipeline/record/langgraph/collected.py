"""The outcomes and links that have been found of a thread's runs."""

import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from pipeline.record import Cause, Outcome, Relation
from pipeline.record.langgraph.history import (
    COMMAND,
    History,
    Thread,
    Writes,
    by_task,
    has_result,
)
from pipeline.record.reads import Reads
from pipeline.record.statuses import result_of

_IDS = uuid.UUID("8f6f2f0e-3a59-4c1d-b7a4-52d0c9e1f3b6")


@dataclass(frozen=True)
class Done:
    """An outcome, as the cause of others."""

    outcome_id: str
    is_policy: bool = False
    wrote: tuple[str, ...] = ()  # keys of the state
    denier: str | None = None  # its node, if it is a denial


@dataclass
class Run:
    thread: Thread
    common: Outcome
    reads: Mapping[str, Reads]  # of memory, by task
    found: dict[str, tuple[Outcome, list[Cause]]] = field(default_factory=dict)

    def add(
        self, draft: Outcome, id_: str, status: str | None, causes: list[Done], writes: Writes
    ) -> Done:
        plain: Relation = "invoked" if len(set(causes)) == 1 else "contributed-to"
        self.found[id_] = (
            replace(draft, outcome_id=id_, status=status),
            [
                Cause(c.outcome_id, "governed-by" if c.is_policy else plain, {"wrote": c.wrote})
                for c in dict.fromkeys(causes)
            ],
        )
        keys = {name for name, _ in writes if not name.startswith(("__", "branch:", "join:"))}
        denier = draft.source_id if result_of(status) == "denial" else None
        return Done(id_, draft.source_type == "policy", tuple(sorted(keys)), denier)

    def link(self, cause: str, relation: Relation, effect: str) -> None:
        causes = self.found[effect][1]
        if not any((one.outcome_id, one.relation) == (cause, relation) for one in causes):
            causes.append(Cause(cause, relation))

    def observe(self, cause: str, via: str, effect: str) -> None:
        """Says so on the link that the graph's edges gave, if there is one."""
        causes, how = self.found[effect][1], {"evidence": "observed", "via": via}
        for at, one in enumerate(causes):
            if one.outcome_id == cause:
                causes[at] = replace(one, context=how | dict(one.context))
                return
        causes.append(Cause(cause, "invoked" if via == "call" else "contributed-to", how))

    def add_reads(self, task_id: str, reader: str) -> None:
        outcome, causes = self.found[reader]
        for read, cause in self.reads.get(task_id, Reads()).of(outcome):
            self.found[read.outcome_id] = read, []
            causes.append(cause)

    def id(self, task_id: str, part: str = "") -> str:
        return str(uuid.uuid5(_IDS, json.dumps([self.common.tenant_id, task_id, part])))

    def earlier_run(self, history: History) -> list[Done]:
        """The tasks with which the thread's run before this one ended."""
        final = self.thread.parent(history[0])
        last = final and self.thread.parent(final)
        ended = by_task(last).items() if last else ()
        return [
            Done(self.id(id_)) for id_, writes in ended if has_result(writes) and id_ != COMMAND
        ]
