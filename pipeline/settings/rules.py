"""The `[[rules]]` of lineage.toml: what has to be among an action's causes, and what must not."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, model_validator

from pipeline.limits import ID_CHARACTERS, NAME_CHARACTERS
from pipeline.settings.entries import Mistake, as_list, named_once

GOVERNED = "governed-by"  # the rule that such a link states by itself
MOST = 1_000


def _names(value: object) -> object:
    if isinstance(value, str) and ("," in value or "*" in value):
        raise ValueError('it has a comma or a star. Give whole names in a list, as in ["a", "b"]')
    return as_list(value)


_Text = Annotated[str, Field(min_length=1, max_length=ID_CHARACTERS, pattern="^[^\x00]*$")]
Sources = Annotated[tuple[_Text, ...], BeforeValidator(_names), Field(max_length=MOST)]


class Rule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    name: Annotated[_Text, Field(max_length=NAME_CHARACTERS)]
    action: Annotated[Sources, Field(min_length=1)]
    requires: Sources = ()  # the latest of each among its causes allowed it
    requires_success: Sources = ()  # one of each among its causes succeeded
    requires_approval: StrictBool = False
    never_from: Sources = ()
    same: _Text | None = None  # only causes with the action's value of this count
    unless_approved: StrictBool = False  # a person may overrule what it `requires`

    @property
    def causes(self) -> tuple[str, ...]:
        return (*self.requires, *self.requires_success, *self.never_from)

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.name == GOVERNED:
            raise Mistake("name", "is that of a built-in rule")
        if not (self.causes or self.requires_approval):
            raise Mistake("", "needs requires, requires_success, requires_approval or never_from")
        if self.same and not self.causes:
            raise Mistake("same", "goes with requires, requires_success or never_from")
        if self.unless_approved and not self.requires:
            raise Mistake("unless_approved", "goes with requires")
        if both := {*self.never_from} & {*self.requires, *self.requires_success}:
            raise Mistake("never_from", f"forbids {min(both)!r}, which the rule also requires")
        return self


Rules = Annotated[tuple[Rule, ...], Field(max_length=MOST), named_once]


def by_action(rules: Iterable[Rule]) -> dict[str | None, list[Rule]]:
    found = defaultdict[str | None, list[Rule]](list)
    for rule in rules:
        for action in dict.fromkeys(rule.action):
            found[action].append(rule)
    return dict(found)
