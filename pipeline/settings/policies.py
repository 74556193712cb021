"""The tools and nodes that a user has named as policies, under `[policies]` in lineage.toml."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from pipeline.settings.entries import as_list

Values = Annotated[tuple[bool | int | str, ...], BeforeValidator(as_list)]


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    verdict: str = Field("", description="The dotted path to the verdict within its result.")
    allows: Values = ()
    denies: Values = ()


def _by_name(value: object) -> object:
    """A list of names will do, where the verdicts need no finding."""
    names = as_list(value) if isinstance(value, str | list) else None
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        return {name.strip(): {} for name in names}
    return value


Policies = Annotated[dict[str, Policy], BeforeValidator(_by_name)]
