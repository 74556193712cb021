"""The three agents that may touch the graph, the role of each, and one that may only record."""

from enum import StrEnum

from pipeline.errors import CannotRun


class Role(StrEnum):
    auditor = "auditor"  # reads lineage
    curator = "curator"  # writes memory
    reflector = "reflector"  # reads duplicates
    recorder = "recorder"  # sends spans, and reads nothing

    @property
    def title_and_agent(self) -> str:
        return f"{self} ({AGENTS[self]})" if self in AGENTS else self.value


AGENTS = {Role.auditor: "os-agt-008", Role.curator: "os-agt-010", Role.reflector: "os-agt-011"}


def role_of(name: str) -> Role:
    """By the role's own name, or its agent's id."""
    for role in Role:
        if name.strip().lower() in (role, AGENTS.get(role)):
            return role
    known = ", ".join(role.title_and_agent for role in AGENTS)
    raise CannotRun(
        f"{name!r} may not use the graph. Only these may: {known}. A recorder may send spans."
    )
