"""What a call is like, beyond its arguments. Routes and MCP tools are made from this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from pipeline.settings.roles import Role

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Traits:
    """Goes under a call's other decorator."""

    role: Role = Role.curator
    destroys: bool = False  # it may remove or overwrite what is stored
    repeat_adds: bool = False  # the same call again may store more
    holds_state: bool = False  # it changes what the server has in memory

    def __call__(self, method: F) -> F:
        vars(method)["traits"] = self
        return method


def traits_of(method: Callable[..., Any]) -> Traits:
    return getattr(method, "traits", Traits())
