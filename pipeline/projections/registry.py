"""Agents, what depends on what, and who may escalate to whom. Every node is one tenant's."""

from typing import Annotated, Any, LiteralString, NamedTuple, NotRequired

from pydantic import Field, StringConstraints, TypeAdapter, with_config
from typing_extensions import TypedDict

from pipeline.changes import keys
from pipeline.changes.mapping import Row
from pipeline.limits import LIST_ITEMS, NAME_CHARACTERS
from pipeline.projections.checks import ROW_CONFIG, Id, Key, validate
from pipeline.projections.kinds import MARKER, EdgeKind, Element, Identified, NodeKind, Table

LABELS = {"agent": "Agent", "workflow": "Workflow", "tool": "Tool", "policy": "Policy"}
RELATIONS: tuple[LiteralString, ...] = ("depends-on", "replaced-by")
ESCALATIONS = "escalations"

Name = Annotated[str, StringConstraints(min_length=1, max_length=NAME_CHARACTERS)]
_Names = Annotated[list[Name | None], Field(max_length=LIST_ITEMS)]


def entry_key(type_: str, tenant: str, name: str) -> str:
    return keys.join(type_, tenant, name)


def _identify(key: str) -> Identified | None:
    parts = keys.split(key, 3)
    if parts is None or parts[0] not in LABELS:
        return None
    type_, tenant, name = parts
    properties = {"entry_id": key, "tenant_id": tenant, f"{type_}_id": name, MARKER: True}
    # NAMS reads every Tool, needs its name, and takes that to be unique in the database.
    return Identified(LABELS[type_], properties | ({"name": key} if type_ == "tool" else {}))


# The shared label carries the constraint, so none lies on other people's Agent or Tool nodes.
ENTRY = NodeKind("LineageEntry", key="entry_id", times=(), identify=_identify)
STRUCTURE = EdgeKind(RELATIONS, key="link_id", times=("created_at",), ends=ENTRY)
ESCALATION = EdgeKind(("CAN_ESCALATE_TO",), "pair_id", times=("last_observed_at",), ends=ENTRY)


@with_config(ROW_CONFIG)
class _AgentRow(TypedDict):
    tenant_id: Key
    agent_id: Name
    name: NotRequired[Id | None]
    escalation_path: NotRequired[_Names | None]
    tools_allowed: NotRequired[_Names | None]
    systems_allowed: NotRequired[_Names | None]
    graph_access: NotRequired[Id | None]
    graph_scope: NotRequired[_Names | None]
    mcp_tool_policy: NotRequired[_Names | None]


_AGENT_ROW = TypeAdapter(_AgentRow)


def project_agent(row: Row) -> Element:
    agent = validate(_AGENT_ROW, row)
    # Neo4j cannot store a list that holds a null.
    properties: dict[str, Any] = {
        name: [item for item in value if item is not None] if isinstance(value, list) else value
        for name, value in agent.items()
        if value is not None
    }
    key = entry_key("agent", agent["tenant_id"], agent["agent_id"])
    return Element(properties | {ENTRY.key: key, MARKER: True})


AGENTS = Table(
    name="agents",
    key=("tenant_id", "agent_id"),
    key_prefix="agent",
    columns={
        "tenant_id": "id",
        "agent_id": "id",
        "name": "id",
        "escalation_path": "list",
        "tools_allowed": "list",
        "systems_allowed": "list",
        "graph_access": "id",
        "graph_scope": "list",
        "mcp_tool_policy": "list",
    },
    required=("tenant_id", "agent_id"),
    kinds=(ENTRY,),
    project=project_agent,
)


class Pair(NamedTuple):
    """Two agents of one tenant, the first of which escalates to the second."""

    tenant: str
    source: str
    target: str

    @property
    def key(self) -> str:
        return keys.join(*self)


class Observed(NamedTuple):
    """A pair's escalated-to links: how many, and the latest `created_at` in microseconds."""

    links: int = 0
    last: int | None = None

    def plus(self, link: Element) -> "Observed":
        times = (self.last, link.properties.get("created_at"))
        return Observed(self.links + 1, max((t for t in times if t is not None), default=None))


def escalating_pair(link: Element, source: Element, target: Element) -> Pair | None:
    """For an escalated-to link between these outcomes, if it counts."""
    tenant, agents = link.properties["tenant_id"], []
    for end in source.properties, target.properties:
        agent = end.get("source_id", "")
        if (end["tenant_id"], end.get("source_type")) != (tenant, "agent"):
            return None
        if not 0 < len(agent) <= NAME_CHARACTERS:
            return None
        agents.append(agent)
    return Pair(tenant, *agents)


def declared_pairs(agent: dict[str, Any]) -> set[Pair]:
    """From an agent's properties. Damaged ones declare nothing."""
    tenant, source, path = (agent.get(n) for n in ("tenant_id", "agent_id", "escalation_path"))
    if not (isinstance(tenant, str) and isinstance(source, str) and isinstance(path, list)):
        return set()
    names = (name for name in path if isinstance(name, str) and len(name) <= NAME_CHARACTERS)
    return {Pair(tenant, source, target) for target in names}


def project_pair(pair: Pair, declared: bool, observed: Observed) -> Element | None:
    if not (declared or observed.links):
        return None
    properties = {
        ESCALATION.key: pair.key,
        "tenant_id": pair.tenant,
        "declared": declared,
        "observed_count": observed.links,
    }
    if observed.last is not None:
        properties["last_observed_at"] = observed.last
    source, target = (entry_key("agent", pair.tenant, name) for name in pair[1:])
    return Element(properties, (ESCALATION.types[0], source, target))


def project_pairs(declared: set[Pair], observed: dict[Pair, Observed]) -> dict[str, Element]:
    return {
        pair.key: element
        for pair in declared | observed.keys()
        if (element := project_pair(pair, pair in declared, observed.get(pair, Observed())))
    }
