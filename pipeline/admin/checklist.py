"""The points of the compliance checklist that the agent registry decides. No I/O."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import BaseModel

from pipeline.settings.roles import AGENTS

EVIDENCE = 20
DEDUPLICATION = "entity-deduplication"

_AUDITOR, _CURATOR, _REFLECTOR = AGENTS.values()
# These are looked for in a name's words, so that "Neo4j", "neo4j_read" and "NAMS-MCP" count.
_GRAPH = re.compile(r"neo4j|\bnams\b|\bgraph memory\b")
_PROJECTION = re.compile(
    r"\blineage pipeline\b|(?=.*\b(lineage|outcomes?)\b).*\bproject(ion|or)?\b"
)
_CYPHER = re.compile(r"cypher|\bgraph query\b")
_NO_REGISTRY = "The registry has no agents."


class Point(BaseModel):
    number: int
    title: str
    status: Literal["pass", "fail", "unchecked"]
    evidence: list[str]
    more_evidence: bool
    not_seen: str | None  # what of this point cannot be checked from here


class Agent(BaseModel):
    tenant_id: str
    agent_id: str
    tools_allowed: list[str] = []
    systems_allowed: list[str] = []
    graph_access: str | None = None
    graph_scope: list[str] | None = None
    mcp_tool_policy: list[str] = []

    @property
    def label(self) -> str:
        return f"{self.agent_id} of {self.tenant_id}"

    @property
    def access(self) -> str | None:
        return self.graph_access and _words(self.graph_access).removesuffix(" only")


def point(
    number: int,
    title: str,
    evidence: Iterable[str],
    *,
    unchecked: str | None = None,
    not_seen: str | None = None,
) -> Point:
    """Any evidence fails it. Without evidence it passes, unless `unchecked` says why not."""
    found = list(evidence)
    return Point(
        number=number,
        title=title,
        status="fail" if found else "unchecked" if unchecked else "pass",
        evidence=found[:EVIDENCE],
        more_evidence=len(found) > EVIDENCE,
        not_seen=unchecked or not_seen,
    )


def registry_points(
    agents: Sequence[Agent],
    gaps: str | None,
    has_api_key: bool,
    bridges: Sequence[tuple[str, str]] = (),
) -> list[Point]:
    """`gaps` says why the registry may lack agents. A bridge is a tenant and an address."""
    gaps = gaps or (None if agents else _NO_REGISTRY)
    auditors, reflectors = ([a for a in agents if a.agent_id == i] for i in (_AUDITOR, _REFLECTOR))
    outsiders = [agent for agent in agents if agent.agent_id not in AGENTS.values()]
    return [
        point(
            1,
            f"Only {_AUDITOR}, {_CURATOR} and {_REFLECTOR} are given the graph",
            [
                *_given(outsiders, _GRAPH, systems=True),
                *(_access(agent) for agent in outsiders if agent.access not in (None, "none")),
            ],
            unchecked=gaps,
        ),
        point(
            2,
            f"{_AUDITOR} only reads, and is no other agent's tool",
            [
                *(_access(agent) for agent in auditors if _may_write(agent)),
                *_given([a for a in agents if a.agent_id != _AUDITOR], re.compile(r"os agt 008\b")),
            ],
            unchecked=gaps or _undeclared(_AUDITOR, auditors, "graph_access"),
        ),
        point(
            3,
            f"{_CURATOR} is the only writer, and MEMORY_API_KEY is unset",
            [
                *(_access(a) for a in agents if a.agent_id != _CURATOR and _may_write(a)),
                *(["MEMORY_API_KEY is set in this environment."] if has_api_key else []),
                *(
                    f"The bridge at {address} is a curator of {tenant} without a token."
                    for tenant, address in bridges
                ),
            ],
            unchecked=gaps,
            not_seen="How the agents' own code writes, and what their environments hold.",
        ),
        point(
            4,
            f"{_REFLECTOR} only reads, and only to find duplicate entities",
            [
                *(_access(agent) for agent in reflectors if _may_write(agent)),
                *(
                    f"{agent.label} has the graph_scope {scope}."
                    for agent in reflectors
                    for scope in agent.graph_scope or ()
                    if _words(scope) != _words(DEDUPLICATION)
                ),
            ],
            unchecked=gaps or _undeclared(_REFLECTOR, reflectors, "graph_access", "graph_scope"),
        ),
        point(
            6,
            "The lineage projection is no agent's tool",
            _given(agents, _PROJECTION),
            unchecked=gaps,
            not_seen="A tool that projects under another name.",
        ),
        point(
            10,
            "A Cypher tool is given only where mcp_tool_policy allows it",
            (
                f"{agent.label} is given {tool}, which its mcp_tool_policy does not name."
                for agent in agents
                for tool in agent.tools_allowed
                if _CYPHER.search(_words(tool))
                and _words(tool) not in map(_words, agent.mcp_tool_policy)
            ),
            unchecked=gaps,
            not_seen="What an MCP server exposes beyond the registry.",
        ),
    ]


def _given(agents: Iterable[Agent], pattern: re.Pattern[str], systems: bool = False) -> list[str]:
    return [
        f"{agent.label} is given {name}."
        for agent in agents
        for name in agent.tools_allowed + (agent.systems_allowed if systems else [])
        if pattern.search(_words(name))
    ]


def _may_write(agent: Agent) -> bool:
    return agent.access not in (None, "none", "read")


def _access(agent: Agent) -> str:
    return f"{agent.label} has the graph_access {agent.graph_access}."


def _undeclared(agent_id: str, found: list[Agent], *columns: str) -> str | None:
    if not found:
        return f"The registry has no {agent_id}."
    lacking = (f"{a.label} has no {c}." for a in found for c in columns if getattr(a, c) is None)
    return next(lacking, None)


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))
