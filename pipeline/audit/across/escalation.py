"""Whether each agent's declared escalations reach an agent with the last word."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Literal

from neo4j import Transaction
from pydantic import BaseModel, Field

from pipeline.audit.contract import Honest
from pipeline.audit.flow.order import following, reach
from pipeline.audit.flow.store import as_time
from pipeline.graph.cypher import microseconds

_AGENTS = """MATCH (a:LineageEntry) USING INDEX a:LineageEntry(tenant_id)
    WHERE a.tenant_id = $tenant AND a:Agent AND a.agent_id IS :: STRING NOT NULL"""
_REGISTERED = f"""{_AGENTS} AND a.placeholder IS NULL
    RETURN a.agent_id, toStringOrNull(a.name) ORDER BY a.agent_id LIMIT $limit"""
_HOPS = f"""{_AGENTS} MATCH (a)-[r:CAN_ESCALATE_TO]->(b:LineageEntry)
    WHERE r.tenant_id = $tenant AND b.tenant_id = $tenant AND b.agent_id IS :: STRING NOT NULL
    RETURN a.agent_id, b.agent_id, coalesce(r.declared = true, false),
        coalesce(toIntegerOrNull(r.observed_count), 0), {microseconds("r.last_observed_at")}
    ORDER BY a.agent_id, b.agent_id LIMIT $limit"""
_SHOWN_HOPS = 50


class Hop(BaseModel):
    source: str
    target: str
    declared: bool
    observed_count: int
    last_observed_at: datetime | None


class AgentPath(BaseModel):
    agent_id: str
    name: str | None
    state: Literal["terminal", "walked", "sound", "broken"] = Field(
        description="Sound: it reaches a terminal. Walked: and each hop of it has been observed."
    )
    problem: Literal["dead end", "loop"] | None = None
    path: list[str] = Field(description=f"From the agent on, for at most {_SHOWN_HOPS} hops.")


class Escalation(Honest):
    terminals: list[str]
    agents: list[AgentPath]
    hops: list[Hop]
    undeclared: list[Hop]

    def is_finding(self, *, strict: bool = False) -> bool:
        return any(agent.state == "broken" for agent in self.agents) or super().is_finding()


def read_registry(
    tx: Transaction, tenant: str, limit: int
) -> tuple[dict[str, str | None], list[Hop]]:
    """The registered agents' names, and the hops."""
    names = {agent[0]: agent[1] for agent in tx.run(_REGISTERED, tenant=tenant, limit=limit)}
    hops = [
        Hop(source=a, target=b, declared=declared, observed_count=n, last_observed_at=as_time(last))
        for a, b, declared, n, last in tx.run(_HOPS, tenant=tenant, limit=limit)
    ]
    return names, hops


def judge(
    names: dict[str, str | None], hops: list[Hop], terminals: Collection[str]
) -> list[AgentPath]:
    declared = [hop for hop in hops if hop.declared]
    onward = following((hop.source, hop.target) for hop in declared)
    walked = _toward(terminals, (hop for hop in declared if hop.observed_count))
    sound = _toward(terminals, declared)
    dead_ends = {id_ for id_ in [*names, *(hop.target for hop in declared)] if not onward[id_]}
    stuck = _toward(dead_ends, declared)
    around = {id_: targets[0] for id_, targets in onward.items() if targets}

    def path_of(id_: str, name: str | None) -> AgentPath:
        said = {"agent_id": id_, "name": name}
        if id_ in terminals:
            said |= {"state": "terminal"}
            return AgentPath.model_validate(said | {"path": [id_]})
        if id_ in sound:
            said |= {"state": "walked" if id_ in walked else "sound"}
            steps = walked if id_ in walked else sound
        else:
            ends = id_ in stuck or id_ in dead_ends
            said |= {"state": "broken", "problem": "dead end" if ends else "loop"}
            steps = stuck if ends else around
        return AgentPath.model_validate(said | {"path": _follow(id_, steps)})

    return [path_of(id_, name) for id_, name in names.items()]


def _toward(goals: Collection[str], hops: Iterable[Hop]) -> dict[str, str]:
    """Each agent's next step on a shortest way to one of the goals."""
    back = following((hop.target, hop.source) for hop in hops if hop.source not in goals)
    return reach(sorted(goals), back)


def _follow(start: str, steps: dict[str, str]) -> list[str]:
    path = [start]
    while path[-1] in steps and path[-1] not in path[:-1] and len(path) <= _SHOWN_HOPS:
        path.append(steps[path[-1]])
    return path
