"""How an explanation speaks of outcomes that were recorded by hand."""

import re
from dataclasses import dataclass

from pipeline.audit.contract import Edge, Node
from pipeline.audit.flow.reliance import is_span, name_of
from pipeline.text import clip

_QUOTED_CHARACTERS = 200
_UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_VERBS = {
    "success": "succeeded",
    "failure": "failed",
    "unfinished": "has not finished",
    "paused": "was paused",
}


@dataclass(frozen=True)
class Wording:
    """A command's reader needs ids for the next command. The page's reader can click."""

    by_id: bool

    def headline(self, node: Node) -> str:
        if node.placeholder:
            return f"{node.outcome_id} is named by links, but has no row."
        if not self.by_id:
            return f"{name_of(node)} {ending(node)}."
        by = f", by {node.who}," if node.who else ""
        return f"{node.outcome_id}{by} {ending(node)}{self.quoted(node)}"

    def named(self, node: Node) -> str:
        kind = node.who if self.by_id else node.source_type
        details = "no row" if node.placeholder else ", ".join(filter(None, (kind, node.status)))
        return f"{self._short(node)} ({details})" if details else self._short(node)

    def step(self, edge: Edge, cause: Node, effect: Node, subject: str) -> str:
        if edge.relation == "governed-by":
            it = "it" if effect.outcome_id == subject else self._short(effect)
            result = f"with the result “{cause.status}”" if cause.status else "with no known result"
            return f"{self._actor(cause)} governed {it}, {result}{self.quoted(cause)}"
        if edge.relation == "escalated-to":
            own = cause.outcome_id if self.by_id else "its step"
            what = "it" if cause.outcome_id == subject else own
            who = self._actor(cause) if cause.source_id else "Someone"
            to = f"{effect.who}, whose outcome" if effect.source_id else "someone whose outcome"
            to += f" {effect.outcome_id}" * self.by_id
            return f"{who} escalated {what} to {to} {ending(effect)}{self.quoted(effect)}"
        verb = "was invoked by" if edge.relation == "invoked" else "drew on"
        return f"It {verb} {self.named(cause)}{self.quoted(cause)}"

    def quoted(self, node: Node) -> str:
        """The end of a sentence."""
        said = node.summary if self.by_id else saying(node)
        return f": “{clip(said, _QUOTED_CHARACTERS)}”." if said else "."

    def _short(self, node: Node) -> str:
        return node.outcome_id if self.by_id else name_of(node)

    def _actor(self, node: Node) -> str:
        return f"The {node.who}" if node.source_type and node.source_id else self._short(node)


BY_ID, BY_NAME = Wording(by_id=True), Wording(by_id=False)


def fitting(subject: Node) -> Wording:
    return BY_NAME if _has_made_up_id(subject) else BY_ID


def label(node: Node) -> str:
    id_, name = node.outcome_id, name_of(node)
    return f"{name} ({id_})" if name != id_ and _has_made_up_id(node) else id_


def _has_made_up_id(node: Node) -> bool:
    """Such an id tells a reader nothing."""
    return bool(_UUID.fullmatch(node.outcome_id)) or is_span(node)


def ending(node: Node) -> str:
    if node.status is None:
        return "has no row" if node.placeholder else "has no status"
    if node.result == "unknown":
        return f"has the status “{node.status}”, of unknown meaning"
    # A denial's status does not say whether the step refused, or was refused.
    if node.source_type == "policy" or node.result == "denial":
        return f"has the result “{node.status}”"
    verb = _VERBS[node.result]
    obvious = node.status.casefold() in (node.result, verb)
    return verb if obvious else f"{verb} ({node.status})"


def saying(node: Node) -> str | None:
    """Its summary, unless that only repeats its name, as a span's does."""
    return None if node.summary in (name_of(node), node.who) else node.summary
